import { lastOf } from "../../core/collections.js";
import type { DType } from "../../core/dtypes.js";
import { describeRows, type RowsSpec, rowsParams } from "../../engines/row-reader.js";
import { elementType, i64, output, u32 } from "../../kernel.js";
import type { View } from "../../runtime/operator/index.js";

/** `steps` are the strides of the two results along their last axis. */
export function routeParams(spec: RowsSpec, weightDType: DType) {
  const weights = output(elementType(weightDType));
  return { ...rowsParams(spec), experts: output(u32), weights, steps: [i64, i64], k: u32 };
}

export function describeRoutes(logits: View, experts: View, weights: View) {
  const { spec, args } = describeRows({ x: logits, others: [experts, weights] });
  const steps = [experts, weights].map(({ strides }) => lastOf(strides));
  return { spec, args: { ...args, experts, weights, steps, k: lastOf(experts.shape) } };
}
