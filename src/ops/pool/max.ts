import { checkBoolean, checkOptions } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { product } from "../../core/integers.js";
import { layoutOf, sameShape, showShape } from "../../core/shapes.js";
import { checkReal, checkTyped, type OutOption } from "../../engines/checks.js";
import { planReduce } from "../../engines/reduce/index.js";
import { planWindows } from "../../engines/window/index.js";
import { backwardResult, forwardResult } from "../../engines/window/results.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { GLOBAL_MAX_POOL, MAX_POOL, MAX_POOL_BACKWARD, MAX_POOL_INDICES, MAX_POOL_WITH_INDICES } from "./formulas.js";
import { ADAPTIVE, type AdaptiveOptions, asFold, type Geometry, SLIDING, type SlidingOptions } from "./geometry.js";
import { checkInWindows } from "./indices.js";

export interface MaxPoolResults {
  output: Tensor;
  /** In i32: where each maximum lies within its channel, counted in row-major order. */
  indices: Tensor;
}

interface WithoutIndices extends OutOption {
  readonly returnIndices?: false;
}

interface WithIndices {
  readonly returnIndices: true;
  /** Tensors or views to write into. */
  readonly out?: Partial<MaxPoolResults>;
}

interface IndicesOption extends OutOption {
  /** From the forward pass. Left out, they are found again in `x`. */
  readonly indices?: Tensor;
}

export interface MaxPoolOptions extends SlidingOptions, WithoutIndices {}
export interface MaxPoolIndicesOptions extends SlidingOptions, WithIndices {}
export interface MaxPoolBackwardOptions extends SlidingOptions, IndicesOption {}
export interface AdaptiveMaxPoolOptions extends AdaptiveOptions, WithoutIndices {}
export interface AdaptiveMaxPoolIndicesOptions extends AdaptiveOptions, WithIndices {}
export interface AdaptiveMaxPoolBackwardOptions extends AdaptiveOptions, IndicesOption {}

/** Kernels hold an index as the bits of a float, and larger ones would include NaN's. */
const MAX_INDEXED = 2 ** 30;

function checkIndexable({ shape }: View): void {
  if (product(shape.slice(2)) > MAX_INDEXED)
    fail("UNSUPPORTED", `indices reach up to 2^30 cells in each channel, but x is ${showShape(shape)}`);
}

const checkIndices = (name: string, value: unknown): View | undefined =>
  value === undefined ? undefined : checkTyped(name, value, ["i32"]);

function forward<Options>(name: string, geometry: Geometry<Options>) {
  const windowsOf = (x: View, options: Options & { returnIndices?: boolean; out?: unknown }) => {
    checkOptions("the options", options, [...geometry.keys, "returnIndices", "out"]);
    checkBoolean("returnIndices", options.returnIndices ?? false);
    return geometry.windows("x", checkReal("x", x).shape, options);
  };
  const plain = operator(name, ["x"], (planner, x: View, options: Options & Planned<WithoutIndices>) => {
    const windows = windowsOf(x, options);
    const tensors = { inputs: [x], outputs: [forwardResult(planner, x, windows, options.out)] };
    const fold = asFold(windows, x, tensors.outputs[0]);
    if (fold) planReduce(planner, GLOBAL_MAX_POOL, fold);
    else planWindows(planner, MAX_POOL, "forward", windows, tensors);
    return tensors.outputs[0];
  });
  const indexed = operator(name, ["x"], (planner, x: View, options: Options & Planned<WithIndices>) => {
    const windows = windowsOf(x, options);
    const out = checkOptions("out", options.out ?? {}, ["output", "indices"]) as Planned<Partial<MaxPoolResults>>;
    checkIndexable(x);
    const output = forwardResult(planner, x, windows, out.output, "out.output");
    const spec = { shape: output.shape, dtype: "i32", layout: layoutOf(x) } as const;
    const indices = planner.result(spec, checkIndices("out.indices", out.indices), { name: "out.indices" });
    planWindows(planner, MAX_POOL_WITH_INDICES, "forward", windows, { inputs: [x], outputs: [output, indices] });
    return { output, indices };
  });
  return (x: Tensor, options?: WithIndices | WithoutIndices): Tensor | MaxPoolResults =>
    (options?.returnIndices ? indexed : plain)(x, options);
}

