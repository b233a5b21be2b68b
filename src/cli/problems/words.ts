// The words by which a command line names the arguments of a call.
import { checkStoredDType, type DType } from "../../core/dtypes.js";
import { fail, isPlainObject, messageOf, show } from "../../core/errors.js";

/** A tensor that is still to be made: `32x64x56x56:f16:channels-last`. */
export class TensorWord {
  readonly shape: readonly number[];
  readonly dtype?: DType;
  readonly layout?: "contiguous" | "channels-last" | "transposed";
  /** The lowest and highest of its random values. */
  readonly range?: readonly [number, number];

  constructor(word: string) {
    const [sizes, ...tags] = word.replace(/^@/, "").split(":");
    if (!/^(\d+([x×]\d+)*)?$/.test(sizes))
      fail(
        "INVALID_ARGUMENT",
        `${show(word)} is not a tensor; write one as 4096x4096 or 32x64x56x56:f16:channels-last`,
      );
    this.shape = sizes === "" ? [] : sizes.split(/[x×]/).map(Number);
    for (const tag of tags) {
      const bounds = tag.split("..").map(numberOf);
      if (tag === "contiguous" || tag === "channels-last" || tag === "transposed") this.layout = tag;
      else if (bounds.length > 2 || bounds.some(Number.isNaN)) this.dtype = dtypeOf(tag, word);
      else this.range = [Math.min(...bounds), Math.max(...bounds)];
    }
    if (this.layout === "transposed" && this.shape.length < 2)
      fail("INVALID_SHAPE", `${show(word)} is transposed, so it needs at least two axes`);
  }
}

export type Argument = TensorWord | string | number | boolean | null | readonly Argument[] | NamedArguments;
export type NamedArguments = { [name: string]: Argument };

const NUMBER = /^[-+]?(\d+(\.\d+)?|\.\d+)(e[-+]?\d+)?$|^[-+]?Infinity$/;
const NAME = /^([A-Za-z]\w*(?:\.\w+)*)=(.*)$/s;

function numberOf(text: string): number {
  return NUMBER.test(text) ? Number(text) : Number.NaN;
}

function dtypeOf(tag: string, word: string): DType {
  try {
    return checkStoredDType("a dtype", tag);
  } catch (error) {
    const others = '"channels-last", "transposed" or a range such as 0..7';
    return fail("INVALID_ARGUMENT", `in ${show(word)}, a tag is a dtype, ${others}; ${messageOf(error)}`);
  }
}

function parseJson(text: string): Argument {
  try {
    return JSON.parse(text, (_, value) =>
      typeof value === "string" && value[0] === "@" ? new TensorWord(value) : value,
    );
  } catch (error) {
    return fail("INVALID_ARGUMENT", `cannot read ${show(text)} as JSON: ${messageOf(error)}`);
  }
}

/** What follows `=`. Only an `@` makes a tensor here, since `256` and `3x3` are as likely a number and a list. */
export function parseValue(text: string): Argument {
  if (/^[[{"]/.test(text)) return parseJson(text);
  if (text.includes(",")) return text.replace(/,$/, "").split(",").map(parseValue);
  if (text.startsWith("@")) return new TensorWord(text);
  if (/^\d+([x×]\d+)+$/.test(text)) return text.split(/[x×]/).map(Number);
  if (text === "true" || text === "false") return text === "true";
  return NUMBER.test(text) ? Number(text) : text;
}

export const isNamed = (word: string): boolean => NAME.test(word);
export const nameOf = (word: string): string | undefined => NAME.exec(word)?.[1];

/** The `name=value` words as one object, in which dotted names nest. */
export function parseNamed(words: readonly string[]): NamedArguments {
  const named: NamedArguments = {};
  for (const word of words.filter(isNamed)) {
    const [, name, text] = NAME.exec(word) as RegExpExecArray;
    if (text === "") fail("INVALID_ARGUMENT", `${name} has no value after its =`);
    const path = name.split(".");
    let parent = named;
    for (const [depth, key] of path.entries()) {
      const isLast = depth === path.length - 1;
      if (key === "__proto__") fail("INVALID_ARGUMENT", `${name} is not a name that an argument can have`);
      if (!Object.hasOwn(parent, key)) parent[key] = isLast ? parseValue(text) : {};
      else if (isLast || !isPlainObject(parent[key]))
        fail("INVALID_ARGUMENT", `${path.slice(0, depth + 1).join(".")} is given twice`);
      parent = parent[key] as NamedArguments;
    }
  }
  return named;
}

/** The words that are not `name=value`. Here a shape needs no `@`, so a number is written with a decimal point. */
export function parsePositional(words: readonly string[]): Argument[] {
  return words
    .filter((word) => !isNamed(word))
    .map((word) => (/^\d+($|[x×:,])/.test(word) ? new TensorWord(word) : parseValue(word)));
}
