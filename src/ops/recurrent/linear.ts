import { precisionOf } from "../../core/dtypes.js";
import { denseOperand, planDenseGemm } from "../../engines/gemm/index.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";

/** Plans x · weightᵀ + bias, into a scratch tensor that has the accumulator's precision. */
export function planLinear(planner: Planner, x: View, weight: View, bias: View | undefined, allowTf32: boolean): View {
  const output = planner.scratch({ shape: x.shape.with(-1, weight.shape[0]), dtype: precisionOf(x.dtype) });
  const b = { ...denseOperand(weight, 0), isWeight: true };
  const epilogue = { channels: bias ? { bias } : {} };
  planDenseGemm(planner, { a: denseOperand(x, 0), b, output, epilogue, allowTf32 });
  return output;
}
