// Logarithms and powers to about an ulp, from plain arithmetic. A GPU's own logarithm loses its precision near one.
import type { Real } from "./arithmetic.js";
import { normalized, residual } from "./exact.js";
import { exp, LN2, polynomial } from "./functions.js";
import { range } from "./integers.js";

/** The series of (2 atanh s − 2s) / s³ in s², highest first. */
const atanhTail = (terms: number): number[] => range(terms).map((i) => 2 / (2 * (terms - i) + 1));

const SERIES = { f32: atanhTail(5), f64: atanhTail(11) } as const;

/** The logarithm of a positive, finite number, as a rounded value and its rounding error. */
function splitLog<V extends Real<V>>(x: V): { high: V; low: V } {
  const ln2 = LN2[x.precision];
  const { normal, lift } = normalized(x);
  const exponent = normal.exponent();
  // x = 2ⁿ·(1 + f), with 1 + f within a factor of √2 of one. x is first scaled into [2, 4) and not [1, 2), since
  // 2^−exponent may be subnormal.
  const scaled = normal.mul(exponent.neg().add(1).powerOfTwo());
  const lower = scaled.lt(2 * Math.SQRT2);
  const f = scaled.fma(lower.select(x.constant(0.5), x.constant(0.25)), -1);
  const n = lower.select(exponent, exponent.add(1)).sub(lift);

  // log(1 + f) = 2 atanh s, where s = f / (2 + f).
  const reciprocal = x.constant(1).quickDiv(f.add(2));
  const s = f.mul(reciprocal);
  const sLow = residual(s.fma(-2, f), s, f).mul(reciprocal);
  const square = s.mul(s);
  const tail = polynomial(square, SERIES[x.precision]).fma(square.mul(s), sLow.mul(square.fma(2, 2)));
  const whole = n.mul(ln2[0]);
  const part = s.mul(2);
  const sum = whole.add(part);
  const rest = whole.sub(sum).add(part).add(n.fma(ln2[1], tail));
  const high = sum.add(rest);
  return { high, low: sum.sub(high).add(rest) };
}

/** Returns `ordinary` for a positive, finite x. For any other x it returns the logarithm: −∞, ∞ or NaN. */
function withLimits<V extends Real<V>>(x: V, ordinary: V): V {
  const notPositive = x.eq(0).select(x.constant(-Infinity), x.constant(Number.NaN));
  return x.constant(0).lt(x).select(x.lt(Infinity).select(ordinary, x), notPositive);
}

export function log<V extends Real<V>>(x: V): V {
  return withLimits(x, splitLog(x).high);
}

export function log2<V extends Real<V>>(x: V): V {
  // The extra bits make powers of two come out whole.
  const { high, low } = splitLog(x);
  const ln2 = LN2[x.precision];
  const n = high.mul(Math.LOG2E).round();
  return withLimits(x, n.fma(-ln2[1], n.fma(-ln2[0], high)).add(low).fma(Math.LOG2E, n));
}

/** log(1 + x), which keeps its precision near zero. */
export function log1p<V extends Real<V>>(x: V): V {
  const sum = x.add(1);
  const { high, low } = splitLog(sum);
  const lost = x.sub(sum.sub(1)).quickDiv(sum);
  return sum.eq(1).select(x, withLimits(sum, high.add(low.add(lost))));
}

/** xʸ, with the special cases of C's `pow`. */
export function pow<V extends Real<V>>(x: V, y: V): V {
  const zero = x.constant(0);
  const one = x.constant(1);
  const size = x.abs();
  const { high, low } = splitLog(size);
  // An error in y·log x is a relative error in the result, so the product is kept to twice the precision.
  const product = withLimits(size, high).mul(y);
  const productLow = low.fma(y, residual(product, high, y).neg());
  const power = size.eq(1).select(one, exp(product, product.abs().lt(1000).select(productLow, zero)));

  const half = y.mul(0.5);
  const ofInteger = half.round().eq(half).select(power, power.copySign(x));
  const ofFraction = x.lt(0).select(x.eq(-Infinity).select(power, x.constant(Number.NaN)), power);
  const result = y.round().eq(y).select(ofInteger, y.eq(y).select(ofFraction, y));
  return y.eq(0).select(one, x.eq(1).select(one, result));
}
