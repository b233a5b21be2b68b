// The binary floating-point formats narrower than f32, as bit patterns.
import { lazy } from "./collections.js";

export interface FloatFormat {
  readonly exponentBits: number;
  readonly fractionBits: number;
  readonly bias: number;
  /** The pattern of the largest finite value. The next one is infinity, or NaN where there is no infinity. */
  readonly largest: number;
  /** The value of every pattern. */
  readonly values: () => Float32Array;
}

export type NarrowFloat = "f16" | "bf16" | "e4m3" | "e5m2";

function format(exponentBits: number, fractionBits: number, hasInfinity = true): FloatFormat {
  const signBit = 1 << (exponentBits + fractionBits);
  const unit = 1 << fractionBits;
  const bias = (1 << (exponentBits - 1)) - 1;
  const largest = hasInfinity ? signBit - unit - 1 : signBit - 2;
  const values = lazy(() => {
    const table = new Float32Array(2 * signBit).fill(Number.NaN);
    for (let bits = 0, value = 0, step = 2 ** (1 - bias - fractionBits); bits <= largest; bits++, value += step) {
      table[bits] = value;
      table[signBit + bits] = -value;
      if (bits >= 2 * unit && bits % unit === 0) step *= 2;
    }
    if (hasInfinity) [table[largest + 1], table[signBit + largest + 1]] = [Infinity, -Infinity];
    return table;
  });
  return { exponentBits, fractionBits, bias, largest, values };
}

export const FLOAT_FORMATS: Readonly<Record<NarrowFloat, FloatFormat>> = {
  f16: format(5, 10),
  bf16: format(8, 7),
  e4m3: format(4, 3, false),
  e5m2: format(5, 2),
};

export function isNarrowFloat(name: string): name is NarrowFloat {
  return Object.hasOwn(FLOAT_FORMATS, name);
}

const scratch = new DataView(new ArrayBuffer(8));

export function f32ToBits(value: number): number {
  scratch.setFloat32(0, value);
  return scratch.getUint32(0);
}

export function bitsToF32(bits: number): number {
  scratch.setUint32(0, bits);
  return scratch.getFloat32(0);
}

export function f64ToBits(value: number): bigint {
  scratch.setFloat64(0, value);
  return scratch.getBigUint64(0);
}

export function bitsToF64(bits: bigint): number {
  scratch.setBigUint64(0, BigInt.asUintN(64, bits));
  return scratch.getFloat64(0);
}

/** The pattern nearest to `value`, ties to even. What is too large becomes infinity, or NaN in e4m3. */
export function encodeFloat({ exponentBits, fractionBits, bias, largest }: FloatFormat, value: number): number {
  const signBit = 1 << (exponentBits + fractionBits);
  if (Number.isNaN(value)) return signBit - 1;
  scratch.setFloat64(0, value);
  const high = scratch.getInt32(0);
  const sign = high < 0 ? signBit : 0;
  const exponent = ((high >>> 20) & 0x7ff) - 1023 + bias;
  // The top 21 bits of the significand, and below them a sticky bit for all the rest.
  const significand = (((high & 0xfffff) | 0x100000) << 1) | (scratch.getInt32(4) === 0 ? 0 : 1);
  const dropped = 21 - fractionBits + Math.max(1 - exponent, 0);
  if (dropped > 22) return sign;
  const rounded = (significand + (1 << (dropped - 1)) - 1 + ((significand >>> dropped) & 1)) >>> dropped;
  return sign | Math.min((Math.max(exponent - 1, 0) << fractionBits) + rounded, largest + 1);
}

/** The lowest finite numbers. A running maximum starts here and not at −∞, so that it never gives ∞ − ∞. */
export const LOWEST = { f32: -3.4028234663852886e38, f64: -Number.MAX_VALUE } as const;
