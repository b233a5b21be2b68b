import type { Real } from "../../core/arithmetic.js";
import { meanTimes } from "../rescaling.js";
import type { ReduceFormula } from "./problem.js";

type Terms = <V extends Real<V>>(inputs: readonly V[]) => readonly V[];

/** A reduction whose state is the sums of `count` terms. By default the sums are the outputs. */
export function sumsFormula(
  name: string,
  count: number,
  terms: Terms,
  finish: ReduceFormula["finish"] = (sums) => sums,
): ReduceFormula {
  const merge: ReduceFormula["merge"] = (a, b) => a.map((sum, i) => sum.add(b[i]));
  return {
    name,
    identity: new Array<number>(count).fill(0),
    start: (elements) => elements.map((inputs) => terms(inputs)).reduce((a, b) => merge(a, b)),
    merge,
    finish,
  };
}

/** Like `sumsFormula`, for terms that are proportional to the first input. No sum overflows on its way. */
export function sumsInRange(
  name: string,
  count: number,
  terms: Terms,
  finish: ReduceFormula["finish"] = (state) => state.slice(0, count).map((sum) => sum.mul(state[count])),
): ReduceFormula {
  return {
    ...sumsFormula(name, count, terms, finish),
    rescaling: { degrees: new Array<number>(count).fill(1) },
  };
}

export type Combine = <V extends Real<V>>(a: V, b: V) => V;

/** A reduction whose state is one number, which is also its result. */
export function combining(name: string, identity: number, combine: Combine): ReduceFormula {
  return {
    name,
    identity: [identity],
    start: (elements) => [elements.map(([x]) => x).reduce((a, b) => combine(a, b))],
    merge: ([a], [b]) => [combine(a, b)],
    finish: (state) => state,
  };
}

/** A plain sum, which also takes integers. */
export const SUM: ReduceFormula = sumsFormula("sum", 1, (inputs) => inputs);

/** A sum of floats that is finite if the exact one fits. */
export const TOTAL: ReduceFormula = sumsInRange("total", 1, (inputs) => inputs);

/** The scalar is the count. */
export const MEAN: ReduceFormula = sumsInRange(
  "mean",
  1,
  (inputs) => inputs,
  ([sum, unit], _, [count]) => [meanTimes(sum.div(count), unit)],
);

/** The Euclidean norm. */
export const NORM: ReduceFormula = {
  ...sumsFormula(
    "norm",
    1,
    ([x]) => [x.mul(x)],
    ([squares, unit]) => [squares.sqrt().mul(unit)],
  ),
  rescaling: { degrees: [2], mindsUnderflow: true },
};

/** Welford's state: a count, a mean and the sum of squared deviations from it, which merge without cancelling. */
const WELFORD: Pick<ReduceFormula, "identity" | "start" | "merge"> = {
  identity: [0, 0, 0],
  start(elements) {
    const [first, ...others] = elements.map(([x]) => x);
    if (others.length === 0) return [first.constant(1), first, first.constant(0)];
    // Measuring from the first value makes the mean of equal values exact.
    const mean = others
      .map((x) => x.sub(first))
      .reduce((a, b) => a.add(b))
      .fma(1 / elements.length, first);
    const [head, ...tail] = [first, ...others].map((x) => x.sub(mean));
    return [first.constant(elements.length), mean, tail.reduce((sum, it) => it.fma(it, sum), head.mul(head))];
  },
  merge([countA, meanA, squaresA], [countB, meanB, squaresB]) {
    const count = countA.add(countB);
    const gap = meanB.sub(meanA);
    const shift = gap.mul(countA.eq(0).select(count.constant(1), countB.quickDiv(count)));
    return [count, meanA.add(shift), gap.mul(countA).fma(shift, squaresA.add(squaresB))];
  },
};

/** A formula on Welford's state. The caller adds its name and its `finish`. */
export function moments(mindsUnderflow: boolean): Omit<ReduceFormula, "name" | "finish"> {
  return { ...WELFORD, variant: mindsUnderflow, rescaling: { degrees: [0, 1, 2], mindsUnderflow } };
}
