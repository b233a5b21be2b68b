import { MAX_INT32 } from "../../core/check.js";
import type { DType } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { type Shape, showShape } from "../../core/shapes.js";
import { checkOptionalReal, checkReal, checkSizes, checkTyped } from "../../engines/checks.js";
import { checkIndices } from "../../engines/indices.js";
import { checkCapacity } from "../../engines/rank/index.js";
import type { Results } from "../../runtime/operator/index.js";
import { unallocated } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import { checkWeightsFor, type Weights } from "../quant/weights.js";

export function checkIds(name: string, value: unknown): View {
  const view = checkIndices(name, value);
  if (view.count > MAX_INT32) fail("UNSUPPORTED", `${name} may have up to 2^31 − 1 elements, got ${view.count}`);
  return view;
}

/** Gives the number of experts. */
export function checkLogits(logits: View): number {
  const experts = checkReal("logits", logits).shape.at(-1);
  if (!experts)
    fail("INVALID_SHAPE", `logits must be [..., experts] with one expert or more, got ${showShape(logits.shape)}`);
  if (Math.max(experts, logits.count / experts) > MAX_INT32)
    fail("UNSUPPORTED", `there may be up to 2^31 − 1 tokens and experts, got ${showShape(logits.shape)}`);
  return experts;
}

/** A capacity that is left out becomes one that no expert can reach. */
export function checkOptionalCapacity(capacity: unknown, experts: number): number | View {
  return capacity === undefined ? MAX_INT32 : checkCapacity(capacity, experts);
}

/** One of several results. An i32 one must be i32, and a float may be any. */
export function namedResult<Key extends string>(
  results: Results,
  out: Partial<Record<Key, View>>,
  key: Key,
  shape: Shape,
  dtype: DType,
): View {
  const name = `out.${key}`;
  const given = out[key];
  if (dtype !== "i32") checkOptionalReal(name, given);
  else if (given !== undefined) checkTyped(name, given, ["i32"]);
  return results.add({ shape, dtype }, given, { name });
}

/** A stack of matrices for tokens of `dtype`. `sizes` is as for `checkSizes`. */
export function checkMatrices(
  name: string,
  value: unknown,
  dtype: DType,
  sizes: readonly (number | string)[],
): Weights {
  const weights = checkWeightsFor(name, value, dtype);
  checkSizes(name, unallocated({ shape: weights.shape }), sizes);
  return weights;
}
