import { checkBoolean, checkOptions } from "../../core/check.js";
import { checkShape } from "../../core/shapes.js";
import { checkReal, type OutOption } from "../../engines/checks.js";
import { planReduce } from "../../engines/reduce/index.js";
import { planWindows } from "../../engines/window/index.js";
import { backwardResult, forwardResult, type InputShapeOption } from "../../engines/window/results.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { AVG_POOL, AVG_POOL_BACKWARD, GLOBAL_AVG_POOL } from "./formulas.js";
import { ADAPTIVE, type AdaptiveOptions, asFold, type Geometry, SLIDING, type SlidingOptions } from "./geometry.js";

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
    return SLIDING.windows(name, shape, options).map((axis) => ({ ...axis, margin: counts ? -axis.begin : 0 }));
  },
};

const forward = <Options>(name: string, geometry: Geometry<Options>) =>
  operator(name, ["x"], (planner, x: View, options: Options & Planned<OutOption>) => {
    checkOptions("the options", options, [...geometry.keys, "out"]);
    const windows = geometry.windows("x", checkReal("x", x).shape, options);
    const tensors = { inputs: [x], outputs: [forwardResult(planner, x, windows, options.out)] };
    const fold = asFold(windows, x, tensors.outputs[0]);
    if (fold) planReduce(planner, GLOBAL_AVG_POOL, fold);
    else planWindows(planner, AVG_POOL, "forward", windows, tensors);
    return tensors.outputs[0];
  });

const backward = <Options>(name: string, geometry: Geometry<Options>) =>
  operator(
    name,
    ["gradOutput"],
    (planner, gradOutput: View, options: Options & InputShapeOption & Planned<OutOption>) => {
      const { inputShape, out } = checkOptions("the options", options, ["inputShape", ...geometry.keys, "out"]);
      const windows = geometry.windows("inputShape", checkShape("inputShape", inputShape), options);
      const result = backwardResult(planner, inputShape, windows, { gradOutput, out });
      planWindows(planner, AVG_POOL_BACKWARD, "backward", windows, { inputs: [gradOutput], outputs: [result] });
      return result;
    },
  );

const runAvgPool = forward("avgPool", COUNTING);
const runAvgPoolBackward = backward("avgPoolBackward", COUNTING);
const runAdaptive = forward("adaptiveAvgPool", ADAPTIVE);
const runAdaptiveBackward = backward("adaptiveAvgPoolBackward", ADAPTIVE);

/**
 * The mean of each window of `[N, C, ...spatial]`.
 *
 * @example
 * const pooled = avgPool(x, { size: 3, stride: 2, padding: 1, countPadding: false });
 */
export function avgPool(x: Tensor, options: AvgPoolOptions): Tensor {
  return runAvgPool(x, options);
}

/**
 * The gradient of the input of `avgPool` with the same options.
 *
 * @example
 * const gradInput = avgPoolBackward(gradOutput, { inputShape: x.shape, size: 2 });
 */
export function avgPoolBackward(gradOutput: Tensor, options: AvgPoolBackwardOptions): Tensor {
  return runAvgPoolBackward(gradOutput, options);
}

/**
 * Averages `[N, C, ...spatial]` over windows that divide it into `outputSize` cells along each spatial axis.
 *
 * @example
 * const features = adaptiveAvgPool(x, { outputSize: 1 });
 */
export function adaptiveAvgPool(x: Tensor, options: AdaptiveAvgPoolOptions): Tensor {
  return runAdaptive(x, options);
}

/**
 * The gradient of the input of `adaptiveAvgPool` with the same options.
 *
 * @example
 * const gradInput = adaptiveAvgPoolBackward(gradOutput, { inputShape: x.shape, outputSize: 1 });
 */
export function adaptiveAvgPoolBackward(gradOutput: Tensor, options: AdaptiveAvgPoolBackwardOptions): Tensor {
  return runAdaptiveBackward(gradOutput, options);
}