const backward = <Options>(name: string, geometry: Geometry<Options>) =>
  operator(
    name,
    ["x", "gradOutput"],
    (planner, x: View, gradOutput: View, options: Options & Planned<IndicesOption>) => {
      const { out } = checkOptions("the options", options, [...geometry.keys, "indices", "out"]);
      const windows = geometry.windows("x", checkReal("x", x).shape, options);
      const result = backwardResult(planner, x.shape, windows, { gradOutput, like: x, out });
      const { shape } = gradOutput;
      const given = checkIndices("indices", options.indices);
      checkIndexable(x);
      if (given && !sameShape(given.shape, shape))
        fail("INVALID_SHAPE", `indices must be ${showShape(shape)}, like gradOutput, got ${showShape(given.shape)}`);
      const indices = given ?? planner.scratch({ shape, dtype: "i32", layout: layoutOf(x) });
      if (given) checkInWindows(planner, given, windows);
      else planWindows(planner, MAX_POOL_INDICES, "forward", windows, { inputs: [x], outputs: [indices] });
      planWindows(planner, MAX_POOL_BACKWARD, "backward", windows, {
        inputs: [gradOutput, indices],
        outputs: [result],
      });
      return result;
    },
  );

const runMaxPool = forward("maxPool", SLIDING);
const runMaxPoolBackward = backward("maxPoolBackward", SLIDING);
const runAdaptive = forward("adaptiveMaxPool", ADAPTIVE);
const runAdaptiveBackward = backward("adaptiveMaxPoolBackward", ADAPTIVE);

/**
 * The largest value in each window of `[N, C, ...spatial]`, or NaN if the window holds one. Padding never wins.
 *
 * @example
 * const pooled = maxPool(x, { size: 3, stride: 2, padding: 1 });
 * const { output, indices } = maxPool(x, { size: 2, returnIndices: true });
 */
export function maxPool(x: Tensor, options: MaxPoolOptions): Tensor;
export function maxPool(x: Tensor, options: MaxPoolIndicesOptions): MaxPoolResults;
export function maxPool(x: Tensor, options: WithIndices | WithoutIndices): Tensor | MaxPoolResults {
  return runMaxPool(x, options);
}

/**
 * The gradient of `x` in `maxPool` with the same options. Of equal values in a window, the first gets it.
 *
 * @example
 * const gradInput = maxPoolBackward(x, gradOutput, { size: 2, indices });
 */
export function maxPoolBackward(x: Tensor, gradOutput: Tensor, options: MaxPoolBackwardOptions): Tensor {
  return runMaxPoolBackward(x, gradOutput, options);
}

/**
 * `maxPool` over windows that divide each spatial axis into `outputSize` cells.
 *
 * @example
 * const strongest = adaptiveMaxPool(x, { outputSize: 1 });
 */
export function adaptiveMaxPool(x: Tensor, options: AdaptiveMaxPoolOptions): Tensor;
export function adaptiveMaxPool(x: Tensor, options: AdaptiveMaxPoolIndicesOptions): MaxPoolResults;
export function adaptiveMaxPool(x: Tensor, options: WithIndices | WithoutIndices): Tensor | MaxPoolResults {
  return runAdaptive(x, options);
}

/**
 * The gradient of `x` in `adaptiveMaxPool` with the same options.
 *
 * @example
 * const gradInput = adaptiveMaxPoolBackward(x, gradOutput, { outputSize: 1 });
 */
export function adaptiveMaxPoolBackward(
  x: Tensor,
  gradOutput: Tensor,
  options: AdaptiveMaxPoolBackwardOptions,
): Tensor {
  return runAdaptiveBackward(x, gradOutput, options);
}
