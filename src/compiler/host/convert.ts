// Conversions between the elements of a tensor and the lanes of a vector. They give what a GPU kernel's casts give.
import { type DType, isFloat, sizeOf } from "../../core/dtypes.js";
import { isNarrowFloat, type NarrowFloat } from "../../core/floats.js";
import { builder, inPrecision } from "./builder.js";
import { NARROW_FLOATS } from "./narrow-floats.js";
import { HostVector } from "./vector.js";
import { ANCHORS, HostWords } from "./words.js";

/** What the lanes hold: the elements' values as floats or as signed integers, or their bits, unconverted. */
export type LaneKind = "floats" | "integers" | "bits";

interface Bits<I> {
  add(other: number): I;
  and(other: number): I;
  or(other: I): I;
}

/**
 * Clears the low `dropped` bits, and sets the next one if any of them was set. A number that was rounded in this way can
 * be rounded again to a coarser step with no error from double rounding.
 */
export function roundToOdd<I extends Bits<I>>(x: I, dropped: number): I {
  const low = 2 ** dropped - 1;
  return x.or(x.and(low).add(low)).and(-low - 1);
}

/** Between f64 lanes and an f32 in the low half of each. */
const promote = (x: HostVector): HostVector => x.apply("promote");
const demote = (x: HostVector): HostVector => x.apply("demote");

function widenFloat(dtype: NarrowFloat | "f32", bits: HostVector): HostVector {
  if (builder().precision === "f64") return promote(inPrecision("f32", () => widenFloat(dtype, bits)));
  if (dtype === "f32") return bits;
  return dtype === "f16" ? new HostWords(bits).widenHalf() : NARROW_FLOATS[dtype].widen(bits);
}

/** As in PyTorch, an f64 goes by way of f32. */
function narrowFloat(dtype: NarrowFloat | "f32", x: HostVector): HostVector {
  const { precision, target } = builder();
  if (precision === "f64") {
    const single = demote(x);
    return inPrecision("f32", () => narrowFloat(dtype, single));
  }
  if (dtype === "f32") return x;
  return dtype === "f16" && target.hasF16Conversion ? x.apply("narrowHalf") : NARROW_FLOATS[dtype].narrow(x);
}

/** The lanes that stand for elements no wider than they are. `bits` are the elements, extended with zeros. */
export function decode(dtype: DType, kind: LaneKind, bits: HostVector): HostVector {
  const { precision } = builder();
  if (kind === "bits") return bits;
  if (isFloat(dtype)) {
    if (kind === "integers") throw new RangeError(`${dtype} cannot be loaded into integer lanes`);
    return dtype === precision ? bits : widenFloat(dtype as NarrowFloat | "f32", bits);
  }
  const words = new HostWords(bits);
  if (sizeOf(dtype) === sizeOf(precision)) {
    if (kind === "integers") return bits;
    if (dtype !== "u32") return words.toFloat();
    const high = words.shr(16).toFloat();
    return high.fma(2 ** 16, words.and(0xffff).toFloat());
  }
  // Flipping the sign bit of a signed element adds this to its value.
  const bias = dtype === "i8" || dtype === "i32" ? 2 ** (8 * sizeOf(dtype) - 1) : 0;
  if (kind === "integers") return (dtype === "bool" ? words.min(1) : bias ? words.xor(bias).sub(bias) : words).vector;
  const anchored = ANCHORS[precision] + bias;
  const value = bits.bitwise("xor", HostVector.of(anchored)).sub(anchored);
  return dtype === "bool" ? value.atMost(1) : value;
}

/** A float that gives the integer's nearest number of `dtype` when it is narrowed. */
function integerToFloat(dtype: DType, words: HostWords): HostVector {
  if (builder().precision === "f32" || dtype === "f64") return words.toFloat();
  const isExact = words.add(2 ** 53).below(2 ** 54);
  const double = isExact.select(words, roundToOdd(words, 11)).toFloat();
  // The other narrow floats overflow before f32 starts to round.
  return dtype === "bf16" ? roundToOdd(new HostWords(double), 29).vector : double;
}

/**
 * Truncates, and stops at the ends of the range. A one-byte integer takes the low bits of an i32. As on a GPU, a NaN
 * gives zero from f32 lanes, and only the top bit from f64 lanes.
 */
function floatToInteger(dtype: DType, x: HostVector): HostWords {
  if (sizeOf(dtype) === 1 && builder().storesCodes) return new HostWords(x.add(ANCHORS[x.precision]));
  const isNumber = x.eq(x);
  if (x.precision === "f64" && dtype !== "i64") {
    const lowest = dtype === "u32" ? 0 : -(2 ** 31);
    const bounded = isNumber.select(x.atLeast(lowest).atMost(lowest + 2 ** 32 - 1), -(2 ** 31));
    return new HostWords(bounded.apply("trunc").add(ANCHORS.f64));
  }
  const above = (limit: number): HostWords => new HostWords(HostVector.of(limit).lt(x));
  if (dtype === "i64")
    return above(2 ** 63 - 2 ** 10).select(
      2n ** 63n - 1n,
      HostWords.truncate(above(-(2 ** 63)).vector.select(x, -(2 ** 63))),
    );
  if (dtype === "u32") {
    const size = above(0).vector.select(x, 0);
    const hasTopBit = above(2 ** 31 - 2 ** 7);
    const low = HostWords.truncate(size.sub(hasTopBit.vector.select(2 ** 31, 0)));
    return low.or(hasTopBit.shl(31)).or(above(2 ** 32 - 2 ** 8));
  }
  // Every emitter gives the lowest i32 below the range, and a low byte of zero for a NaN.
  const overflows = above(2 ** 31 - 2 ** 7);
  const whole = HostWords.truncate(x);
  return dtype === "i32" ? overflows.select(2 ** 31 - 1, whole).and(new HostWords(isNumber)) : whole.or(overflows);
}

/** The reverse of `decode`. An element of one or two bytes comes extended with zeros. */
export function encode(dtype: DType, kind: LaneKind, value: HostVector): HostVector {
  if (kind === "bits") return value;
  if (isFloat(dtype)) {
    const x = kind === "floats" ? value : integerToFloat(dtype, new HostWords(value));
    return isNarrowFloat(dtype) || (dtype === "f32" && x.precision === "f64") ? narrowFloat(dtype, x) : x;
  }
  if (dtype === "bool") {
    const isZero = kind === "floats" ? new HostWords(value.eq(0)) : new HostWords(value).eq(0);
    return isZero.add(1).vector;
  }
  const words = kind === "floats" ? floatToInteger(dtype, value) : new HostWords(value);
  return (sizeOf(dtype) === 1 ? words.and(0xff) : words).vector;
}
