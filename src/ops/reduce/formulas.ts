// The reductions, as folds. Each reads its input once.
import type { Real } from "../../core/arithmetic.js";
import { maximum, minimum } from "../../core/functions.js";
import { log } from "../../core/logarithms.js";
import { MEAN, moments, NORM, type ReduceFormula, SUM, TOTAL } from "../../engines/reduce/index.js";
import type { Int } from "../../kernel.js";
import { truthOf } from "../numeric.js";
import { PRODUCT } from "./product.js";

type Combine = <V extends Real<V>>(a: V, b: V) => V;

/** A fold whose state is one number, which is also its result. */
function combining(name: string, identity: number, combine: Combine): ReduceFormula {
  return {
    name,
    identity: [identity],
    start: (elements) => [elements.map(([x]) => x).reduce((a, b) => combine(a, b))],
    merge: ([a], [b]) => [combine(a, b)],
    finish: (state) => state,
  };
}

/** What is taken off before the exponential: the largest element, unless that is infinite. */
const shiftOf = <V extends Real<V>>(peak: V): V => peak.abs().lt(Infinity).select(peak, peak.constant(0));

/** The state is the largest element, and the sum of the exponentials once that is taken off. */
const LOG_SUM_EXP: ReduceFormula = {
  name: "logSumExp",
  identity: [-Infinity, 0],
  start(elements) {
    const peak = elements.map(([x]) => x).reduce((a, b) => a.atLeast(b));
    const shift = shiftOf(peak);
    return [peak, elements.map(([x]) => x.sub(shift).exp()).reduce((a, b) => a.add(b))];
  },
  merge([peakA, sumA], [peakB, sumB]) {
    const peak = peakA.atLeast(peakB);
    const shift = shiftOf(peak);
    return [peak, sumA.fma(peakA.sub(shift).exp(), sumB.mul(peakB.sub(shift).exp()))];
  },
  finish: ([peak, sum]) => [log(sum).add(shiftOf(peak))],
};

/** NaN if the mean is infinite, which the squares alone do not always show. */
const spreadOf = <V extends Real<V>>(mean: V, squares: V, count: V): V => mean.fma(0, squares).div(count);

/** The scalar is what `mean`, `variance` and `std` divide by. */
export const FORMULAS = {
  sum: TOTAL,
  mean: MEAN,
  prod: PRODUCT,
  max: combining("max", -Infinity, maximum),
  min: combining("min", Infinity, minimum),
  any: combining("any", 0, (a, b) => truthOf(a).atLeast(truthOf(b))),
  all: combining("all", 1, (a, b) => truthOf(a).mul(truthOf(b))),
  norm: NORM,
  variance: {
    ...moments(false),
    name: "variance",
    finish: ([, mean, squares, unit], _, [count]) => [spreadOf(mean, squares, count).mul(unit).mul(unit)],
  },
  std: {
    ...moments(true),
    name: "std",
    finish: ([, mean, squares, unit], _, [count]) => [spreadOf(mean, squares, count).sqrt().mul(unit)],
  },
  logSumExp: LOG_SUM_EXP,
} satisfies Record<string, ReduceFormula>;

/** Integers need no rescaling, and have no NaN to pass on. */
export function integerFormula(name: keyof typeof FORMULAS): ReduceFormula {
  if (name === "sum") return SUM;
  if (name === "prod") return combining(name, 1, (a, b) => a.mul(b));
  if (name !== "max" && name !== "min") return FORMULAS[name];
  return combining(name, name === "max" ? -Infinity : Infinity, ((a: Int, b: Int) => a[name](b)) as unknown as Combine);
}
