// The kernels draw in f32. Logits in f64 may lie past its range, or differ only in digits that it lacks.

import { type MapFormula, planMap } from "../../engines/map/index.js";
import { planReduce, type ReduceFormula } from "../../engines/reduce/index.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";

/** The largest element that is not NaN. */
const PEAK: ReduceFormula = {
  name: "peak",
  identity: [-Infinity],
  start: (elements) => [elements.reduce((peak, [x]) => peak.lt(x).select(x, peak), elements[0][0].constant(-Infinity))],
  merge: ([a], [b]) => [a.atLeast(b)],
  finish: (state) => state,
};

const BELOW_PEAK: MapFormula = {
  name: "belowPeak",
  // Beside a peak of +∞ this gives 0 for its equals, and −∞ for the rest. A row of −∞ gives NaN, and is refused.
  apply: ([x, peak]) => x.eq(Infinity).select(x.constant(0), x.sub(peak)),
};

/** Logits in f32 that give the same probabilities. */
export function planNarrowing(planner: Planner, logits: View): View {
  const peaks = planner.scratch({ shape: logits.shape.with(-1, 1), dtype: "f64" });
  const narrowed = planner.scratch({ shape: logits.shape, dtype: "f32" });
  planReduce(planner, PEAK, { inputs: [logits], outputs: [peaks] });
  planMap(planner, BELOW_PEAK, narrowed, [logits, peaks]);
  return narrowed;
}
