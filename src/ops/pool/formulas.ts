import type { Integer } from "../../core/arithmetic.js";
import { maximum } from "../../core/functions.js";
import { combining, MEAN, type ReduceFormula } from "../../engines/reduce/index.js";
import {
  type Axis,
  type Conversions,
  type Lanes,
  type Pixel,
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
function indexOf<I extends Integer<I>, V>(pixel: Pixel<I, V>, cells: readonly I[]): V {
  return pixel.asIndex(cells.reduce((index, cell, axis) => index.mul(pixel.axes[axis].forward.size).add(cell)));
}

export const MAX_POOL: WindowFormula = {
  name: "maxPool",
  gather: (pixel) =>
    scan(pixel, [pixel.splat(-Infinity)], (cells, [best]) => [
      pixel.read(0, cells).map((value, lane) => maximum(best[lane], value)),
    ]),
};

/** Gives the maximum and its index. The first of equal maxima wins, and so does the last NaN. */
export const MAX_POOL_WITH_INDICES: WindowFormula = {
  name: "maxPoolWithIndices",
  gather(pixel) {
    const starts = pixel.footprints.map(({ from }) => from);
    const first = indexOf(pixel, starts);
    return scan(pixel, [pixel.splat(-Infinity), pixel.splat(first)], (cells, [best, places]) => {
      const values = pixel.read(0, cells);
      const index = indexOf(pixel, cells);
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
    const own = indexOf(pixel, positions);
    const zeros = pixel.splat(0);
    const term = (cells: Readonly<typeof positions>) => {
      const gradients = pixel.read(0, cells);
      return pixel.read(1, cells).map((index, lane) => index.eq(own).select(gradients[lane], zeros[lane]));
    };
    return [weightedSum(pixel, { term })];
  },
};

/** The cells of a forward window along one axis. Up to `margin` past each edge count too. */
function countOf<I extends Integer<I>, V>(
  { forward, margin }: Axis<I, V>,
  position: I,
  { real }: Conversions<I, V>,
): V {
  const origin = position.mul(forward.step);
  const start = origin.add(forward.begin);
  const to = forward.divide(origin.add(forward.end));
  const padding = start.min(0).mul(-1).min(margin);
  const end = to.min(forward.size.add(margin));
  return real(end.sub(forward.divide(start.max(0))).add(padding));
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
  footprint: (axis, _, convert) => ({
    weightOf: (cell) => axis.ratio.constant(1).quickDiv(countOf(axis, cell, convert)),
  }),
  gather: (pixel) => [weightedSum(pixel)],
};

/** The scalar is the number of cells. */
export const GLOBAL_AVG_POOL: ReduceFormula = { ...MEAN, name: "globalAvgPool" };

export const GLOBAL_MAX_POOL = combining("globalMaxPool", -Infinity, maximum);
