import type { Integer, Real } from "../../core/arithmetic.js";
import { maximum } from "../../core/functions.js";
import { MEAN, type ReduceFormula } from "../../engines/reduce/index.js";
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
    const first = indexOf(
      pixel,
      pixel.footprints.map(({ from }) => from),
    );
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
  gather(pixel) {
    const own = indexOf(
      pixel,
      pixel.footprints.map(({ position }) => position),
    );
    const zeros = pixel.splat(0);
    return [
      weightedSum(pixel, {
        term(cells) {
          const gradients = pixel.read(0, cells);
          const indices = pixel.read(1, cells);
          return indices.map((index, lane) => index.eq(own).select(gradients[lane], zeros[lane]));
        },
      }),
    ];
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
  return real(
    to
      .min(forward.size.add(margin))
      .sub(forward.divide(start.max(0)))
      .add(padding),
  );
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
  footprint: (axis, _, convert) => ({
    weightOf: (cell) => axis.ratio.constant(1).quickDiv(countOf(axis, cell, convert)),
  }),
  gather: (pixel) => [weightedSum(pixel)],
};

/** The scalar is the number of cells. */
export const GLOBAL_AVG_POOL: ReduceFormula = { ...MEAN, name: "globalAvgPool" };

const largest = <V extends Real<V>>(states: readonly (readonly V[])[]): V[] => [states.map(([x]) => x).reduce(maximum)];

export const GLOBAL_MAX_POOL: ReduceFormula = {
  name: "globalMaxPool",
  identity: [-Infinity],
  start: largest,
  merge: (a, b) => largest([a, b]),
  finish: (state) => state,
};
