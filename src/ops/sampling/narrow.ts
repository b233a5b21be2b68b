// The kernels draw in f32. Logits in f64 may lie past its range, or differ only in digits that it lacks.

import { type MapFormula, planMap } from "../../engines/map/index.js";
import { planReduce, type ReduceFormula } from "../../engines/reduce/index.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";

/** The largest element that is not NaN. */
const ROW_MAX: ReduceFormula = {
  name: "rowMax",
  identity: [-Infinity],
  start: (elements) => [elements.reduce((max, [x]) => max.lt(x).select(x, max), elements[0][0].constant(-Infinity))],
  merge: ([a], [b]) => [a.atLeast(b)],
  finish: (state) => state,
};

const SUBTRACT_MAX: MapFormula = {
  name: "subtractMax",
  // Where the maximum is +∞, its equals give 0 and the rest −∞. A row of −∞ gives NaN, and is refused.
  apply: ([x, max]) => x.eq(Infinity).select(x.constant(0), x.sub(max)),
};

/** Logits in f32 that give the same probabilities. */
export function planNarrowing(planner: Planner, logits: View): View {
  const rowMax = planner.scratch({ shape: logits.shape.with(-1, 1), dtype: "f64" });
  const narrowed = planner.scratch({ shape: logits.shape, dtype: "f32" });
  planReduce(planner, ROW_MAX, { inputs: [logits], outputs: [rowMax] });
  planMap(planner, SUBTRACT_MAX, narrowed, [logits, rowMax]);
  return narrowed;
}
