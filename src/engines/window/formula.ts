// What a window formula can ask for.
import type { Integer, Real } from "../../core/arithmetic.js";
import { isHuge, meanTimes, RANGES } from "../rescaling.js";
import type { LiveRule, Span } from "./rule.js";

export interface Axis<I, V> {
  /** The windows of this launch. */
  readonly window: LiveRule<I>;
  /** Those of the forward operator, which differ in a backward pass. */
  readonly forward: LiveRule<I>;
  /** Two numbers for the formula to use. */
  readonly margin: I;
  readonly ratio: V;
}

/** The ways between a back end's integers and its floats. */
export interface Conversions<I, V> {
  real(value: I): V;
  /** Of a value that is the same in every lane, and not negative. */
  floor(value: V): I;
  /** Rounded to f32. */
  single(value: V): V;
  /** An index as the i32 tensors hold it, for `select` and `eq` only. */
  tag(index: I): V;
}

/** A value for each of the channels, or vectors of channels, that are worked on together. */
export type Lanes<V> = readonly V[];

/** What one position of the outputs needs of one axis. It is worked out once for all channels. */
export interface Cover<I, V> extends Span<I> {
  readonly position: I;
  /** Cells with their weights, in place of the span. */
  readonly taps?: readonly { readonly cell: I; readonly weight?: V }[];
  /** The weight of a cell of the span. */
  readonly weigh?: (cell: I) => V;
  /** What to divide by. */
  readonly count?: V;
}

/** Some channels of one pixel of the outputs. */
export interface Pixel<I, V> extends Conversions<I, V> {
  readonly axes: readonly Axis<I, V>[];
  readonly covers: readonly Cover<I, V>[];
  splat(value: V | number): Lanes<V>;
  read(input: number, cells: readonly I[]): Lanes<V>;
  /** Carries a state through the span of one axis, in order. */
  over(
    axis: number,
    initial: readonly Lanes<V>[],
    next: (cell: I, state: readonly Lanes<V>[]) => readonly Lanes<V>[],
  ): readonly Lanes<V>[];
}

export interface WindowFormula {
  /** Names the kernel, and identifies the formula in caches. */
  readonly name: string;
  /** Set if the one output is a weighted mean of the one input. The engine then mends sums that overflow on their way. */
  readonly isMean?: boolean;
  /** Adds to the span, if the formula needs more. */
  cover?<I extends Integer<I>, V extends Real<V>>(
    axis: Axis<I, V>,
    position: I,
    convert: Conversions<I, V>,
  ): Partial<Cover<I, V>>;
  /** The outputs' values. */
  gather<I extends Integer<I>, V extends Real<V>>(pixel: Pixel<I, V>): readonly Lanes<V>[];
}

/** The `means` of a formula at `pixel`, where those that are huge have been found again from smaller values. */
export function mendMeans<I extends Integer<I>, V extends Real<V>>(
  formula: WindowFormula,
  pixel: Pixel<I, V>,
  means: Lanes<V>,
): V[] {
  const { step } = RANGES[means[0].precision];
  const [smaller] = formula.gather<I, V>({
    ...pixel,
    read: (input, cells) => pixel.read(input, cells).map((value) => value.mul(1 / step)),
  });
  return means.map((mean, lane) => isHuge(mean.abs()).select(meanTimes(smaller[lane], step), mean));
}

/**
 * The sum over the window of `term` times the weights. There is a total for each axis, which keeps the sums short.
 * With `skipsZeros`, a cell of weight zero has no effect even if it is not finite.
 */
export function weightedSum<I, V extends Real<V>>(
  pixel: Pixel<I, V>,
  { term = (cells: readonly I[]): Lanes<V> => pixel.read(0, cells), skipsZeros = false } = {},
): Lanes<V> {
  const sum = (cells: readonly I[]): Lanes<V> => {
    if (cells.length === pixel.covers.length) return term(cells);
    const { taps, weigh } = pixel.covers[cells.length];
    const add = (totals: Lanes<V> | undefined, cell: I, weight?: V): Lanes<V> =>
      sum([...cells, cell]).map((value, lane) => {
        if (!totals) return value.mul(weight ?? 1);
        if (!weight) return totals[lane].add(value);
        const more = value.fma(weight, totals[lane]);
        return skipsZeros ? weight.eq(0).select(totals[lane], more) : more;
      });
    if (!taps)
      return pixel.over(cells.length, [pixel.splat(0)], (cell, [totals]) => [add(totals, cell, weigh?.(cell))])[0];
    const [first, ...rest] = taps;
    return rest.reduce(
      (totals, { cell, weight }) => add(totals, cell, weight),
      add(undefined, first.cell, first.weight),
    );
  };
  return sum([]);
}
