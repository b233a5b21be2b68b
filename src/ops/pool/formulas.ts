import type { Integer } from "../../core/arithmetic.js";
import { maximum } from "../../core/functions.js";
import { combining, MEAN, type ReduceFormula } from "../../engines/reduce/index.js";
import {
  type Axis,
  type Conversions,
  cellsWithin,
  type Lanes,
  type Pixel,
  spanOf,
  unlessEmpty,
  type WindowFormula,
  weightedSum,
} from "../../engines/window/index.js";

/** Carries a state through a whole window, in row-major order. */
function scan<I, V>(
  pixel: Pixel<I, V>,
  initial: readonly Lanes<V>[],
  next: (cells: readonly I[], state: readonly Lanes<V>[]) => readonly Lanes<V>[],
  cells: readonly I[] = [],
): readonly Lanes<V>[] {
  if (cells.length === pixel.footprints.length) return next(cells, initial);
  return pixel.over(cells.length, initial, (cell, state) => scan(pixel, state, next, [...cells, cell]));
}

/** The place of a cell of the forward operator's input within its channel. */
function placeOf<I extends Integer<I>, V>(pixel: Pixel<I, V>, cells: readonly I[]): I {
  return cells.reduce((index, cell, axis) => index.mul(pixel.axes[axis].forward.size).add(cell));
}

export const MAX_POOL: WindowFormula = {
  name: "maxPool",
  gather: (pixel) =>
    scan(pixel, [pixel.splat(-Infinity)], (cells, [best]) => [
      pixel.read(0, cells).map((value, lane) => maximum(best[lane], value)),
    ]),
};

/** Gives the maximum and its index. The first of equal maxima wins, and so does the last NaN. No cell gives −1. */
export const MAX_POOL_WITH_INDICES: WindowFormula = {
  name: "maxPoolWithIndices",
  gather(pixel) {
    const starts = pixel.footprints.map(({ from }) => from);
    const first = pixel.asIndex(unlessEmpty(pixel.footprints, placeOf(pixel, starts)));
    return scan(pixel, [pixel.splat(-Infinity), pixel.splat(first)], (cells, [best, places]) => {
      const values = pixel.read(0, cells);
      const index = pixel.asIndex(placeOf(pixel, cells));
      return [
        values.map((value, lane) => maximum(best[lane], value)),
        values.map((value, lane) => value.eq(value).select(best[lane].lt(value).select(index, places[lane]), index)),
      ];
    });
  },
};

export const MAX_POOL_INDICES: WindowFormula = {
  name: "maxPoolIndices",
  gather: (pixel) => MAX_POOL_WITH_INDICES.gather(pixel).slice(1),
};

/** The inputs are the gradient and the indices. */
export const MAX_POOL_BACKWARD: WindowFormula = {
  name: "maxPoolBackward",
  isBackward: true,
  gather(pixel) {
    const positions = pixel.footprints.map(({ position }) => position);
    const own = pixel.asIndex(placeOf(pixel, positions));
    const zeros = pixel.splat(0);
    const term = (cells: Readonly<typeof positions>) => {
      const gradients = pixel.read(0, cells);
      return pixel.read(1, cells).map((index, lane) => index.eq(own).select(gradients[lane], zeros[lane]));
    };
    return [weightedSum(pixel, { term })];
  },
};

/** The cells of a forward window along one axis. Those in the margins count too. */
function countOf<I extends Integer<I>, V>(
  { forward, margins: [before, after] }: Axis<I, V>,
  position: I,
  { real }: Conversions<I, V>,
): V {
  const { begin, end, size } = forward;
  const padded = { ...forward, begin: begin.add(before), end: end.add(before), size: size.add(before).add(after) };
  const { from, to } = spanOf(padded, position);
  return real(cellsWithin(forward, to.sub(from)));
}

export const AVG_POOL: WindowFormula = {
  name: "avgPool",
  isMean: true,
  footprint: (axis, position, convert) => ({ count: countOf(axis, position, convert) }),
  gather(pixel) {
    const cells = pixel.footprints.flatMap(({ count }) => count ?? []).reduce((a, b) => a.mul(b));
    return [weightedSum(pixel).map((total) => total.div(cells))];
  },
};

export const AVG_POOL_BACKWARD: WindowFormula = {
  name: "avgPoolBackward",
  isBackward: true,
  footprint: (axis, own, convert) => ({
    weightOf(position) {
      const { step, begin, dilation, undilate } = axis.forward;
      const share = axis.ratio.constant(1).quickDiv(countOf(axis, position, convert));
      if (!dilation) return share;
      const distance = own.sub(position.mul(step).add(begin)).max(0);
      const pastCell = distance.sub(undilate(distance).mul(dilation));
      return convert.real(pastCell).eq(0).select(share, share.constant(0));
    },
  }),
  gather: (pixel) => [weightedSum(pixel, { skipsZeros: pixel.axes[0].forward.dilation !== undefined })],
};

/** The scalar is the number of cells. */
export const GLOBAL_AVG_POOL: ReduceFormula = { ...MEAN, name: "globalAvgPool" };

export const GLOBAL_MAX_POOL = combining("globalMaxPool", -Infinity, maximum);
