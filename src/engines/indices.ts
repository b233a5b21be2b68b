// Ids, indices, lengths and positions may be i64, but kernels read them as 32 bits.
import { MAX_INT32 } from "../core/check.js";
import type { DType } from "../core/dtypes.js";
import { layoutOf } from "../core/shapes.js";
import type { Planner } from "../runtime/plan/planner.js";
import type { View } from "../runtime/plan/view.js";
import { checkTyped } from "./checks.js";
import { type MapFormula, planMap } from "./map/index.js";
import { between, checkRange, MISFIT } from "./range-check.js";

/** A tensor of i32 or i64, or of one of the `others`. */
export function checkIndices(name: string, value: unknown, others: readonly DType[] = []): View {
  return checkTyped(name, value, ["i32", "i64", ...others]);
}

const NARROW: MapFormula = {
  name: "narrowIndices",
  integers: { type: "i64", apply: ([value, tooLarge]) => value.gt(MAX_INT32).select(tooLarge, value.max(MISFIT)) },
};

/**
 * An i32 copy of an i64 tensor. Any other tensor is returned as it is. A value that does not fit becomes `MISFIT`, or
 * `tooLarge` if it is positive, so 2³² + 1 never passes for 1. Give range checks the original, so that an error
 * shows the caller's value.
 */
export function asI32(planner: Planner, values: View, tooLarge = MISFIT): View {
  if (values.dtype !== "i64") return values;
  const narrow = planner.scratch({ shape: values.shape, dtype: "i32", layout: layoutOf(values) });
  planMap(planner, NARROW, narrow, [values, tooLarge]);
  return narrow;
}

/** The same for values that have no range of their own. One that does not fit is refused. */
export function checkedAsI32(planner: Planner, name: string, values: View): View {
  if (values.dtype === "i64") checkRange(planner, between(name, values, -MAX_INT32, MAX_INT32, "a 32-bit integer"));
  return asI32(planner, values);
}
