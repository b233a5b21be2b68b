import { denseStrides, layoutOf } from "../../../core/shapes.js";
import { type GemmProblem, toProblem } from "../../../engines/gemm/problem.js";
import { MAX_ALIGNMENT, View } from "../../../runtime/plan/view.js";
import type { TensorSpec } from "../../../runtime/tensor-spec.js";
import type { Filtering } from "../direct/problem.js";
import { outputShapeOf } from "../geometry.js";
import { asProduct } from "../implicit-gemm.js";
import type { ConvProblem } from "../problem.js";

export interface SeparableProblem {
  readonly depthwise: Filtering;
  /** Its input is the intermediate: the depthwise stage's result. */
  readonly pointwise: Omit<ConvProblem, "x">;
}

export function intermediateSpec({ geometry, x }: Filtering): Required<TensorSpec> {
  return { shape: outputShapeOf(geometry), dtype: x.dtype, layout: layoutOf(x) };
}

/** A view with the intermediate's shape and no memory, for costs and descriptions. No kernel may be given it. */
function imaginedIntermediate(depthwise: Filtering): View {
  const { shape, dtype, layout } = intermediateSpec(depthwise);
  return new View(dtype, shape, denseStrides(shape, layout), { slot: -1, byteOffset: 0, alignment: MAX_ALIGNMENT });
}

/** The two convolutions. */
export function stagesOf(
  { depthwise, pointwise }: SeparableProblem,
  intermediate: View = imaginedIntermediate(depthwise),
): [depthwise: ConvProblem, pointwise: ConvProblem] {
  return [
    { ...depthwise, output: intermediate, allowTf32: false },
    { ...pointwise, x: intermediate },
  ];
}

/** The pointwise stage, for the GEMM engine. */
export const productOf = (problem: SeparableProblem): GemmProblem => toProblem(asProduct(stagesOf(problem)[1]));
