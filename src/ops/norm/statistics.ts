// What a norm keeps of the elements that it normalises together: x̂ = (x × prescale + shift) × scale.
import type { Real } from "../../core/arithmetic.js";
import { reciprocalOf, stepFor } from "../../engines/rescaling.js";

/**
 * `prescale` is a power of two. It is one unless x − mean or the reciprocal of the deviation would not fit a float.
 * `shift` is −mean × prescale.
 */
export type Statistics<V> = readonly [prescale: V, shift: V, scale: V];

export const STATISTICS = 3;

export function standardise<V extends Real<V>>(x: V, [prescale, shift, scale]: Statistics<V>): V {
  return x.fma(prescale, shift).mul(scale);
}

/** The scale is `gain` / √`size`. */
export function statisticsOf<V extends Real<V>>([prescale, shift, gain, size]: readonly V[]): Statistics<V> {
  return [prescale, shift, gain.quickDiv(size.sqrt())];
}

/** What `statisticsOf` takes, from the mean and the variance of x × step², where `step` is a power of two. */
export function fromScaled<V extends Real<V>>(mean: V, variance: V, step: V, rootEps: V): V[] {
  const back = reciprocalOf(step);
  // With a variance of zero only eps is left. The step for x could make it underflow, so eps gets its own step.
  const isFlat = variance.eq(0);
  const epsStep = stepFor(rootEps.mul(rootEps));
  const floor = rootEps.mul(isFlat.select(epsStep, step.mul(step)));
  return [
    isFlat.select(step.constant(1), step),
    mean.mul(isFlat.select(back.mul(back), back)).neg(),
    isFlat.select(epsStep, step),
    floor.fma(floor, variance),
  ];
}
