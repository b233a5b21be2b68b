// A model's inputs, from `name=value` words. What those leave open is guessed from the names that exporters use.
import { isFloat } from "../../core/dtypes.js";
import { fail, show } from "../../core/errors.js";
import { product } from "../../core/integers.js";
import { checkShape, type Shape, showShape } from "../../core/shapes.js";
import type { Tensor } from "../../index.js";
import { clip, plainName } from "../../inspect/format.js";
import type { Feed, Feeds } from "../../inspect/model/index.js";
import { dtypeOf, type ElementType } from "../../onnx/element-types.js";
import type { ValueInfo } from "../../onnx/model.js";
import { realize } from "../problems/tensors.js";
import { parseValue, TensorWord } from "../problems/words.js";

/** What an axis counts. `total` is the past and the new tokens together. */
type Role = "batch" | "length" | "past" | "total" | "context" | "channels" | "side" | "samples";

/** Later ones are for a model that refuses the first, as one with few positions does. */
const SCALES = [
  { tokens: 64, side: 224 },
  { tokens: 16, side: 256 },
  { tokens: 4, side: 32 },
] as const;
const SAMPLE_RATE = 16_000;
const PAST = /past|cache/i;

interface Given {
  readonly shape?: Shape;
  readonly range?: readonly [number, number];
  readonly values?: readonly number[];
}

const isPast = ({ name, shape = [] }: ValueInfo): boolean => PAST.test(name) && shape.length > 2;

function roleOf(input: ValueInfo, axis: number, hasPast: boolean): Role {
  const { name, type = "f32", shape = [] } = input;
  const symbol = `${shape[axis]}`;
  if (/batch/i.test(symbol)) return "batch";
  if (axis === 0 && shape.length > 1 && !/seq|len|time/i.test(symbol)) return "batch";
  if (/encoder/i.test(name)) return "context";
  if (isPast(input)) return "past";
  if (/mask/i.test(name) && hasPast && axis === shape.length - 1) return "total";
  if (/channel/i.test(symbol)) return "channels";
  if (shape.length >= 4) return axis === 1 && shape.at(-1) !== 3 ? "channels" : "side";
  const isAudio = /sample|audio|wav|input_values/i.test(`${name} ${symbol}`);
  return isAudio && isFloat(dtypeOf(type)) ? "samples" : "length";
}

function parseGiven({ name, type = "f32", shape }: ValueInfo, text: string): Given {
  const value = /^\d+([x×]\d+)+(:|$)/.test(text) ? new TensorWord(text) : parseValue(text);
  if (value instanceof TensorWord) {
    if (value.layout || (value.dtype ?? type) !== type)
      fail("INVALID_ARGUMENT", `the input ${show(name)} is a contiguous ${type}, got ${show(text)}`);
    if (
      shape &&
      (shape.length !== value.shape.length || shape.some((it, i) => Number.isInteger(it) && it !== value.shape[i]))
    )
      fail("INVALID_SHAPE", `the input ${show(name)} has the shape ${show(shape)}, got ${showShape(value.shape)}`);
    return value;
  }
  const values = [value].flat().map((it) => (typeof it === "boolean" ? Number(it) : it));
  if (!values.every((it) => typeof it === "number"))
    fail(
      "INVALID_ARGUMENT",
      `the input ${show(name)} takes a tensor such as @2x16:0..99, or numbers, got ${show(text)}`,
    );
  if (!Array.isArray(value)) return { range: [values[0], values[0]] };
  // A list is as long as the last dynamic axis needs it to be.
  const sizes = (shape ?? [""]).map((it) => (typeof it === "number" ? it : 1));
  const open = (shape ?? [""]).findLastIndex((it) => typeof it === "string");
  if (open >= 0) sizes[open] = Math.floor(values.length / product(sizes));
  if (product(sizes) !== values.length)
    fail("INVALID_SHAPE", `the input ${show(name)} has the shape ${show(shape)}, got ${values.length} numbers`);
  return { shape: sizes, values };
}

function parseWords(inputs: readonly ValueInfo[], words: readonly string[]) {
  const symbols = new Set(inputs.flatMap(({ shape = [] }) => shape.filter((it) => it && typeof it === "string")));
  const sizes = new Map<number | string, number>();
  const given = new Map<ValueInfo, Given>();
  for (const word of words) {
    const [, name, text] = /^(.+)=(.+)$/s.exec(word) ?? fail("INVALID_ARGUMENT", `${show(word)} is not name=value`);
    const input = inputs.find((it) => it.name === name);
    if (sizes.has(name) || (input && given.has(input))) fail("INVALID_ARGUMENT", `${show(name)} is given twice`);
    if (symbols.has(name) && /^\d{1,15}$/.test(text)) sizes.set(name, Number(text));
    else if (input) given.set(input, parseGiven(input, text));
    else if (symbols.has(name)) fail("INVALID_ARGUMENT", `the axis ${show(name)} takes a size, got ${show(text)}`);
    else {
      const known = `axes ${show([...symbols])} and the inputs ${show(inputs.map((it) => it.name))}`;
      fail("INVALID_ARGUMENT", `${show(name)} is not among the dynamic ${known}`);
    }
  }
  for (const [{ shape = [] }, it] of given)
    for (const [axis, symbol] of shape.entries())
      if (it.shape && symbols.has(symbol) && !sizes.has(symbol)) sizes.set(symbol, it.shape[axis]);
  return { sizes, given };
}

