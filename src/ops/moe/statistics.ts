// How evenly the experts are loaded.

import { checkInteger, checkOptions } from "../../core/check.js";
import { COPY, planMap, scratchCopy } from "../../engines/map/index.js";
import { planCounts } from "../../engines/rank/index.js";
import { planRows, type RowFormula } from "../../engines/row/index.js";
import { defineOperator, type Tensor } from "../../runtime/operator/index.js";
import { checkIds, checkOptionalCapacity, namedResult } from "./checks.js";

/** The drop rate and the coefficient of variation. The formula runs in f64, where counts are exact. */
const STATISTICS: RowFormula = {
  name: "loadStatistics",
  apply(row) {
    const [count, capacity] = row.inputs;
    const [experts, assignments] = row.scalars;
    const [total, kept] = row.sums([count, (at) => count(at).atMost(capacity(at)).atLeast(0)]);
    const mean = total.div(experts);
    const squares = row.reduce("sum", (at) => count(at).sub(mean).mul(count(at).sub(mean)));
    row.report(0, assignments.sub(kept).div(assignments.atLeast(1)));
    row.report(1, squares.mul(experts).sqrt().div(total.atLeast(1)));
  },
};

export interface LoadStatisticsOptions {
  readonly experts: number;
  /** How many assignments each expert keeps, as in `overflowMask`. Default: all. */
  readonly capacity?: number | Tensor;
  /** Tensors or views to write into: `counts` is i32. */
  readonly out?: { readonly counts?: Tensor; readonly dropRate?: Tensor; readonly variation?: Tensor };
}

/**
 * Each expert's `counts`, the dropped included; the share of the assignments that `overflowMask` drops; and the counts'
 * coefficient of variation, their standard deviation over their mean. The last two are f32 scalars.
 *
 * @example
 * const { counts, dropRate, variation } = loadStatistics(routes.experts, { experts: 8, capacity: 160 });
 */
export const loadStatistics: (
  assignments: Tensor,
  options: LoadStatisticsOptions,
) => { counts: Tensor; dropRate: Tensor; variation: Tensor } = defineOperator({
  name: "loadStatistics",
  parameters: ["assignments"],
  options: ["experts", "capacity", "out"],
  infer(results, assignments, { experts, capacity, out = {} }) {
    checkOptions("out", out, ["counts", "dropRate", "variation"]);
    return {
      assignments: checkIds("assignments", assignments),
      capacity: checkOptionalCapacity(capacity, checkInteger("experts", experts, 1)),
      result: {
        counts: namedResult(results, out, "counts", [experts], "i32"),
        dropRate: namedResult(results, out, "dropRate", [], "f32"),
        variation: namedResult(results, out, "variation", [], "f32"),
      },
    };
  },
  plan(planner, { result: { counts, dropRate, variation }, assignments, capacity }) {
    const experts = counts.count;
    planner.algorithm = "prefix-sum";
    planCounts(planner, assignments, counts);
    const capacities = planner.scratch({ shape: [experts], dtype: "f64" });
    planMap(planner, COPY, capacities, [capacity]);
    planRows(planner, STATISTICS, 0, {
      outputs: [dropRate, variation].map((view) => view.broadcast("a result", [experts])),
      inputs: [scratchCopy(planner, counts, "f64"), capacities],
      scalars: [experts, assignments.count],
    });
  },
  examples: ["100x2:i32:-1..8 experts=8 capacity=20", "75:i32:0..4 experts=5 capacity=@5:i32:5..20"],
});
