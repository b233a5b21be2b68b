// IEEE rounding in every mode, for the cases that WebAssembly's round-to-nearest does not cover.
import { bitsToF64, f64ToBits } from "../../core/floats.js";

/** Nearest even, toward zero, down, up, and nearest with ties away from zero. */
export type Mode = "rn" | "rz" | "rm" | "rp" | "rna";

export interface Precision {
  readonly fractionBits: number;
  readonly minExponent: number;
  readonly largest: number;
}

function precision(fractionBits: number, minExponent: number, largest?: number): Precision {
  return { fractionBits, minExponent, largest: largest ?? (2 - 2 ** -fractionBits) * 2 ** (1 - minExponent) };
}

export const PRECISIONS: Readonly<Record<string, Precision>> = {
  f32: precision(23, -126),
  tf32: precision(10, -126),
  f16: precision(10, -14),
  bf16: precision(7, -126),
  e4m3: precision(3, -6, 448),
  e5m2: precision(2, -14),
};

/** Whether a magnitude goes up. `excess` compares what is cut off with one half: −1, 0 or 1. */
function roundsAway(mode: Mode, negative: boolean, odd: boolean, excess: number): boolean {
  if (mode === "rn") return excess > 0 || (excess === 0 && odd);
  return mode === "rna" ? excess >= 0 : mode === (negative ? "rm" : "rp");
}

function overflow(mode: Mode, negative: boolean, largest: number): number {
  return roundsAway(mode, negative, false, 1) ? Infinity : largest;
}

/** A double rounded to a narrower precision. */
export function roundTo({ fractionBits, minExponent, largest }: Precision, value: number, mode: Mode): number {
  if (value === 0 || !Number.isFinite(value)) return value;
  const negative = value < 0;
  const size = Math.abs(value);
  const exponent = Number(f64ToBits(size) >> 52n) - 1023;
  const step = 2 ** (Math.max(exponent, minExponent) - fractionBits);
  const steps = Math.floor(size / step);
  const rest = size / step - steps;
  const up = rest > 0 && roundsAway(mode, negative, steps % 2 === 1, Math.sign(rest - 0.5));
  const rounded = (up ? steps + 1 : steps) * step;
  return (negative ? -1 : 1) * (rounded > largest ? overflow(mode, negative, largest) : rounded);
}

/** a + b rounded to odd, so that rounding it again to a narrower precision is as good as rounding once. */
export function addToOdd(a: number, b: number, mode: Mode): number {
  const sum = a + b;
  if (sum === 0 && mode === "rm") return -(-a - b);
  const part = sum - a;
  const error = a - (sum - part) + (b - part);
  if (error === 0 || !Number.isFinite(sum)) return sum;
  const pattern = f64ToBits(sum);
  return pattern & 1n ? sum : bitsToF64(pattern + (error > 0 === sum > 0 ? 1n : -1n));
}

/** An integer as a double, rounded to odd. */
export function integerToOdd(value: bigint): number {
  return addToOdd(Number(value & ~0xffffffffn), Number(value & 0xffffffffn), "rn");
}

/** Every finite double is an integer multiple of 2⁻¹⁰⁷⁴. */
const UNIT = 1074n;

function inUnits(value: number): bigint {
  const pattern = f64ToBits(Math.abs(value));
  const exponent = pattern >> 52n;
  const fraction = pattern & (2n ** 52n - 1n);
  const size = exponent === 0n ? fraction : (fraction | (2n ** 52n)) << (exponent - 1n);
  return value < 0 ? -size : size;
}

/** The double for `scaled` × 2^(−2 × 1074). */
function fromProductUnits(scaled: bigint, mode: Mode): number {
  const negative = scaled < 0n;
  const size = scaled < 0n ? -scaled : scaled;
  const dropped = BigInt(Math.max(size.toString(2).length - 53, Number(UNIT)));
  const kept = size >> dropped;
  const rest = size - (kept << dropped);
  const excess = Math.sign(Number(rest - (1n << (dropped - 1n))));
  const up = rest > 0n && roundsAway(mode, negative, (kept & 1n) === 1n, excess);
  const pattern = ((dropped - UNIT) << 52n) + kept + (up ? 1n : 0n);
  return (
    (negative ? -1 : 1) * (pattern >= 0x7ffn << 52n ? overflow(mode, negative, Number.MAX_VALUE) : bitsToF64(pattern))
  );
}

export function fmaF64(a: number, b: number, c: number, mode: Mode): number {
  if (!Number.isFinite(a) || !Number.isFinite(b)) return a * b + c;
  if (!Number.isFinite(c)) return c;
  const exact = inUnits(a) * inUnits(b) + (inUnits(c) << UNIT);
  return exact === 0n ? addToOdd(a * b, c, mode) : fromProductUnits(exact, mode);
}

export function divideF64(a: number, b: number, mode: Mode): number {
  if (a === 0 || b === 0 || !Number.isFinite(a) || !Number.isFinite(b)) return a / b;
  const dividend = inUnits(Math.abs(a)) << (2n * UNIT);
  const divisor = inUnits(Math.abs(b));
  const size = (dividend / divisor) | (dividend % divisor === 0n ? 0n : 1n);
  return fromProductUnits(a < 0 === b < 0 ? size : -size, mode);
}

export function sqrtF64(a: number, mode: Mode): number {
  const nearest = Math.sqrt(a);
  if (!(a > 0 && a < Infinity)) return nearest;
  const shortfall = (inUnits(a) << UNIT) - inUnits(nearest) ** 2n;
  return fromProductUnits((inUnits(nearest) << UNIT) + BigInt(Math.sign(Number(shortfall))), mode);
}

export function integerToF64(value: bigint, mode: Mode): number {
  return value === 0n ? 0 : fromProductUnits(value << (2n * UNIT), mode);
}
