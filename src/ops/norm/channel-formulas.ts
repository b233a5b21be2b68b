// The formulas of the norms over `[N, C, ...spatial]`. Reductions find the statistics, and maps apply them.
import type { Real } from "../../core/arithmetic.js";
import { memoize } from "../../core/collections.js";
import { type DType, precisionOf } from "../../core/dtypes.js";
import type { MapFormula } from "../../engines/map/index.js";
import { moments, type ReduceFormula, sumsFormula, sumsInRange } from "../../engines/reduce/index.js";
import { isOutOfRange, RANGES, reciprocalOf, stepDownFor } from "../../engines/rescaling.js";
import { type AffineSpec, affineGradients, applyAffine, gainOf, throughActivation } from "./affine.js";
import { fromScaled, type Statistics, standardise, statisticsOf } from "./statistics.js";

/** Welford's state. A variance that underflows needs care only if eps is tiny too. */
const momentsBeside = (eps: number, dtype: DType) => moments(eps < RANGES[precisionOf(dtype)].tiny);

function fromMoments<V extends Real<V>>(
  [, mean, squares, unit]: readonly V[],
  [share, rootEps]: readonly V[],
): Statistics<V> {
  return statisticsOf(fromScaled(mean, squares.mul(share), unit.exponent().mul(-0.5).powerOfTwo(), rootEps));
}

/** Gives the statistics, in `dtype`. The scalars are 1 / count and √eps. */
export const groupStatistics = (eps: number, dtype: DType): ReduceFormula => ({
  ...momentsBeside(eps, dtype),
  name: "groupStatistics",
  finish: (state, _, scalars) => fromMoments(state, scalars),
});

/**
 * Gives the statistics, then the mean and the variance, then the new running statistics if the old ones are passed as
 * extras. The scalars are 1 / count, √eps, the momentum and 1 / (count − 1).
 */
export const batchStatistics = (eps: number, dtype: DType): ReduceFormula => ({
  ...momentsBeside(eps, dtype),
  name: "batchStatistics",
  finish(state, running, scalars) {
    const [, mean, squares, unit] = state;
    const [share, , momentum, unbiasedShare] = scalars;
    // The momentum precedes the last factor of `unit`, since a running variance may fit where the batch's overflows.
    const observed = [mean, squares.mul(unbiasedShare).mul(unit)];
    const updated = running.map((before, i) => observed[i].fma(momentum.mul(unit), before.mul(momentum.neg().add(1))));
    return [...fromMoments(state, scalars), mean.mul(unit), squares.mul(share).mul(unit).mul(unit), ...updated];
  },
});

/** The statistics from a mean, a variance and eps. */
export const GIVEN_STATISTICS: MapFormula = {
  name: "givenStatistics",
  apply([mean, variance, eps]) {
    const prescale = stepDownFor(mean.abs());
    return statisticsOf([prescale, mean.mul(prescale).neg(), reciprocalOf(prescale), variance.add(eps)]);
  },
};

/** Counts the scales that an overflow or underflow of the variance lost. The inputs are the prescales and scales. */
export const COUNT_LOST: ReduceFormula = sumsFormula("countLostScales", 1, ([prescale, scale]) => {
  const inverse = scale.mul(prescale);
  return [isOutOfRange(inverse.mul(inverse)).select(scale.constant(1), scale.constant(0))];
});

/** The inputs are x, the statistics and `Affine.views`. */
export const normalise = memoize(
  (spec: AffineSpec): MapFormula => ({
    name: "normalise",
    variant: spec,
    apply: ([x, prescale, shift, scale, ...values]) =>
      applyAffine(spec, standardise(x, [prescale, shift, scale]), values),
  }),
);

/**
 * Gives the two sums of `affineGradients`, the power of two that they are scaled by, and both sums times the scalar.
 * These products may fit a float even if the sums do not.
 */
export const partialGradients = (spec: AffineSpec): ReduceFormula => ({
  ...affineGradients(spec),
  name: "partialGradients",
  finish: ([a, b, unit], _, [share]) => [a, b, unit, a.mul(share).mul(unit), b.mul(share).mul(unit)],
});

/** Adds up the first three results of `partialGradients` over the images. */
export const SUM_PAIRS: ReduceFormula = sumsInRange("sumPairs", 2, (pair) => pair);

/**
 * How much of the gradient of x̂ goes to moving the scale and the centre, from the last two results of
 * `partialGradients` and the weight if there is one.
 */
export const CORRECTIONS: ReduceFormula = sumsFormula("corrections", 2, (inputs) =>
  inputs.slice(0, 2).map((sum) => sum.mul(inputs.at(2) ?? 1)),
);

/**
 * The inputs are gradOutput, x, the statistics, the two corrections unless the statistics are fixed, and
 * `Affine.views`.
 * The corrections are negated and halved, so that taking them off cannot overflow.
 */
export const inputGradient = memoize(
  (spec: AffineSpec & { readonly isFixed: boolean }): MapFormula => ({
    name: "normaliseBackward",
    variant: spec,
    apply([gradOutput, x, prescale, shift, scale, ...rest]) {
      const xHat = standardise(x, [prescale, shift, scale]);
      const values = rest.slice(spec.isFixed ? 0 : 2);
      const gradient = throughActivation(spec, gradOutput, xHat, values).mul(gainOf(spec, values));
      if (spec.isFixed) return gradient.mul(scale).mul(prescale);
      return gradient.fma(0.5, xHat.fma(rest[0], rest[1])).mul(scale).mul(prescale.add(prescale));
    },
  }),
);
