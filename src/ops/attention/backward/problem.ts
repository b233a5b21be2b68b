// The gradients, in FlashAttention's symbols. With P = e^(S − L), dP = dO Vᵀ and the row's delta D = dO · O:
//   dV = Pᵀ dO    dS = P ∘ (dP − D)    dQ = scale · dS K    dK = scale · dSᵀ Q

import { mapValues } from "../../../core/collections.js";
import { type Precision, precisionOf } from "../../../core/dtypes.js";
import { stridedInput, stridedOutput } from "../../../engines/axes.js";
import { withStrides } from "../../../engines/views.js";
import { elementType } from "../../../kernel.js";
import type { View } from "../../../runtime/plan/view.js";
import type { Attention, DescribeRows, RowsSpec } from "../problem.js";
import type { AttentionResult } from "../results.js";

export const GRADIENTS = ["gradQuery", "gradKey", "gradValue"] as const;
type Gradient = (typeof GRADIENTS)[number];

export interface BackwardProblem extends Attention, Required<AttentionResult>, Readonly<Record<Gradient, View>> {
  readonly gradOutput: View;
}

export interface GradientSpec extends Readonly<Record<Gradient | "gradOutput" | "output", RowsSpec>> {
  readonly logSumExp: Precision;
}

function rowViewsOf({ gradOutput, output, gradQuery, gradKey, gradValue }: BackwardProblem) {
  return { gradOutput, output, gradQuery, gradKey, gradValue };
}

export function gradientSpecOf(problem: BackwardProblem, rows: DescribeRows): GradientSpec {
  return { ...mapValues(rowViewsOf(problem), rows), logSumExp: precisionOf(problem.q.dtype) };
}

export function gradientParams(spec: GradientSpec) {
  return {
    /** The scale without `keyScale`, since dK is the gradient of the true keys, which are `k` times `keyScale`. */
    unstoredScale: elementType(spec.logSumExp),
    gradOutput: stridedInput(spec.gradOutput.dtype, 4),
    output: stridedInput(spec.output.dtype, 4),
    logSumExp: stridedInput(spec.logSumExp, 3),
    gradQuery: stridedOutput(spec.gradQuery.dtype, 4),
    gradKey: stridedOutput(spec.gradKey.dtype, 4),
    gradValue: stridedOutput(spec.gradValue.dtype, 4),
  };
}

export function gradientArguments(problem: BackwardProblem) {
  const views = mapValues({ ...rowViewsOf(problem), logSumExp: problem.logSumExp }, withStrides);
  return { ...views, unstoredScale: problem.scale / problem.keyScale };
}
