// The arithmetic that the slow paths of all back ends share. The tiled kernels multiply hidden values by zero, and
// scale and sum in the order that is fastest, which can give ∞ or NaN where the true result is finite. Such a row is
// computed again, one visible key at a time.

import type { Real } from "../../core/arithmetic.js";
import type { Precision } from "../../core/dtypes.js";
import { LOWEST } from "../../core/floats.js";
import type { Span } from "./problem.js";

/** A row's softmax statistics: its highest score m, and l = Σ e^(score − m). */
export interface Statistics<V> {
  readonly rowMax: V;
  readonly rowSum: V;
}

/** A scale that shrinks goes before the product and one that grows after it, so that no finite score overflows. */
export function splitScale<V extends Real<V>>(scale: V): { before: V; after: V } {
  const shrinks = scale.abs().lt(1);
  return { before: shrinks.select(scale, scale.constant(1)), after: shrinks.select(scale.constant(1), scale) };
}

/**
 * Scores that overflow are computed again, multiplied twice by a power of two: the downscale. They still lie so far
 * apart that only the highest have any weight. Each attempt multiplies the downscale by this step, up to seven times.
 */
export const DOWNSCALE_STEP = { f32: 2 ** -16, f64: 2 ** -128 } as const;
export const leastDownscale = (precision: Precision): number => DOWNSCALE_STEP[precision] ** 7;

/** The statistics of scores that were multiplied by `downscale` twice. */
export interface DownscaledStatistics<V> extends Statistics<V> {
  readonly downscale: V;
}

/** What a slow path learns about a row before it sums the values. */
export interface FoundStatistics<V, I, Flag> extends DownscaledStatistics<V> {
  /** The keys that the statistics cover. */
  readonly keys: Span<I>;
  /** The row sum of the first attempt, which has no downscale. */
  readonly firstSum: V;
  readonly seesKeys: Flag;
}

/**
 * The row max without the downscale, or the nearest finite number if that overflows. It is NaN if the scores were
 * downscaled although the max fits, since their weights are then wrong.
 */
export function trueRowMax<V extends Real<V>>({ rowMax, downscale }: DownscaledStatistics<V>): V {
  const overflows = rowMax.div(downscale).div(downscale).abs().eq(Infinity);
  const nearest = rowMax.constant(LOWEST[rowMax.precision]).copySign(rowMax);
  return downscale.eq(1).select(rowMax, overflows.select(nearest, rowMax.constant(Number.NaN)));
}

/**
 * The statistics to store for a row, and one or NaN to multiply its output by.
 * A split of the keys whose scores overflow attends to all the row's keys, since the merge could not compare such
 * maxima. If the row's max then turns out to fit, it lies in another split. This split then keeps the sum of its first
 * attempt, which is zero if its scores were −∞, and otherwise NaN.
 */
export function statisticsToStore<V extends Real<V>>(found: FoundStatistics<V, unknown, unknown>, isSplit = false) {
  const { firstSum } = found;
  const nan = firstSum.constant(Number.NaN);
  const rowMax = firstSum.constant(0).lt(found.rowSum).select(trueRowMax(found), nan);
  const isSound = rowMax.eq(rowMax);
  return {
    rowMax: isSound.select(rowMax, rowMax.constant(LOWEST[rowMax.precision])),
    rowSum: isSound.select(found.rowSum, isSplit ? firstSum : nan),
    factor: isSound.select(rowMax.constant(1), nan),
  };
}

/** One step of the online softmax. `count` is how many keys have this score. */
export function addScore<V extends Real<V>>(old: Statistics<V>, score: V, count: V | 1 = 1): Statistics<V> {
  const rowMax = old.rowMax.atLeast(score);
  return { rowMax, rowSum: old.rowSum.fma(old.rowMax.sub(rowMax).exp(), score.sub(rowMax).exp().mul(count)) };
}

/** P = e^(S − m) / l. Normalising each weight first means that no weighted sum overflows on the way. */
export function softmaxWeight<V extends Real<V>>({ rowMax, rowSum }: Statistics<V>, score: V): V {
  return score.sub(rowMax).exp().div(rowSum);
}

/** `start` if every value is finite, and otherwise NaN. */
export function nanUnlessFinite<V extends Real<V>>(start: V, values: readonly V[]): V {
  return values.reduce((sum, value) => value.fma(0, sum), start);
}
