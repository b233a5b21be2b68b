// Elementary functions from plain arithmetic, for f64 on the GPU and for every host kernel.
import type { Real } from "./arithmetic.js";
import { range } from "./integers.js";

export const factorial = (n: number): number => (n <= 1 ? 1 : n * factorial(n - 1));

/** Taylor coefficients of (eʳ − 1 − r) / r², highest first. */
const expTail = (degree: number): number[] => range(degree - 1).map((i) => 1 / factorial(degree - i));

/** ln 2 in two parts: the first has few enough bits that its product with an exponent is exact. */
export const LN2 = {
  f32: [355 / 512, -2.1219444005469057e-4],
  f64: [2977044471 / 2 ** 32, 1.9082149292705877e-10],
} as const;

const CONSTANTS = {
  f32: {
    expTail: expTail(7),
    expRange: [-104, 89],
    // A Chebyshev fit of erfc(z)·exp(z²)/t in u = 2t − 1, where t = 3/(3 + z). Error 5e-8; 1e-16 for f64.
    erfc: [
      7.194788177474745e-5, -1.1254419488821106e-4, -9.948215136916325e-4, -4.6068072559847447e-4, 8.936693250984762e-3,
      0.039862035508938916, 0.10348979187526441, 0.19674039573666388, 0.2944648036705132, 0.3580023500061481,
    ],
  },
  f64: {
    expTail: expTail(13),
    expRange: [-746, 710],
    erfc: [
      1.410965418710444e-9, -1.1800589059448242e-9, -1.3529981324591117e-8, 1.6639550520380793e-8, 7.321488451829213e-8,
      -1.3722452858870137e-7, -3.2899595979407735e-7, 9.225926033647226e-7, 1.5809024846152639e-6,
      -5.823870436897067e-6, -1.0131961854203563e-5, 3.5853931230290156e-5, 9.225911748086809e-5,
      -1.8276991665351326e-4, -1.011353979653304e-3, -4.041388735281984e-4, 8.942411540157038e-3, 0.03984258709563093,
      0.10348908730022251, 0.19674278570137047, 0.2944648177232944, 0.3580023023627799,
    ],
  },
} as const;

/** Horner's rule; the highest coefficient comes first. */
export function polynomial<V extends Real<V>>(x: V, [first, second, ...rest]: readonly number[]): V {
  return rest.reduce((sum, coefficient) => sum.fma(x, coefficient), x.fma(first, second));
}

/** Splits e^(x + low) into 2ⁿ·(1 + excess). */
function reduceExp<V extends Real<V>>(x: V, low?: V): { n: V; excess: V } {
  const ln2 = LN2[x.precision];
  const { expTail } = CONSTANTS[x.precision];
  const n = x.mul(Math.LOG2E).round();
  const rest = n.fma(-ln2[1], n.fma(-ln2[0], x));
  const r = low ? rest.add(low) : rest;
  return { n, excess: polynomial(r, expTail).fma(r.mul(r), r) };
}

/** e^(x + low), where `low` is a correction too small to add to `x`. */
export function exp<V extends Real<V>>(x: V, low?: V): V {
  const [lowest, highest] = CONSTANTS[x.precision].expRange;
  const { n, excess } = reduceExp(x.atLeast(lowest).atMost(highest), low);
  // 2ⁿ is applied as two factors, each a normal number, so that the product overflows and underflows as it should.
  const half = n.mul(0.5).round();
  const scale = half.powerOfTwo();
  return excess.fma(scale, scale).mul(n.sub(half).powerOfTwo());
}

/** eˣ − 1, which keeps its precision near zero. */
export function expm1<V extends Real<V>>(x: V): V {
  const { n, excess } = reduceExp(x.atLeast(-40).atMost(CONSTANTS[x.precision].expRange[1]));
  // A quarter of 2ⁿ is a normal number even where the result overflows.
  const quarter = n.sub(2).powerOfTwo();
  const result = excess.fma(quarter, quarter.sub(0.25)).mul(4);
  return x
    .abs()
    .lt(2 ** -60)
    .select(x, result);
}

export function tanh<V extends Real<V>>(x: V): V {
  // By way of e^(−2|x|) − 1, which neither overflows for large x nor cancels for small.
  const { n, excess } = reduceExp(x.abs().atMost(20).mul(-2));
  const scale = n.powerOfTwo();
  const below = excess.fma(scale, scale.sub(1));
  return below.quickDiv(below.add(2)).copySign(x);
}

/** 1 − erf(z) for z ≥ 0, with a small relative error far into the tail. `gaussian` is e^(−z²), if known. */
export function erfcOfPositive<V extends Real<V>>(z: V, gaussian: V = z.mul(z).neg().exp()): V {
  const t = z.constant(3).quickDiv(z.add(3));
  return polynomial(t.fma(2, -1), CONSTANTS[z.precision].erfc).mul(t).mul(gaussian);
}

/** The larger of two numbers, or NaN if either is. */
export function maximum<V extends Real<V>>(a: V, b: V): V {
  return b.eq(b).select(a.atLeast(b), b);
}

/** The smaller of two numbers, or NaN if either is. */
export function minimum<V extends Real<V>>(a: V, b: V): V {
  return b.eq(b).select(a.atMost(b), b);
}

export function floor<V extends Real<V>>(x: V): V {
  const nearest = x.round();
  return x.lt(nearest).select(nearest.sub(1), nearest);
}

export function trunc<V extends Real<V>>(x: V): V {
  return floor(x.abs()).copySign(x);
}

export function erf<V extends Real<V>>(x: V): V {
  // Near zero 1 − erfc cancels, and the Taylor series converges fast.
  const terms = range(x.precision === "f32" ? 6 : 13).reverse();
  const taylor = terms.map((n) => ((-1) ** n * 2) / (Math.sqrt(Math.PI) * factorial(n) * (2 * n + 1)));
  const negative = erfcOfPositive(x.abs()).sub(1);
  return x
    .abs()
    .lt(0.5)
    .select(polynomial(x.mul(x), taylor).mul(x), x.lt(0).select(negative, negative.neg()));
}
