// The floats narrower than f32, converted in integer arithmetic. A pattern sits in the low bits of a 32-bit lane.
import { FLOAT_FORMATS, type FloatFormat, f32ToBits, type NarrowFloat } from "../../core/floats.js";
import { HostVector } from "./vector.js";

interface Conversion {
  widen(pattern: HostVector): HostVector;
  narrow(x: HostVector): HostVector;
}

/** Rounds away the low `dropped` bits, ties to even. */
function roundBits(x: HostVector, dropped: number): HostVector {
  const odd = x.shift("shr", dropped).bitwise("and", 1);
  const halfUp = x.bitwise("addBits", odd).bitwise("addBits", 2 ** (dropped - 1) - 1);
  return halfUp.shift("shr", dropped);
}

/** `overflow` is the value that the pattern after the largest would have. That pattern is infinity, or NaN in e4m3. */
function narrowing({ exponentBits, fractionBits, bias }: FloatFormat, overflow: number): Conversion["narrow"] {
  const signBit = exponentBits + fractionBits;
  const allOnes = 2 ** signBit - 1;
  return (x) => {
    const size = x.abs().atMost(overflow);
    const normal = roundBits(size, 23 - fractionBits).bitwise("addBits", (bias - 127) << fractionBits);
    // Subnormals have a fixed step, so adding a number with that step does the rounding.
    const subnormal = size.add(2 ** (24 - bias - fractionBits)).bitwise("and", allOnes);
    const pattern = size.lt(2 ** (1 - bias)).select(subnormal, normal);
    const sign = x.shift("shr", 31).shift("shl", signBit);
    return x.eq(x).select(pattern.bitwise("or", sign), HostVector.bits(allOnes));
  };
}

function widenF16(pattern: HostVector): HostVector {
  // Moving the fields into place and scaling by the difference of the biases is exact, subnormals included.
  const moved = pattern.bitwise("and", 0x7fff).shift("shl", 13);
  const size = moved.mul(2 ** 112);
  const special = size.lt(2 ** 16).select(0, Infinity);
  return size.bitwise("or", special).bitwise("or", pattern.shift("shr", 15).shift("shl", 31));
}

function widenE4m3(pattern: HostVector): HostVector {
  // Arithmetic on a subnormal f32 is slow, so the smallest patterns are converted as integers.
  const low = pattern.bitwise("and", 0x7f);
  const count = low.bitwise("or", f32ToBits(2 ** 23)).sub(2 ** 23);
  const normal = low.bitwise("addBits", 120 << 3).shift("shl", 20);
  const size = count.lt(8).select(count.mul(2 ** -9), normal);
  return count.eq(0x7f).select(Number.NaN, size.bitwise("or", pattern.shift("shr", 7).shift("shl", 31)));
}

export const NARROW_FLOATS: Readonly<Record<NarrowFloat, Conversion>> = {
  bf16: {
    widen: (pattern) => pattern.shift("shl", 16),
    narrow: (x) => x.eq(x).select(roundBits(x, 16), HostVector.bits(0x7fff)),
  },
  f16: { widen: widenF16, narrow: narrowing(FLOAT_FORMATS.f16, 2 ** 16) },
  e4m3: { widen: widenE4m3, narrow: narrowing(FLOAT_FORMATS.e4m3, 480) },
  e5m2: { widen: (pattern) => widenF16(pattern.shift("shl", 8)), narrow: narrowing(FLOAT_FORMATS.e5m2, 2 ** 16) },
};
