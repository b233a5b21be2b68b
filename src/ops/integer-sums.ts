// PyTorch sums integers in 64 bits. Here the result may have fewer, and a total that does not fit it is refused.

import { COPY, type MapFormula, planMap } from "../engines/map/index.js";
import { refuseMarked } from "../engines/range-check.js";
import type { Planner } from "../runtime/plan/planner.js";
import type { View } from "../runtime/plan/view.js";
import { INTEGER_RANGES } from "./numeric.js";

const IS_OUTSIDE: MapFormula = {
  name: "isOutside",
  needsF64: true,
  apply: ([total, lowest, highest]) =>
    total.atLeast(lowest).atMost(highest).eq(total).select(total.constant(0), total.constant(1)),
};

/**
 * The error for a total of `x` that does not fit `result`, or undefined if none needs a check. No total is more than
 * `terms` times an element. An i64 result wraps, as in PyTorch.
 */
export function overflowOf(x: View, result: View, terms: number): string | undefined {
  const elements = INTEGER_RANGES[x.dtype];
  const bounds = INTEGER_RANGES[result.dtype];
  if (!elements || !bounds || result.dtype === "i64") return undefined;
  if (terms * elements[0] >= bounds[0] && terms * elements[1] <= bounds[1]) return undefined;
  return `a result does not fit ${result.dtype}; pass an f64 tensor as out, or an i64 one`;
}

/** Has `plan` fill `result` with totals of `x`, by way of a wider dtype if they could overflow. */
export function planTotals(planner: Planner, x: View, result: View, terms: number, plan: (into: View) => void): void {
  const complaint = overflowOf(x, result, terms);
  if (!complaint) {
    plan(result);
    return;
  }
  // A product has no bound, and could wrap around 64 bits unnoticed.
  const totals = planner.scratch({ shape: result.shape, dtype: terms === Infinity ? "f64" : "i64" });
  const marks = planner.scratch({ shape: result.shape, dtype: "f32" });
  plan(totals);
  planMap(planner, IS_OUTSIDE, marks, [totals, ...(INTEGER_RANGES[result.dtype] ?? [])]);
  refuseMarked(planner, marks, complaint);
  planMap(planner, COPY, result, [totals]);
}
