// What a window formula can ask for.
import type { Integer, Real } from "../../core/arithmetic.js";
import { isHuge, meanTimes, RANGES } from "../rescaling.js";
import { type KernelRule, type Span, spanOf } from "./rule.js";

export interface Axis<I, V> {
  /** The windows of this launch. */
  readonly window: KernelRule<I>;
  /** The forward operator's windows. They differ from `window` in a backward pass. */
  readonly forward: KernelRule<I>;
  /** For formulas to use: the padding that an average counts before and after the cells, and where a resize samples. */
  readonly margins: readonly I[];
  readonly offset: I;
  readonly ratio: V;
}

/** Conversions between a back end's integers and its floats. */
export interface Conversions<I, V> {
  real(value: I): V;
  /** The value must be the same in every lane, and not negative. */
  floor(value: V): I;
  /** Rounded to f32. */
  single(value: V): V;
  /** An index in the form that i32 tensors are loaded in. Only `select` and `eq` may be applied to it. */
  asIndex(index: I): V;
}

/** A value for each of the channels, or vectors of channels, that are worked on together. */
export type Lanes<V> = readonly V[];

/** The input cells that one output position reads along one axis. They are worked out once for all channels. */
export interface Footprint<I, V> extends Span<I> {
  readonly position: I;
  /** Cells with their weights, in place of the span. */
  readonly taps?: readonly { readonly cell: I; readonly weight?: V }[];
  /** The weight of a cell of the span. */
  readonly weightOf?: (cell: I) => V;
  /** The divisor of a mean. */
  readonly count?: V;
}

/** Some channels of one pixel of the outputs. */
export interface Pixel<I, V> extends Conversions<I, V> {
  readonly axes: readonly Axis<I, V>[];
  readonly footprints: readonly Footprint<I, V>[];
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
  /** Set for a gradient, which runs on the inverse of the forward windows. */
  readonly isBackward?: boolean;
  /** Set if the one output is a weighted mean of the one input. The engine then redoes sums that overflow. */
  readonly isMean?: boolean;
  /** Adds taps, weights or a count to the span of cells. */
  footprint?<I extends Integer<I>, V extends Real<V>>(
    axis: Axis<I, V>,
    position: I,
    convert: Conversions<I, V>,
  ): Partial<Footprint<I, V>>;
  /** The outputs' values. */
  gather<I extends Integer<I>, V extends Real<V>>(pixel: Pixel<I, V>): readonly Lanes<V>[];
}

export function footprintOf<I extends Integer<I>, V extends Real<V>>(
  formula: WindowFormula,
  axis: Axis<I, V>,
  position: I,
  convert: Conversions<I, V>,
): Footprint<I, V> {
  return { position, ...spanOf(axis.window, position), ...formula.footprint?.(axis, position, convert) };
}

/** Replaces each huge mean by one that is computed again from scaled-down inputs. */
export function rescaleHugeMeans<I extends Integer<I>, V extends Real<V>>(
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
    if (cells.length === pixel.footprints.length) return term(cells);
    const { taps, weightOf } = pixel.footprints[cells.length];
    const add = (totals: Lanes<V> | undefined, cell: I, weight?: V): Lanes<V> =>
      sum([...cells, cell]).map((value, lane) => {
        if (!totals) return value.mul(weight ?? 1);
        if (!weight) return totals[lane].add(value);
        const more = value.fma(weight, totals[lane]);
        return skipsZeros ? weight.eq(0).select(totals[lane], more) : more;
      });
    if (!taps)
      return pixel.over(cells.length, [pixel.splat(0)], (cell, [totals]) => [add(totals, cell, weightOf?.(cell))])[0];
    const [first, ...rest] = taps;
    return rest.reduce(
      (totals, { cell, weight }) => add(totals, cell, weight),
      add(undefined, first.cell, first.weight),
    );
  };
  return sum([]);
}