/** Zero is the one index that is always in range. A few floats are mostly scales, which must not be negative. */
function rangeOf(name: string, type: ElementType, shape: Shape, size: (role: Role) => number): [number, number] {
  const dtype = dtypeOf(type);
  if (/mask/i.test(name) || dtype === "bool") return [1, 1];
  if (isFloat(dtype)) return shape.length < 2 && product(shape) <= 4 ? [1, 1] : [-1, 1];
  if (type === "u8") return [0, 255];
  if (/position/i.test(name)) return [size("past"), Math.max(size("past"), size("total") - 1)];
  if (/^sr$|rate/i.test(name)) return [SAMPLE_RATE, SAMPLE_RATE];
  return /len(gth)?s?$/i.test(name) ? [size("length"), size("length")] : [0, 0];
}

function feedOf(type: ElementType, shape: Shape, [low, high]: readonly number[], values?: readonly number[]): Feed {
  const dtype = dtypeOf(type);
  if (values)
    return { type, shape, values: clip(values.join(", "), 60), make: (it) => it.tensor(values, { shape, dtype }) };
  const word = new TensorWord(`${shape.join("x")}:${dtype}:${low}..${high}`);
  return {
    type,
    shape,
    values: low === high ? `all ${low}` : `random, ${low} to ${high}`,
    make: (device) => realize(device, word, "", { dtype }, new Map()) as Tensor,
  };
}

function attempt(inputs: readonly ValueInfo[], words: readonly string[], scale: (typeof SCALES)[number]): Feeds {
  const { sizes, given } = parseWords(inputs, words);
  const hasPast = inputs.some(isPast);
  const axes = inputs.flatMap((input) =>
    (input.shape ?? []).map((symbol, axis) => ({
      symbol,
      role: roleOf(input, axis, hasPast),
      size: given.get(input)?.shape?.[axis] ?? sizes.get(symbol),
    })),
  );
  // Exporters often give one size several names, so a size that is set holds for the other axes of its role.
  const size = (role: Role): number => {
    const set = (wanted: Role): number | undefined =>
      axes.find((it) => it.role === wanted && it.size !== undefined)?.size;
    // A decoder is shown making one token.
    const length = set("length") ?? (hasPast ? 1 : scale.tokens);
    const past = set("past") ?? (hasPast ? Math.max(0, (set("total") ?? length + scale.tokens - 1) - length) : 0);
    const usual = { batch: 1, context: scale.tokens, channels: 3, side: scale.side, samples: SAMPLE_RATE };
    return set(role) ?? { ...usual, length, past, total: past + length }[role];
  };
  const guessed: string[] = [];
  const feeds = inputs.map((input) => {
    const { name, type = "f32" } = input;
    const { shape: whole, range, values } = given.get(input) ?? {};
    if (!whole && !input.shape)
      fail("INVALID_ARGUMENT", `the file gives no shape for the input ${show(name)}; give one, as in NAME=@2x16`);
    const sizeAt = (symbol: number | string, axis: number): number => {
      const known = typeof symbol === "number" ? symbol : sizes.get(symbol);
      if (known !== undefined) return known;
      const guess = size(roleOf(input, axis, hasPast));
      if (symbol) sizes.set(symbol, guess);
      guessed.push(
        symbol ? `${plainName(`${symbol}`, 40)}=${guess}` : `${guess} for axis ${axis} of ${plainName(name, 40)}`,
      );
      return guess;
    };
    if (!isFloat(dtypeOf(type)) && !(values ?? range ?? []).every(Number.isInteger))
      fail("INVALID_ARGUMENT", `the input ${show(name)} takes whole numbers, got ${show(values ?? range)}`);
    const shape = checkShape(`the shape of ${show(name)}`, whole ?? input.shape?.map(sizeAt));
    return feedOf(type, shape, range ?? rangeOf(name, type, shape, size), values);
  });
  const sentence = `Guessed ${clip(guessed.join(", "), 400)}; set others as name=size.`;
  return { feeds, guesses: guessed.length > 0 ? [sentence] : [] };
}

/** The sets of inputs to try, in order. */
export function feedsFrom(inputs: readonly ValueInfo[], words: readonly string[]): Feeds[] {
  const attempts = SCALES.map((scale) => attempt(inputs, words, scale));
  return [...new Map(attempts.map((it) => [`${it.guesses}`, it])).values()];
}
