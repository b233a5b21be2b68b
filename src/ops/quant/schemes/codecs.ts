// The number formats: how a scaled value becomes a code, and a code a value. All of it is exact float arithmetic.

import type { Real } from "../../../core/arithmetic.js";
import type { DType } from "../../../core/dtypes.js";

export const FORMATS = ["int8", "int4", "e4m3", "e5m2", "nf4", "mxfp4", "nvfp4"] as const;
export type QuantizationFormat = (typeof FORMATS)[number];

export interface Codec {
  /** The dtype of the codes. A u8 holds two, the first in its low bits. */
  readonly dtype: DType;
  /** The levels at either end. */
  readonly lowest: number;
  readonly highest: number;
  /** The zero point under symmetric quantization. Only the integer formats have one. */
  readonly zero?: number;
  /** The level of each code, where it is not the code itself. */
  readonly levels?: readonly number[];
  /** The dtype of the scales, where they are not plain floats. */
  readonly scaleDType?: DType;
  readonly defaultBlock?: number;
  /** The level nearest to a value that lies between the ends. */
  nearest<V extends Real<V>>(value: V): V;
  /** The code to store for a value that lies between the ends. */
  encode<V extends Real<V>>(value: V): V;
  decode<V extends Real<V>>(code: V): V;
}

const same = <V>(value: V): V => value;

/** Rounds to a float of `fractionBits`, ties to even. The exponent has no upper limit. */
function roundTo(fractionBits: number, smallestNormal: number): Codec["nearest"] {
  return (value) => {
    const step = value
      .abs()
      .atLeast(smallestNormal)
      .atMost(2 ** 64)
      .exponent()
      .sub(fractionBits);
    return value.mul(step.neg().powerOfTwo()).round().mul(step.powerOfTwo());
  };
}

function integers(dtype: DType, lowest: number, highest: number, zero: number): Codec {
  const nearest: Codec["nearest"] = (value) => value.round();
  return { dtype, lowest, highest, zero, nearest, encode: same, decode: same };
}

function float8(dtype: DType, highest: number, nearest: Codec["nearest"]): Codec {
  // A store rounds by itself, but takes f64 through f32, which would round twice.
  const encode: Codec["encode"] = (value) => (value.precision === "f64" ? nearest(value) : value);
  return { dtype, lowest: -highest, highest, nearest, encode, decode: same };
}

/** `results[i]` for a value above `bounds[i − 1]` and up to `bounds[i]`. */
function staircase<V extends Real<V>>(value: V, bounds: readonly number[], results: readonly number[]): V {
  const constant = (number: number): V => value.constant(number);
  const step = (below: V, bound: number, i: number): V =>
    constant(bound)
      .lt(value)
      .select(constant(results[i + 1]), below);
  return bounds.reduce(step, constant(results[0]));
}

/** The quantiles of a normal distribution that QLoRA (Dettmers et al., 2023) defines. */
const NF4_LEVELS = [
  -1, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
  -0.09105003625154495, 0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
  0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1,
];
const NF4_CODES = NF4_LEVELS.map((_, code) => code);
const NF4_MIDPOINTS = NF4_LEVELS.slice(1).map((level, i) => Math.fround((level + NF4_LEVELS[i]) / 2));

const NF4: Codec = {
  dtype: "u8",
  lowest: -1,
  highest: 1,
  levels: NF4_LEVELS,
  defaultBlock: 64,
  nearest: (value) => value.eq(value).select(staircase(value, NF4_MIDPOINTS, NF4_LEVELS), value),
  encode: (value) => staircase(value.eq(value).select(value, value.constant(0)), NF4_MIDPOINTS, NF4_CODES),
  decode: (code) => staircase(code, NF4_CODES.slice(0, -1), NF4_LEVELS),
};

const E2M1_SIZES = [0, 0.5, 1, 1.5, 2, 3, 4, 6];
const E2M1: Codec = {
  dtype: "u8",
  lowest: -6,
  highest: 6,
  levels: [...E2M1_SIZES, ...E2M1_SIZES.map((size) => -size)],
  nearest: roundTo(1, 1),
  // The code is a piecewise linear function of the magnitude: the least of three lines. An even code has an even
  // fraction.
  encode(value) {
    const size = value.abs();
    const low = size.mul(2).round();
    const middle = size.round().add(2);
    const high = size.mul(0.5).round().add(4);
    const code = low.atMost(middle).atMost(high).add(value.constant(4).copySign(value).neg().add(4));
    // There is no code for NaN. ml_dtypes gives it this one.
    return value.eq(value).select(code, value.constant(8));
  },
  decode(code) {
    const isPositive = code.lt(8);
    const low = isPositive.select(code, code.sub(8));
    const size = low.mul(0.5).atLeast(low.sub(2)).atLeast(low.fma(2, -8));
    return isPositive.select(size, size.mul(-1));
  },
};

export const CODECS: Readonly<Record<QuantizationFormat, Codec>> = {
  int8: integers("i8", -128, 127, 0),
  int4: integers("u8", 0, 15, 8),
  e4m3: float8("e4m3", 448, roundTo(3, 2 ** -6)),
  e5m2: float8("e5m2", 57344, roundTo(2, 2 ** -14)),
  nf4: NF4,
  mxfp4: { ...E2M1, scaleDType: "u8", defaultBlock: 32 },
  nvfp4: { ...E2M1, scaleDType: "e4m3", defaultBlock: 16 },
};

export const codesPerElement = (format: QuantizationFormat): number => (CODECS[format].dtype === "u8" ? 2 : 1);

/** The low and the high four bits. */
export function splitByte<V extends Real<V>>(byte: V): [low: V, high: V] {
  const high = byte
    .fma(1 / 16, -7.5 / 16)
    .round()
    .abs();
  return [high.fma(-16, byte), high];
}
