// The ways in which a lane multiplies a word of weights by words of activations.

import { type HostTarget, type HostVector, HostWords } from "../../../../compiler/host/index.js";
import { range } from "../../../../core/integers.js";
import { bitsOf, type WeightFormat } from "../../../../core/weight-format.js";
import { type LaneWeights, lookUpShorts } from "../../unpack/host-reader.js";
import type { Affine } from "../../unpack/unpacker.js";

/** Activations are rounded in blocks of this many, which share a scale. */
export const BLOCK = 32;
/** The largest integer that activations are rounded to. For 16 bits it is what two signed bytes can hold. */
const LARGEST = { i8: 127, i16: 256 * 127 + 127 } as const;

export interface Method {
  /** What the activations are rounded to. */
  readonly activations: "i8" | "i16" | "f32";
  /** Many rows share each unpacked weight, so unpacking may cost more. */
  readonly isPanel: boolean;
}

export interface Multiplier {
  readonly name: "bytes" | "split_bytes" | "shorts" | "levels" | "floats";
  /** Weights in one word. */
  readonly perWord: number;
  /** How many words of activations each word of weights meets. Each has its own chain of sums. */
  readonly digits: number;
  /** A span is the weights that are summed before their scale is applied. This is its length. */
  readonly span: number;
  /** The largest size of a rounded activation. */
  readonly largest: number;
  /** The zero point that is still in the codes. It is subtracted from the integer sums. */
  readonly zero: number;
  /** A chain is the products that can be added up before `widen` without overflow. This is its length. */
  readonly chain: number;
  /** Whether the weights' scales can be so large that an integer sum times one overflows. */
  readonly hasWideScales?: boolean;
  /** Whether the floats of a large block are applied once, after its spans have been added up. */
  readonly isFactored?: boolean;
  /** The words that hold four neighbouring weights. */
  weights(weights: LaneWeights, index: number): HostVector[];
  /** The words that hold four neighbouring activations, which are integers unless these are floats. */
  activations(four: readonly HostWords[]): HostWords[];
  multiplyAdd(weights: HostVector, activations: HostVector, sum: HostVector | undefined): HostVector;
  /** Adds a chain's sum to those before it. */
  widen(sum: HostVector, total: HostVector | undefined, digit: number): HostVector;
  /** Adds two totals. */
  add(a: HostVector, b: HostVector): HostVector;
  toFloat(total: HostVector): HostVector;
}

const words = (vector: HostVector): HostWords => new HostWords(vector);
const addIntegers = (a: HostWords, b: HostVector | undefined): HostVector => (b ? a.add(words(b)) : a).vector;
const constantZero = ({ zero }: WeightFormat): number => (typeof zero === "number" ? zero : 0);

/** The scale and the offset of integer sums, from which a constant zero point is already gone. */
export function affineOf(weights: LaneWeights, index: number): Affine<HostVector> {
  return weights.affine(index, -constantZero(weights.format));
}

export function hasOffset({ shift, zero }: WeightFormat): boolean {
  return shift !== undefined || typeof zero === "object";
}

/** One byte of each of four integers, after `bias` is added to them. */
function packBytes(four: readonly HostWords[], byte: number, bias?: number): HostWords {
  const biased = four.map((it) => (bias ? it.add(bias) : it));
  return biased.map((it, i) => it.moveByte(byte, i)).reduce((a, b) => a.or(b));
}

/**
 * Codes of up to seven bits, whose products are summed in 16 bits for as long as they cannot overflow. An activation of
 * 16 bits is 256 × high + low in two signed bytes, which share the unpacked codes.
 */
function bytes(span: number, largest: number, bits: number, zero: number): Multiplier {
  const isSplit = largest > LARGEST.i8;
  return {
    name: isSplit ? "split_bytes" : "bytes",
    perWord: 4,
    digits: isSplit ? 2 : 1,
    span,
    largest,
    zero,
    chain: Math.floor(2 ** 15 / (2 * 128 * (2 ** bits - 1))),
    weights: (weights, index) => [weights.codes(index).vector],
    activations: (four) => (isSplit ? [packBytes(four, 0), packBytes(four, 1, 128)] : [packBytes(four, 0)]),
    multiplyAdd(weights, activations, sum) {
      const products = words(weights).dotBytes(words(activations));
      return (sum ? products.addShorts(words(sum)) : products).vector;
    },
    widen: (sum, total, digit) => addIntegers(words(sum).dotShorts(0x00010001 * 256 ** digit), total),
    add: (a, b) => addIntegers(words(a), b),
    toFloat: (total) => words(total).toFloat(),
  };
}

