import { fail, show } from "../../core/errors.js";
import { checkShape, type Shape } from "../../core/shapes.js";
import { checkShaped } from "../../engines/checks.js";
import { MAX_EXTENT } from "../../engines/gemm/problem.js";
import { defineOperator, type Tensor, type View } from "../../runtime/operator/index.js";
import { planDataGradient } from "./backward-data/index.js";
import { planFilterGradient } from "./backward-filter/index.js";
import { checkGeometry, type Geometry, outputShapeOf, pixelCount } from "./geometry.js";
import { checkOperands, inferShared, SHARED_OPTIONS, type SharedOptions } from "./options.js";
import { DATA_GRADIENT_WORKLOADS, FILTER_GRADIENT_WORKLOADS } from "./workloads.js";

export interface ConvBackwardDataOptions extends SharedOptions {
  /** The shape of the forward convolution's input, which is also the shape of the result. */
  readonly inputShape: Shape;
}

export interface ConvBackwardFilterOptions extends SharedOptions {
  /** The shape of the forward convolution's weight, which is also the shape of the result. */
  readonly filterShape: Shape;
}

function checkShapeOption(name: string, value: unknown, like: View): Shape {
  if (value === undefined) fail("INVALID_ARGUMENT", `${name} is required: it is the shape of the result`);
  const shape = checkShape(name, value);
  if (shape.length === like.rank) return shape;
  return fail("INVALID_SHAPE", `${name} must have ${like.rank} axes, as the tensors do, got ${show(value)}`);
}

const checkGradient = (gradOutput: View, geometry: Geometry): View =>
  checkShaped("gradOutput", gradOutput, outputShapeOf(geometry), "the shape of the forward convolution's result");

const X = "2x16x7x9:channels-last";

/**
 * The gradient of `conv` with respect to its input. The geometry is that of the forward call.
 *
 * @example
 * const gradX = convBackwardData(gradY, weight, { inputShape: x.shape, stride: 2, padding: 1 });
 */
export const convBackwardData: (gradOutput: Tensor, weight: Tensor, options: ConvBackwardDataOptions) => Tensor =
  defineOperator({
    name: "convBackwardData",
    parameters: ["gradOutput", "weight"],
    options: ["inputShape", ...SHARED_OPTIONS],
    infer(results, gradOutput, weight, options) {
      checkOperands("gradOutput", gradOutput, "weight", weight);
      const shape = checkShapeOption("inputShape", options.inputShape, gradOutput);
      const geometry = checkGeometry(shape, weight.shape, options);
      checkGradient(gradOutput, geometry);
      return { ...inferShared(results, options, shape, gradOutput), geometry, gradOutput, weight };
    },
    plan: (planner, problem) => planDataGradient(problem, planner, problem.algorithm),
    examples: [
      `${X} 16x8x3x3:channels-last inputShape=2x8x7x9 padding=1`,
      "2x6x4x5 6x2x3x3 inputShape=2x4x7x9 stride=2 padding=1 groups=2",
      `${X} 16x1x3x3 inputShape=2x16x7x9 padding=1 groups=16`,
      "2x5x3x4 5x3x2x2 inputShape=2x3x6x8 stride=2",
      "2x5x7 5x3x1 inputShape=2x3x13 stride=2",
      "1x4x11 4x3x5 inputShape=1x3x11 padding=2 algorithm=fft",
    ],
    workloads: DATA_GRADIENT_WORKLOADS,
  });

/**
 * The gradient of `conv` with respect to its weight, with the same bits on every run. The geometry is that of the
 * forward call. An f32 `out` keeps the sums of narrow inputs unrounded.
 *
 * @example
 * const gradWeight = convBackwardFilter(x, gradY, { filterShape: weight.shape, stride: 2, padding: 1 });
 */
export const convBackwardFilter: (x: Tensor, gradOutput: Tensor, options: ConvBackwardFilterOptions) => Tensor =
  defineOperator({
    name: "convBackwardFilter",
    parameters: ["x", "gradOutput"],
    options: ["filterShape", ...SHARED_OPTIONS],
    infer(results, x, gradOutput, options) {
      checkOperands("x", x, "gradOutput", gradOutput);
      const shape = checkShapeOption("filterShape", options.filterShape, x);
      const geometry = checkGeometry(x.shape, shape, options);
      checkGradient(gradOutput, geometry);
      const pixels = pixelCount(geometry);
      if (pixels > MAX_EXTENT)
        fail("UNSUPPORTED", `gradOutput has ${pixels} pixels in all, and the limit is ${MAX_EXTENT}; split the batch`);
      return { ...inferShared(results, options, shape, x), geometry, x, gradOutput };
    },
    plan: (planner, problem) => planFilterGradient(problem, planner, problem.algorithm),
    examples: [
      `${X} 2x24x7x9:channels-last filterShape=24x16x3x3 padding=1`,
      `${X} ${X} filterShape=16x1x3x3 groups=16 padding=1`,
      `${X} 2x8x4x5:channels-last filterShape=8x16x1x1 stride=2`,
      // So many pixels are summed in parts.
      "1x1x33001 1x1x32999 filterShape=1x1x2 dilation=2",
      `${X} 2x8x7x9:channels-last filterShape=8x16x3x3 padding=1 algorithm=winograd`,
    ],
    workloads: FILTER_GRADIENT_WORKLOADS,
  });
