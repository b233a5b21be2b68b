// The formulas of `reduce`. Each reads its input once.

import type { Real } from "../../core/arithmetic.js";
import { maximum, minimum } from "../../core/functions.js";
import { log } from "../../core/logarithms.js";
import {
  type Combine,
  combining,
  MEAN,
  moments,
  NORM,
  type ReduceFormula,
  SUM,
  TOTAL,
} from "../../engines/reduce/index.js";
import type { Int } from "../../kernel.js";
import { truthOf } from "../numeric.js";
import { PRODUCT } from "./product.js";

/** What is subtracted before the exponential: the largest element, unless that is infinite. */
const shiftOf = <V extends Real<V>>(max: V): V => max.abs().lt(Infinity).select(max, max.constant(0));

/** As in online softmax, the state is the maximum and the sum of e^(x − maximum). */
const LOG_SUM_EXP: ReduceFormula = {
  name: "logSumExp",
  identity: [-Infinity, 0],
  start(elements) {
    const max = elements.map(([x]) => x).reduce((a, b) => a.atLeast(b));
    const shift = shiftOf(max);
    return [max, elements.map(([x]) => x.sub(shift).exp()).reduce((a, b) => a.add(b))];
  },
  merge([maxA, sumA], [maxB, sumB]) {
    const max = maxA.atLeast(maxB);
    const shift = shiftOf(max);
    return [max, sumA.fma(maxA.sub(shift).exp(), sumB.mul(maxB.sub(shift).exp()))];
  },
  finish: ([max, sum]) => [log(sum).add(shiftOf(max))],
};

/** The variance. The product with zero makes it NaN if the mean is infinite, which the squares do not always show. */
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
