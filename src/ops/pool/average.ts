import { checkBoolean } from "../../core/check.js";
import { checkShape } from "../../core/shapes.js";
import { checkReal, type OutOption } from "../../engines/checks.js";
import { planWindows } from "../../engines/window/index.js";
import { backwardResult, forwardResult, type InputShapeOption } from "../../engines/window/results.js";
import {
  defineOperator,
  type Planned,
  type Planner,
  type Results,
  type Tensor,
  type View,
} from "../../runtime/operator/index.js";
import { AVG_POOL, AVG_POOL_BACKWARD, GLOBAL_AVG_POOL } from "./formulas.js";
import {
  ADAPTIVE,
  type AdaptiveOptions,
  type Geometry,
  type Pooling,
  planPooling,
  SLIDING,
  type SlidingOptions,
} from "./geometry.js";

interface CountingOptions extends SlidingOptions {
  /** Whether padding counts as zeros among a window's cells. Default true. */
  readonly countPadding?: boolean;
}

export interface AvgPoolOptions extends CountingOptions, OutOption {}
export interface AvgPoolBackwardOptions extends AvgPoolOptions, InputShapeOption {}
export interface AdaptiveAvgPoolOptions extends AdaptiveOptions, OutOption {}
export interface AdaptiveAvgPoolBackwardOptions extends AdaptiveAvgPoolOptions, InputShapeOption {}

const COUNTING: Geometry<CountingOptions> = {
  keys: [...SLIDING.keys, "countPadding"],
  windows(name, shape, options) {
    const counts = checkBoolean("countPadding", options.countPadding ?? true);
    return SLIDING.windows(name, shape, options).map((axis) => (counts ? axis : { ...axis, margins: undefined }));
  },
};

const forward = <Options>(geometry: Geometry<Options>) => ({
  parameters: ["x"],
  options: [...geometry.keys, "out" as const],
  infer(results: Results, x: View, options: Options & Planned<OutOption>): Pooling {
    const windows = geometry.windows("x", checkReal("x", x).shape, options);
    return { result: forwardResult(results, x, windows, options.out), input: x, windows };
  },
  plan: (planner: Planner, pooling: Pooling): void => planPooling(planner, pooling, AVG_POOL, GLOBAL_AVG_POOL),
});

const backward = <Options>(geometry: Geometry<Options>) => ({
  parameters: ["gradOutput"],
  options: ["inputShape" as const, ...geometry.keys, "out" as const],
  infer(results: Results, gradOutput: View, options: Options & InputShapeOption & Planned<OutOption>): Pooling {
    const { inputShape, out } = options;
    const windows = geometry.windows("inputShape", checkShape("inputShape", inputShape), options);
    return { result: backwardResult(results, inputShape, windows, { gradOutput, out }), input: gradOutput, windows };
  },
  plan: (planner: Planner, { result, input, windows }: Pooling): void =>
    planWindows(planner, AVG_POOL_BACKWARD, windows, [result], [input]),
});

/**
 * The mean of each window of `[N, C, ...spatial]`.
 *
 * @example
 * const pooled = avgPool(x, { size: 3, stride: 2, padding: 1, countPadding: false });
 */
export const avgPool: (x: Tensor, options: AvgPoolOptions) => Tensor = defineOperator({
  name: "avgPool",
  ...forward(COUNTING),
  examples: [
    "2x16x7x9:channels-last size=2",
    "2x3x7x9 size=4,3 stride=2 padding=1 ceilMode=true countPadding=false",
    "2x3x601 size=300",
    "2x3x7x9 size=3,2 dilation=2,3 padding=[[0,4],[1,2]]",
  ],
  workloads: [{ call: "32x64x112x112:channels-last size=2" }],
});

/**
 * The gradient of the input of `avgPool` with the same options.
 *
 * @example
 * const gradInput = avgPoolBackward(gradOutput, { inputShape: x.shape, size: 2 });
 */
export const avgPoolBackward: (gradOutput: Tensor, options: AvgPoolBackwardOptions) => Tensor = defineOperator({
  name: "avgPoolBackward",
  ...backward(COUNTING),
  examples: [
    "2x16x3x4:channels-last inputShape=2x16x7x9 size=2",
    "2x3x7x9 inputShape=2x3x7x9 size=5 stride=1 padding=2 countPadding=false",
  ],
});

/**
 * Averages `[N, C, ...spatial]` over windows that divide it into `outputSize` cells along each spatial axis.
 *
 * @example
 * const features = adaptiveAvgPool(x, { outputSize: 1 });
 */
export const adaptiveAvgPool: (x: Tensor, options: AdaptiveAvgPoolOptions) => Tensor = defineOperator({
  name: "adaptiveAvgPool",
  ...forward(ADAPTIVE),
  examples: ["2x16x7x9:channels-last outputSize=1", "2x3x7x9 outputSize=3,4"],
  workloads: [{ call: "32x2048x7x7:channels-last outputSize=1" }],
});

/**
 * The gradient of the input of `adaptiveAvgPool` with the same options.
 *
 * @example
 * const gradInput = adaptiveAvgPoolBackward(gradOutput, { inputShape: x.shape, outputSize: 1 });
 */
export const adaptiveAvgPoolBackward: (gradOutput: Tensor, options: AdaptiveAvgPoolBackwardOptions) => Tensor =
  defineOperator({
    name: "adaptiveAvgPoolBackward",
    ...backward(ADAPTIVE),
    examples: ["2x16x1x1 inputShape=2x16x7x9 outputSize=1", "2x3x3x4 inputShape=2x3x7x9 outputSize=3,4"],
  });
