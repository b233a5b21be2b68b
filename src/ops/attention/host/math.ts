// The softmax's arithmetic on the CPU.

import { type HostVector, VectorVariable } from "../../../compiler/host/index.js";
import { log } from "../../../core/logarithms.js";
import { type AttentionSpec, isAdditive } from "../problem.js";

/** A minimax fit of 2ˣ on ±½ that is exact at zero. Its relative error is under 2e-7. */
const EXP2 = [0.00132647272, 0.00967151281, 0.0555073374, 0.240222421, 0.693146978, 1];
/** Adding this rounds to an integer, and leaves it in the low bits as a biased exponent. */
const ROUNDER = 2 ** 23 + 127;

/**
 * 2ˣ for x ≤ 0. It keeps a NaN, and gives exactly zero from −126.5 down. Each step waits for the one before, for longer
 * than the processor looks ahead, so several vectors take their steps together.
 */
function decay(xs: readonly HostVector[]): HostVector[] {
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
 * Scores are kept multiplied by this, so that `decay` takes their differences as they are. Under an additive mask they
 * are not: masks often hold the lowest finite number, which the factor would take to −∞.
 */
export const scoreUnit = (spec: AttentionSpec): number => (isAdditive(spec) ? 1 : Math.LOG2E);

/** e to the power of differences of scores that are not positive, and were multiplied by `unit`. */
export const weightsOf = (unit: number, differences: readonly HostVector[]): HostVector[] =>
  decay(differences.map((difference) => difference.mul(Math.LOG2E / unit)));

export const weightOf = (unit: number, difference: HostVector): HostVector => weightsOf(unit, [difference])[0];

export const logSumExpOf = (peak: HostVector, total: HostVector): HostVector => peak.add(log<HostVector>(total));
