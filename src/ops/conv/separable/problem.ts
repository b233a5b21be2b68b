import type { Precision } from "../../../core/dtypes.js";
import { layoutOf } from "../../../core/shapes.js";
import { type OperandSpec, operandArguments, operandParams } from "../../../engines/gemm/operand.js";
import { type GemmProblem, toProblem } from "../../../engines/gemm/problem.js";
import { type ResultSpec, resultArguments, resultParams } from "../../../engines/gemm/result.js";
import { u32 } from "../../../kernel.js";
import { unallocated } from "../../../runtime/plan/planner.js";
import type { View } from "../../../runtime/plan/view.js";
import type { TensorSpec } from "../../../runtime/tensor-spec.js";
import type { Filtering } from "../direct/problem.js";
import { filterCount, outputShapeOf, pixelCount } from "../geometry.js";
import { asProduct } from "../implicit-gemm.js";
import type { ConvProblem } from "../problem.js";

export interface SeparableProblem {
  readonly depthwise: Filtering;
  /** This stage's input is the intermediate, which is the result of the depthwise stage. */
  readonly pointwise: Omit<ConvProblem, "x">;
}

export function intermediateSpec({ geometry, x }: Filtering): Required<TensorSpec> {
  return { shape: outputShapeOf(geometry), dtype: x.dtype, layout: layoutOf(x) };
}

/** The two convolutions. The default intermediate has no memory, and serves only for costs and descriptions. */
export function stagesOf(
  { depthwise, pointwise }: SeparableProblem,
  intermediate: View = unallocated(intermediateSpec(depthwise)),
): [depthwise: ConvProblem, pointwise: ConvProblem] {
  return [
    { ...depthwise, output: intermediate, allowTf32: false },
    { ...pointwise, x: intermediate },
  ];
}

/** The pointwise stage, for the GEMM engine. */
export const productOf = (problem: SeparableProblem): GemmProblem => toProblem(asProduct(stagesOf(problem)[1]));

/** What both fused GPU kernels take for the pointwise stage. */
export function pointwiseParams(spec: { weights: OperandSpec; result: ResultSpec; window: { precision: Precision } }) {
  const result = resultParams(spec.result, spec.window.precision);
  return { weights: operandParams(spec.weights), result, pixels: u32, filters: u32 };
}

/** The product's columns are the filters or the pixels, whichever lie closer together in the output. */
export const weightsOf = ({ a, b, result }: GemmProblem): GemmProblem["b"] =>
  result.channelsAlong === "columns" ? b : a;

export function pointwiseArguments(problem: SeparableProblem) {
  const product = productOf(problem);
  const { geometry } = problem.pointwise;
  return {
    weights: operandArguments(weightsOf(product)),
    result: resultArguments(product.result),
    pixels: pixelCount(geometry),
    filters: filterCount(geometry),
  };
}
