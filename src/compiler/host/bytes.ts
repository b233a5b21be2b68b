// The one-byte dtypes. Their patterns sit in the low byte of each 32-bit lane.
import { FLOAT_FORMATS, type FloatFormat } from "../../core/floats.js";
import { HALVES, roundBits } from "./halves.js";
import { HostVector } from "./vector.js";

/** Its low bits count ones, in two's complement. */
const ANCHOR = 1.5 * 2 ** 23;
const ANCHOR_BITS = 0x4b400000;

/** Flipping the top bit of a signed byte adds `bias`. */
const integers = (bias: number) => ({
  widen: (byte: HostVector): HostVector => byte.bitwise("xor", ANCHOR_BITS + bias).sub(ANCHOR + bias),
  narrow: (x: HostVector): HostVector => x.add(ANCHOR).bitwise("and", 0xff),
});

/** What is too large gets the pattern after the largest, `beyond`: infinity, or NaN in e4m3. */
function narrowing({ fractionBits, bias }: FloatFormat, beyond: number) {
  return (x: HostVector): HostVector => {
    const size = x.abs().atMost(beyond);
    const normal = roundBits(size, 23 - fractionBits).bitwise("addBits", (bias - 127) << fractionBits);
    const subnormal = size.add(2 ** (24 - bias - fractionBits)).bitwise("and", 0x7f);
    const code = size.lt(2 ** (1 - bias)).select(subnormal, normal);
    return x.eq(x).select(code.bitwise("or", x.shift("shr", 31).shift("shl", 7)), HostVector.bits(0x7f));
  };
}

export const BYTES = {
  bool: {
    widen: (byte: HostVector): HostVector => integers(0).widen(byte).atMost(1),
    narrow: (x: HostVector): HostVector => x.eq(0).select(0, HostVector.bits(1)),
  },
  u8: integers(0),
  i8: integers(128),
  e4m3: {
    widen(byte: HostVector): HostVector {
      // Arithmetic on a subnormal f32 is slow, so the smallest codes are converted as integers.
      const low = byte.bitwise("and", 0x7f);
      const count = BYTES.u8.widen(low);
      const normal = low.bitwise("addBits", 120 << 3).shift("shl", 20);
      const size = count.lt(8).select(count.mul(2 ** -9), normal);
      return count.eq(0x7f).select(Number.NaN, size.bitwise("or", byte.shift("shr", 7).shift("shl", 31)));
    },
    narrow: narrowing(FLOAT_FORMATS.e4m3, 480),
  },
  e5m2: {
    widen: (byte: HostVector): HostVector => HALVES.f16.widen(byte.shift("shl", 8)),
    narrow: narrowing(FLOAT_FORMATS.e5m2, 2 ** 16),
  },
} as const;
