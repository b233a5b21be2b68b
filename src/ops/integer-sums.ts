// PyTorch sums integers in 64 bits, which no dtype here has. A sum that does not fit its result is refused.

import { COPY, type MapFormula, planMap } from "../engines/map/index.js";
import { refuseMarked } from "../engines/range-check.js";
import type { Planner } from "../runtime/plan/planner.js";
import type { View } from "../runtime/plan/view.js";
import { INTEGER_RANGES } from "./numeric.js";

/** Gives the total, and whether it is outside the bounds. */
const FIT: MapFormula = {
  name: "fitIntegers",
  apply([total, lowest, highest]) {
    const bounded = total.atLeast(lowest).atMost(highest);
    return [bounded, bounded.eq(total).select(total.constant(0), total.constant(1))];
  },
};

/**
 * Has `plan` fill `result` with totals of `x`, by way of f64 if they are integers that could overflow. No total is more
 * than `terms` times an element.
 */
export function planTotals(planner: Planner, x: View, result: View, terms: number, plan: (into: View) => void): void {
  const elements = INTEGER_RANGES[x.dtype];
  const bounds = INTEGER_RANGES[result.dtype];
  if (!elements || !bounds || (terms * elements[0] >= bounds[0] && terms * elements[1] <= bounds[1])) {
    plan(result);
    return;
  }
  const totals = planner.scratch({ shape: result.shape, dtype: "f64" });
  const overflows = planner.scratch({ shape: result.shape, dtype: "f32" });
  plan(totals);
  planMap(planner, FIT, [totals, overflows], [totals, ...bounds]);
  refuseMarked(planner, overflows, `a result does not fit ${result.dtype}; pass an f64 tensor as out`);
  planMap(planner, COPY, result, [totals]);
}
