import { checkBoolean, checkOptions } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { product } from "../../core/integers.js";
import { layoutOf, showShape } from "../../core/shapes.js";
import { checkReal, checkSizes, checkTyped, type OutOption } from "../../engines/checks.js";
import { asI32, checkIndices } from "../../engines/indices.js";
import { planWindows } from "../../engines/window/index.js";
import { backwardResult, forwardResult } from "../../engines/window/results.js";
import {
  defineOperator,
  type Planned,
  type Planner,
  type Results,
  type Tensor,
  type View,
} from "../../runtime/operator/index.js";
import { GLOBAL_MAX_POOL, MAX_POOL, MAX_POOL_BACKWARD, MAX_POOL_INDICES, MAX_POOL_WITH_INDICES } from "./formulas.js";
import {
  ADAPTIVE,
  type AdaptiveOptions,
  type Geometry,
  type Pooling,
  planPooling,
  SLIDING,
  type SlidingOptions,
} from "./geometry.js";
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

/** Kernels hold an index as the bits of a float, and larger indices would include the bit patterns of NaN. */
const MAX_INDEXED = 2 ** 30;

function checkIndexable({ shape }: View): void {
  if (product(shape.slice(2)) > MAX_INDEXED)
    fail("UNSUPPORTED", `indices reach up to 2^30 cells in each channel, but x is ${showShape(shape)}`);
}

interface MaxPooling extends Omit<Pooling, "result"> {
  readonly result: View | { readonly output: View; readonly indices: View };
}

const forward = <Options>(geometry: Geometry<Options>) => ({
  parameters: ["x"],
  options: [...geometry.keys, "returnIndices" as const, "out" as const],
  infer(results: Results, x: View, options: Options & Planned<WithIndices | WithoutIndices>): MaxPooling {
    const returnIndices = checkBoolean("returnIndices", options.returnIndices ?? false);
    const windows = geometry.windows("x", checkReal("x", x).shape, options);
    if (!returnIndices) return { result: forwardResult(results, x, windows, options.out), input: x, windows };
    const out = checkOptions("out", (options.out ?? {}) as Record<string, unknown>, ["output", "indices"]);
    checkIndexable(x);
    const output = forwardResult(results, x, windows, out.output, "out.output");
    const spec = { shape: output.shape, dtype: "i32", layout: layoutOf(x) } as const;
    const given = out.indices === undefined ? undefined : checkTyped("out.indices", out.indices, ["i32"]);
    return { result: { output, indices: results.add(spec, given, { name: "out.indices" }) }, input: x, windows };
  },
  plan(planner: Planner, { result, input, windows }: MaxPooling): void {
    if ("indices" in result) planWindows(planner, MAX_POOL_WITH_INDICES, windows, Object.values(result), [input]);
    else planPooling(planner, { result, input, windows }, MAX_POOL, GLOBAL_MAX_POOL);
  },
});

const backward = <Options>(geometry: Geometry<Options>) => ({
  parameters: ["x", "gradOutput"],
  options: [...geometry.keys, "indices" as const, "out" as const],
  infer(results: Results, x: View, gradOutput: View, options: Options & Planned<IndicesOption>) {
    const windows = geometry.windows("x", checkReal("x", x).shape, options);
    const result = backwardResult(results, x.shape, windows, { gradOutput, like: x, out: options.out });
    const given = options.indices === undefined ? undefined : checkIndices("indices", options.indices);
    checkIndexable(x);
    if (given) checkSizes("indices", given, gradOutput.shape, ", like gradOutput");
    return { result, input: gradOutput, windows, x, given };
  },
  plan(planner: Planner, { result, input, windows, x, given }: Pooling & { x: View; given?: View }): void {
    const indices = given
      ? asI32(planner, given)
      : planner.scratch({ shape: input.shape, dtype: "i32", layout: layoutOf(x) });
    if (given) checkInWindows(planner, given, windows);
    else planWindows(planner, MAX_POOL_INDICES, windows, [indices], [x]);
    planWindows(planner, MAX_POOL_BACKWARD, windows, [result], [input, indices]);
  },
});

/**
 * The largest value in each window of `[N, C, ...spatial]`, or NaN if the window holds one. Padding never wins.
 *
 * @example
 * const pooled = maxPool(x, { size: 3, stride: 2, padding: 1 });
 * const { output, indices } = maxPool(x, { size: 2, returnIndices: true });
 */
export const maxPool: {
  (x: Tensor, options: MaxPoolOptions): Tensor;
  (x: Tensor, options: MaxPoolIndicesOptions): MaxPoolResults;
} = defineOperator({
  name: "maxPool",
  ...forward(SLIDING),
  examples: [
    "2x16x7x9:channels-last size=3 stride=2",
    "2x3x7x9 size=4,3 stride=2 padding=1 ceilMode=true returnIndices=true",
    "2x3x601 size=300",
    "2x3x7x9 size=4,3 stride=1 dilation=2 padding=same",
  ],
  workloads: [
    { call: "32x64x112x112:channels-last size=3 stride=2 padding=1" },
    { call: "1x64x112x112:channels-last size=2", demo: { small: "1x64x8x8:channels-last size=2" } },
  ],
});

/**
 * The gradient of `x` in `maxPool` with the same options. Of equal values in a window, the first gets it.
 *
 * @example
 * const gradInput = maxPoolBackward(x, gradOutput, { size: 2, indices });
 */
export const maxPoolBackward: (x: Tensor, gradOutput: Tensor, options: MaxPoolBackwardOptions) => Tensor =
  defineOperator({
    name: "maxPoolBackward",
    ...backward(SLIDING),
    examples: [
      "2x16x7x9:channels-last 2x16x3x4:channels-last size=3 stride=2",
      "2x3x7 2x3x3 size=5 stride=1 indices=@2x3x3:i32:2..4",
    ],
  });

/**
 * `maxPool` over windows that divide each spatial axis into `outputSize` cells.
 *
 * @example
 * const strongest = adaptiveMaxPool(x, { outputSize: 1 });
 */
export const adaptiveMaxPool: {
  (x: Tensor, options: AdaptiveMaxPoolOptions): Tensor;
  (x: Tensor, options: AdaptiveMaxPoolIndicesOptions): MaxPoolResults;
} = defineOperator({
  name: "adaptiveMaxPool",
  ...forward(ADAPTIVE),
  examples: ["2x16x7x9:channels-last outputSize=1", "2x3x7x9 outputSize=3,4", "2x3x19 outputSize=4 returnIndices=true"],
});

/**
 * The gradient of `x` in `adaptiveMaxPool` with the same options.
 *
 * @example
 * const gradInput = adaptiveMaxPoolBackward(x, gradOutput, { outputSize: 1 });
 */
export const adaptiveMaxPoolBackward: (
  x: Tensor,
  gradOutput: Tensor,
  options: AdaptiveMaxPoolBackwardOptions,
) => Tensor = defineOperator({
  name: "adaptiveMaxPoolBackward",
  ...backward(ADAPTIVE),
  examples: ["2x3x7x9 2x3x3x4 outputSize=3,4", "2x3x7x9 2x3x1x1 outputSize=1 indices=@2x3x1x1:i32:0..62"],
});
