// Sums and products that lose nothing to rounding.
import type { Real } from "./arithmetic.js";

/** The bits of a significand, and the exponent of the smallest normal number. */
export const FORMATS = { f32: { bits: 24, minExponent: -126 }, f64: { bits: 53, minExponent: -1022 } } as const;

/** Knuth's two-sum: the rounded sum, and its rounding error. */
export function twoSum<V extends Real<V>>(a: V, b: V): [sum: V, error: V] {
  const sum = a.add(b);
  const fromB = sum.sub(a);
  return [sum, a.sub(sum.sub(fromB)).add(b.sub(fromB))];
}

/** Veltkamp's split into two parts of half the bits each. It overflows for x near the largest float. */
export function halves<V extends Real<V>>(x: V): [high: V, low: V] {
  const spread = x.mul(2 ** Math.ceil(FORMATS[x.precision].bits / 2) + 1);
  const high = spread.sub(spread.sub(x));
  return [high, x.sub(high)];
}

/**
 * a − b × c, accurate even where the terms nearly cancel. Without a fused multiply-add it uses Dekker's product, which
 * overflows where `halves` does.
 */
export function residual<V extends Real<V>>(a: V, b: V, c: V): V {
  if (a.isFused) return b.neg().fma(c, a);
  const product = b.mul(c);
  const [bHigh, bLow] = halves(b);
  const [cHigh, cLow] = halves(c);
  const error = bLow.fma(cLow, bLow.fma(cHigh, bHigh.fma(cLow, bHigh.fma(cHigh, product.neg()))));
  return a.sub(product).sub(error);
}

/** Writes a positive, finite x as `normal` × 2^−`lift`. `lift` is zero unless x is subnormal. */
export function normalized<V extends Real<V>>(x: V): { normal: V; lift: V } {
  const { bits, minExponent } = FORMATS[x.precision];
  const isTiny = x.lt(2 ** minExponent);
  return { normal: isTiny.select(x.mul(2 ** bits), x), lift: isTiny.select(x.constant(bits), x.constant(0)) };
}

/** x × 2ⁿ in two steps, so the integer n may be twice as large as a normal exponent. */
export function timesPowerOfTwo<V extends Real<V>>(x: V, n: V): V {
  const half = n.mul(0.5).round();
  return x.mul(half.powerOfTwo()).mul(n.sub(half).powerOfTwo());
}
