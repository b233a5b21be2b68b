import { checkOptions } from "../../core/check.js";
import { fail, show } from "../../core/errors.js";
import { checkShape, layoutOf, type Shape, sameShape, showShape } from "../../core/shapes.js";
import {
  checkAllowsTf32,
  checkOptionalReal,
  checkPerChannel,
  checkReal,
  checkTyped,
  type OutOption,
  type PerAxis,
  type PrecisionOption,
  spatialRankOf,
} from "../../engines/checks.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { ALGORITHM_OPTIONS, type AlgorithmOptions, checkAlgorithmOptions } from "./algorithm-options.js";
import { planDataGradient } from "./backward-data/index.js";
import { planFilterGradient } from "./backward-filter/index.js";
import { checkGeometry, GEOMETRY_OPTIONS, type Geometry, type GeometryOptions, outputShapeOf } from "./geometry.js";
import { checkTransposedGeometry } from "./transposed-geometry.js";

interface SharedOptions extends GeometryOptions, PrecisionOption, AlgorithmOptions, OutOption {}

export interface ConvBackwardDataOptions extends SharedOptions {
  /** Of the forward convolution's input, and so of the result. */
  readonly inputShape: Shape;
}

export interface ConvBackwardFilterOptions extends SharedOptions {
  /** Of the forward convolution's weight, and so of the result. */
  readonly filterShape: Shape;
}

export interface ConvTransposeOptions extends SharedOptions {
  /** One value per output channel, in the input's dtype or f32. */
  readonly bias?: Tensor;
  /** Cells added at the end of each spatial axis: fewer than its stride or its dilation. Default 0. */
  readonly outputPadding?: PerAxis;
}

const SHARED_OPTIONS = [...GEOMETRY_OPTIONS, "precision", ...ALGORITHM_OPTIONS, "out"] as const;

function checkOperands([firstName, secondName]: readonly string[], first: View, second: View): void {
  spatialRankOf(firstName, checkReal(firstName, first));
  checkTyped(secondName, second, [first.dtype]);
}

function checkShapeOption(name: string, value: unknown, like: View): Shape {
  if (value === undefined) fail("INVALID_ARGUMENT", `${name} is required: it is the shape of the result`);
  const shape = checkShape(name, value);
  if (shape.length === like.rank) return shape;
  return fail("INVALID_SHAPE", `${name} must have ${like.rank} axes, as the tensors do, got ${show(value)}`);
}

function checkGradient({ shape }: View, geometry: Geometry): void {
  const expected = outputShapeOf(geometry);
  if (sameShape(shape, expected)) return;
  fail(
    "INVALID_SHAPE",
    `gradOutput must be ${showShape(expected)}, the shape of the forward convolution's result, got ${showShape(shape)}`,
  );
}

/** Takes the options that all three operators have. The result has the dtype and layout of `like`. */
function prepare(planner: Planner, options: Planned<SharedOptions>, shape: Shape, like: View) {
  const algorithm = checkAlgorithmOptions(planner, options);
  const out = checkOptionalReal("out", options.out);
  const output = planner.result({ shape, dtype: like.dtype, layout: layoutOf(like) }, out);
  return { algorithm, output, allowTf32: checkAllowsTf32(options) };
}

const DATA_PARAMETERS = ["gradOutput", "weight"];
const backwardData = operator(
  "convBackwardData",
  DATA_PARAMETERS,
  (planner, gradOutput: View, weight: View, options: Planned<ConvBackwardDataOptions>) => {
    checkOptions("the options", options, ["inputShape", ...SHARED_OPTIONS]);
    checkOperands(DATA_PARAMETERS, gradOutput, weight);
    const shape = checkShapeOption("inputShape", options.inputShape, gradOutput);
    const geometry = checkGeometry(shape, weight.shape, options);
    checkGradient(gradOutput, geometry);
    const { algorithm, output, allowTf32 } = prepare(planner, options, shape, gradOutput);
    planDataGradient({ geometry, gradOutput, weight, output, allowTf32 }, planner, algorithm);
    return output;
  },
);

const FILTER_PARAMETERS = ["x", "gradOutput"];
const backwardFilter = operator(
  "convBackwardFilter",
  FILTER_PARAMETERS,
  (planner, x: View, gradOutput: View, options: Planned<ConvBackwardFilterOptions>) => {
    checkOptions("the options", options, ["filterShape", ...SHARED_OPTIONS]);
    checkOperands(FILTER_PARAMETERS, x, gradOutput);
    const shape = checkShapeOption("filterShape", options.filterShape, x);
    const geometry = checkGeometry(x.shape, shape, options);
    checkGradient(gradOutput, geometry);
    const { algorithm, output, allowTf32 } = prepare(planner, options, shape, x);
    planFilterGradient({ geometry, x, gradOutput, output, allowTf32 }, planner, algorithm);
    return output;
  },
);

const TRANSPOSE_PARAMETERS = ["x", "weight"];
const transpose = operator(
  "convTranspose",
  TRANSPOSE_PARAMETERS,
  (planner, x: View, weight: View, options: Planned<ConvTransposeOptions>) => {
    checkOptions("the options", options, ["bias", "outputPadding", ...SHARED_OPTIONS]);
    checkOperands(TRANSPOSE_PARAMETERS, x, weight);
    const { geometry, shape } = checkTransposedGeometry(x.shape, weight.shape, options);
    const bias = options.bias === undefined ? undefined : checkPerChannel("bias", options.bias, shape[1], x.dtype);
    const { algorithm, output, allowTf32 } = prepare(planner, options, shape, x);
    planDataGradient({ geometry, gradOutput: x, weight, output, bias, allowTf32 }, planner, algorithm);
    return output;
  },
);

/**
 * The gradient of `conv` with respect to its input. The geometry is that of the forward call.
 *
 * @example
 * const gradX = convBackwardData(gradY, weight, { inputShape: x.shape, stride: 2, padding: 1 });
 */
export function convBackwardData(gradOutput: Tensor, weight: Tensor, options: ConvBackwardDataOptions): Tensor {
  return backwardData(gradOutput, weight, options);
}

/**
 * The gradient of `conv` with respect to its weight, with the same bits on every run. The geometry is that of the
 * forward call. An f32 `out` keeps the sums of narrow inputs unrounded.
 *
 * @example
 * const gradWeight = convBackwardFilter(x, gradY, { filterShape: weight.shape, stride: 2, padding: 1 });
 */
export function convBackwardFilter(x: Tensor, gradOutput: Tensor, options: ConvBackwardFilterOptions): Tensor {
  return backwardFilter(x, gradOutput, options);
}

/**
 * Transposed convolution of `[N, C, ...spatial]` with `[C, K / groups, ...taps]`, in one to three dimensions. Padding
 * crops the result; `"same"` makes it `stride` times the input's size.
 *
 * @example
 * const doubled = convTranspose(x, weight, { stride: 2, padding: 1, outputPadding: 1, bias });
 */
export function convTranspose(x: Tensor, weight: Tensor, options: ConvTransposeOptions = {}): Tensor {
  return transpose(x, weight, options);
}
