// The two ways to lay windows over `[N, C, ...spatial]`.
import { checkBoolean, checkPerAxis } from "../../core/check.js";
import { fail, show } from "../../core/errors.js";
import { gcd, product } from "../../core/integers.js";
import { type Shape, showShape } from "../../core/shapes.js";
import type { PerAxis } from "../../engines/checks.js";
import { planReduce, type ReduceFormula, type ReduceTensors } from "../../engines/reduce/index.js";
import { planWindows, type WindowFormula, type Windows } from "../../engines/window/index.js";
import { spatialSizes } from "../../engines/window/results.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import { checkPadding, type Padding } from "../conv/geometry.js";

export interface SlidingOptions {
  readonly size: PerAxis;
  /** Default: `size`. */
  readonly stride?: PerAxis;
  /** As for `conv`. Default 0. */
  readonly padding?: Padding;
  /** The distance between the cells of a window. Default 1. */
  readonly dilation?: PerAxis;
  /** Adds a last, partial window where cells would be left over. */
  readonly ceilMode?: boolean;
}

export interface AdaptiveOptions {
  /** How many windows divide each spatial axis. 1 pools globally. */
  readonly outputSize: PerAxis;
}

/** Checks the options named `keys`, and gives the windows over an input of `shape`, which errors call `name`. */
export interface Geometry<Options> {
  readonly keys: readonly (keyof Options & string)[];
  windows(name: string, shape: Shape, options: Options): Windows[];
}

/** A pooling, or its gradient, that reads one tensor and writes one. */
export interface Pooling {
  readonly result: View;
  readonly input: View;
  readonly windows: readonly Windows[];
}

export const SLIDING: Geometry<SlidingOptions> = {
  keys: ["size", "stride", "padding", "dilation", "ceilMode"],
  windows(name, shape, options) {
    const sizes = spatialSizes(name, shape);
    const windows = checkPerAxis("size", options.size, sizes.length, 1);
    const strides = checkPerAxis("stride", options.stride ?? windows, sizes.length, 1);
    const dilations = checkPerAxis("dilation", options.dilation ?? 1, sizes.length, 1);
    const ceilMode = checkBoolean("ceilMode", options.ceilMode ?? false);
    return sizes.map((size, axis) => {
      const step = strides[axis];
      const reach = (windows[axis] - 1) * dilations[axis] + 1;
      const along = { rank: sizes.length, input: size, stride: step, reach };
      const margins = checkPadding(options.padding ?? 0, axis, along);
      const [before, after] = margins;
      const steps = (size + before + after - reach) / step;
      // A partial window must not start in the padding behind.
      const hasPartial = ceilMode && Math.ceil(steps) * step < size + before;
      const positions = (hasPartial ? Math.ceil(steps) : Math.floor(steps)) + 1;
      if (positions < 1)
        fail(
          "INVALID_SHAPE",
          `a window of ${reach} does not fit along spatial axis ${axis} of ${showShape(shape)} with padding ${show(margins)}`,
        );
      const dilation = reach > windows[axis] ? dilations[axis] : undefined;
      return { step, begin: -before, end: reach - before, divisor: 1, size, dilation, positions, margins };
    });
  },
};

export const ADAPTIVE: Geometry<AdaptiveOptions> = {
  keys: ["outputSize"],
  windows(name, shape, { outputSize }) {
    const sizes = spatialSizes(name, shape);
    return checkPerAxis("outputSize", outputSize, sizes.length, 1).map((positions, axis) => {
      const size = sizes[axis];
      const [step, divisor] = [size, positions].map((value) => value / gcd(size, positions));
      return { step, begin: 0, end: step + divisor - 1, divisor, size, positions };
    });
  },
};

/** The window engine gives a whole window to one thread, which is too slow from this many cells on. */
const LARGE_WINDOW = 256;
/** A reduction keeps partial results for every window, so it takes only windows that overlap at most this much. */
const MAX_OVERLAP = 4;

/**
 * Global or large windows, if they are all alike and take no padding, as tensors for the reduce engine: each spatial
 * axis becomes the windows along it, and the cells of one. The scalar is the number of cells.
 */
function asReduction({ result, input: x, windows }: Pooling): ReduceTensors | undefined {
  const cells = product(windows.map(({ end }) => end));
  const areAlike = windows.every(
    ({ positions, step, begin, end, divisor, size, dilation }) =>
      divisor === 1 && !dilation && begin === 0 && (positions - 1) * step + end <= size,
  );
  if (!areAlike || (cells < LARGE_WINDOW && windows.some(({ positions }) => positions > 1))) return undefined;
  const shape = windows.flatMap(({ positions, end }) => [positions, end]);
  if (product(shape) > MAX_OVERLAP * product(x.shape.slice(2))) return undefined;
  const strides = windows.flatMap(({ step }, i) => [step * x.strides[i + 2], x.strides[i + 2]]);
  return {
    inputs: [x.restride([...x.shape.slice(0, 2), ...shape], [...x.strides.slice(0, 2), ...strides])],
    outputs: [windows.reduce((view, _, i) => view.unsqueeze(2 * i + 3), result)],
    scalars: [cells],
  };
}

/** Plans by the reduce engine where that suits the windows, and else by the window engine. */
export function planPooling(
  planner: Planner,
  pooling: Pooling,
  byWindow: WindowFormula,
  byReduction: ReduceFormula,
): void {
  const reduction = asReduction(pooling);
  if (reduction) planReduce(planner, byReduction, reduction);
  else planWindows(planner, byWindow, pooling.windows, [pooling.result], [pooling.input]);
}
