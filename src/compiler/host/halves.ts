// The 16-bit floats in integer arithmetic. Their patterns sit in the low half of each 32-bit lane.
import { HostVector } from "./vector.js";

/** Rounds away the low `dropped` bits, ties to even. */
export function roundBits(x: HostVector, dropped: number): HostVector {
  const odd = x.shift("shr", dropped).bitwise("and", 1);
  return x
    .bitwise("addBits", odd)
    .bitwise("addBits", 2 ** (dropped - 1) - 1)
    .shift("shr", dropped);
}

export const HALVES = {
  bf16: {
    widen: (half: HostVector): HostVector => half.shift("shl", 16),
    narrow: (x: HostVector): HostVector => x.eq(x).select(roundBits(x, 16), HostVector.bits(0x7fff)),
  },
  f16: {
    widen(half: HostVector): HostVector {
      // Moving the fields into place and scaling by the difference of the biases is exact, subnormals included.
      const size = half
        .bitwise("and", 0x7fff)
        .shift("shl", 13)
        .mul(2 ** 112);
      const special = size.lt(2 ** 16).select(0, Infinity);
      return size.bitwise("or", special).bitwise("or", half.shift("shr", 15).shift("shl", 31));
    },
    narrow(x: HostVector): HostVector {
      const size = x.abs().atMost(2 ** 16);
      const normal = roundBits(size, 13).bitwise("addBits", -112 << 10);
      // Below the smallest normal the step is that of numbers near one half, so the addition does the rounding.
      const subnormal = size.add(0.5).bitwise("and", 0x7ff);
      const signed = size
        .lt(2 ** -14)
        .select(subnormal, normal)
        .bitwise("or", x.shift("shr", 31).shift("shl", 15));
      return x.eq(x).select(signed, HostVector.bits(0x7fff));
    },
  },
} as const;