/** VNNI sums the products of bytes in 32 bits, so a chain is never cut. */
const WIDE_SUMS: Pick<Multiplier, "chain" | "multiplyAdd" | "widen"> = {
  chain: Infinity,
  multiplyAdd: (weights, activations, sum) =>
    words(weights).addDotBytes(words(activations), sum ? words(sum) : 0).vector,
  widen: (sum, total, digit) => addIntegers(words(sum).shl(8 * digit), total),
};

/** Codes widened to 16 bits. A block's sum stays below 2⁷ × 2¹⁵ × 32. */
function shorts(span: number, largest: number, zero: number): Multiplier {
  return {
    name: "shorts",
    perWord: 2,
    digits: 1,
    span,
    largest,
    zero: 0,
    chain: Infinity,
    weights: (weights, index) =>
      weights
        .codes(index)
        .widenBytes()
        .map((codes) => (zero ? codes.addShorts((-zero & 0xffff) * 0x10001) : codes).vector),
    activations: (four) => range(2).map((i) => four[i].and(0xffff).or(four[i + 2].shl(16))),
    multiplyAdd: (weights, activations, sum) => addIntegers(words(weights).dotShorts(words(activations)), sum),
    widen: (sum, total) => addIntegers(words(sum), total),
    add: (a, b) => addIntegers(words(a), b),
    toFloat: (total) => words(total).toFloat(),
  };
}

/**
 * Levels become 16-bit integers. fp4's are halves, and stay exact. NF4's move by up to 2⁻¹⁶ of the largest, and their
 * sums go on in floats before they can overflow.
 */
function levelled(span: number, largest: number, levels: readonly number[]): Multiplier {
  const absMax = Math.max(...levels.map(Math.abs));
  const gain = levels.every((level) => Number.isInteger(2 * level)) ? 2 : Math.floor((2 ** 15 - 1) / absMax);
  const table = levels.map((level) => Math.round(level * gain));
  return {
    ...shorts(span, largest, 0),
    name: "levels",
    chain: Math.floor(2 ** 31 / (2 * gain * absMax * largest)),
    weights: (weights, index) => lookUpShorts(weights.codes(index), table).map(({ vector }) => vector),
    widen(sum, total) {
      const float = words(sum).toFloat();
      return total ? float.fma(1 / gain, total) : float.mul(1 / gain);
    },
    add: (a, b) => a.add(b),
    toFloat: (total) => total,
  };
}

const FLOATS: Multiplier = {
  name: "floats",
  perWord: 1,
  digits: 1,
  span: BLOCK,
  largest: Infinity,
  zero: 0,
  chain: Infinity,
  weights: (weights, index) => weights.values(index, true),
  activations: (four) => [...four],
  multiplyAdd: (weights, activations, sum) => (sum ? weights.fma(activations, sum) : weights.mul(activations)),
  widen: (sum, total) => (total ? sum.add(total) : sum),
  add: (a, b) => a.add(b),
  toFloat: (total) => total,
};

function choose(format: WeightFormat, { activations, isPanel }: Method, { hasVnni }: HostTarget): Multiplier {
  const { code, levels, groupSize } = format;
  if (activations === "f32" || !code) return FLOATS;
  const span = Math.min(groupSize, BLOCK);
  const largest = LARGEST[activations];
  if (levels) return levelled(span, largest, levels);
  if (!code.isSigned && bitsOf(code) === 8) return FLOATS;
  // Signed bytes would saturate a product of bytes, and a panel has no registers for the sums of two digits.
  if (code.isSigned || (isPanel && activations === "i16")) return shorts(span, largest, constantZero(format));
  return { ...bytes(span, largest, bitsOf(code), constantZero(format)), ...(hasVnni && WIDE_SUMS) };
}

export function multiplierFor(format: WeightFormat, method: Method, target: HostTarget): Multiplier {
  const chosen = choose(format, method, target);
  if (chosen === FLOATS) return chosen;
  const { dtype, times } = format.scale;
  return { ...chosen, hasWideScales: dtype !== "f16", isFactored: times !== undefined && !method.isPanel };
}
