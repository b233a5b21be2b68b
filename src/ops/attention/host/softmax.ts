// The softmax on the CPU.

import { type HostInt, type HostPointer, type HostVector, loop, VectorVariable } from "../../../compiler/host/index.js";
import { LOWEST } from "../../../core/floats.js";
import { log } from "../../../core/logarithms.js";
import { type AttentionSpec, isAdditive } from "../problem.js";
import type { Panels } from "./panels.js";

/** A minimax fit of 2ˣ on ±½ that is exact at zero. Its relative error is under 2e-7. */
const EXP2 = [0.00132647272, 0.00967151281, 0.0555073374, 0.240222421, 0.693146978, 1];
/** Adding this rounds to an integer, and leaves it in the low bits as a biased exponent. */
const ROUNDER = 2 ** 23 + 127;

/**
 * 2ˣ for x ≤ 0. It keeps a NaN, and gives exactly zero from −126.5 down. Its chain of dependent steps is longer than
 * the processor looks ahead, so several vectors are interleaved.
 */
function exp2(xs: readonly HostVector[]): HostVector[] {
  if (xs[0].precision === "f64") return xs.map((x) => x.mul(Math.LN2).exp());
  // A constant that is loaded once for all of them keeps the load ports from setting the pace.
  const withConstant = (value: number, step: (constant: HostVector, i: number) => HostVector): HostVector[] => {
    const constant = new VectorVariable(value);
    return xs.map((_, i) => step(constant, i));
  };
  const bounded = withConstant(-127, (lowest, i) => xs[i].atLeast(lowest));
  const rounded = withConstant(ROUNDER, (rounder, i) => bounded[i].add(rounder));
  const fractions = withConstant(ROUNDER, (rounder, i) => bounded[i].sub(rounded[i].sub(rounder)));
  const powers = EXP2.slice(1).reduce(
    (sums, value) => withConstant(value, (coefficient, i) => fractions[i].fma(sums[i], coefficient)),
    xs.map((x) => x.constant(EXP2[0])),
  );
  return powers.map((power, i) => power.mul(rounded[i].shift("shl", 23)));
}

/**
 * Scores are kept multiplied by log₂e, so that `exp2` takes their differences as they are. Under an additive mask they
 * are not: masks often hold the lowest finite number, which the factor would take to −∞. Nor are they under a cap.
 */
export const scoreUnit = (spec: AttentionSpec): number => (isAdditive(spec) || spec.isCapped ? 1 : Math.LOG2E);

/** e^(S − m), from differences that are not positive and were multiplied by `unit`. */
const weightsOf = (unit: number, differences: readonly HostVector[]): HostVector[] =>
  exp2(differences.map((difference) => difference.mul(Math.LOG2E / unit)));

export const weightOf = (unit: number, difference: HostVector): HostVector => weightsOf(unit, [difference])[0];

export const logSumExpOf = (rowMax: HostVector, rowSum: HostVector): HostVector => rowMax.add(log<HostVector>(rowSum));

/** The lines of a panel's statistics. */
export const ROW_MAX = 0;
export const ROW_SUM = 1;
export const CORRECTION = 2;

export function resetStatistics(panels: Panels, statistics: HostPointer): void {
  panels.fill(statistics, ROW_SUM + 1, 0);
  panels.fill(statistics, ROW_MAX + 1, LOWEST[panels.precision]);
}

/**
 * The online softmax of a panel with `count` keys. It replaces S by P = e^(S − m), updates m and l, and leaves the
 * correction e^(m_old − m) of what was summed before.
 */
export function softmaxStep(
  unit: number,
  panels: Panels,
  scores: HostPointer,
  count: HostInt,
  statistics: HostPointer,
) {
  const [storedMaxes, storedSums, corrections] = [ROW_MAX, ROW_SUM, CORRECTION].map((line) =>
    panels.vectorsAt(statistics, line),
  );
  // Two lines at a time keep the processor busy. A line of −∞ pads an odd count.
  panels.fill(scores.at(count.mul(panels.width)), 1, -Infinity);
  const forEachPair = (body: (places: HostPointer[]) => void): void =>
    void loop({ to: count.mul(panels.width), step: 2 * panels.width }, (offset) => {
      const start = scores.at(offset);
      body([0, 1].flatMap((line) => panels.vectorsAt(start, line)));
    });
  const { length } = storedMaxes;

  const rowMaxes = storedMaxes.map((place) => new VectorVariable(place.load()));
  forEachPair((places) => {
    for (const [i, rowMax] of rowMaxes.entries()) {
      const [upper, lower] = [i, i + length].map((at) => places[at].load());
      rowMax.set(upper.atLeast(lower).atLeast(rowMax));
    }
  });
  for (const [i, rowMax] of rowMaxes.entries()) {
    corrections[i].store(weightOf(unit, storedMaxes[i].load().sub(rowMax)));
    storedMaxes[i].store(rowMax);
  }
  // Each block is summed from zero. Added one by one, the many small weights would be lost beside a dominant key's.
  const rowSums = rowMaxes.map(() => new VectorVariable(0));
  forEachPair((places) => {
    const differences = places.map((place, i) => place.load().sub(storedMaxes[i % length].load()));
    const weights = weightsOf(unit, differences);
    for (const [i, weight] of weights.entries()) places[i].store(weight);
    for (const [i, rowSum] of rowSums.entries()) rowSum.set(rowSum.add(weights[i].add(weights[i + length])));
  });
  for (const [i, rowSum] of rowSums.entries())
    storedSums[i].store(storedSums[i].load().fma(corrections[i].load(), rowSum));
}
