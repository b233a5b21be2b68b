// How evenly the experts are loaded.
import { checkInteger, checkOptions } from "../../core/check.js";
import { asFloats, COPY, planMap } from "../../engines/map/index.js";
import { planRanks } from "../../engines/rank/index.js";
import { planRows, type RowFormula } from "../../engines/row/index.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { checkIndices, checkOptionalCapacity, namedResult } from "./checks.js";

/** It runs in f64, where counts are exact. */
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

const runStatistics = operator(
  "loadStatistics",
  ["assignments"],
  (planner, ids: View, options: Planned<LoadStatisticsOptions>) => {
    const { out = {} } = checkOptions("the options", options, ["experts", "capacity", "out"]);
    checkOptions("out", out, ["counts", "dropRate", "variation"]);
    const assignments = checkIndices("assignments", ids);
    const experts = checkInteger("experts", options.experts, 1);
    const capacity = checkOptionalCapacity(options.capacity, experts);
    const counts = namedResult(planner, out, "counts", [experts], "i32");
    const [dropRate, variation] = (["dropRate", "variation"] as const).map((key) =>
      namedResult(planner, out, key, [], "f32"),
    );
    planner.algorithm = "prefix-sum";
    planRanks(planner, assignments, counts);
    const capacities = planner.scratch({ shape: [experts], dtype: "f64" });
    planMap(planner, COPY, capacities, [capacity]);
    planRows(planner, STATISTICS, 0, {
      outputs: [dropRate, variation].map((view) => view.broadcast("a result", [experts])),
      inputs: [asFloats(planner, counts, "f64"), capacities],
      scalars: [experts, assignments.count],
    });
    return { counts, dropRate, variation };
  },
);

/**
 * Each expert's `counts`, the dropped included; the share of the assignments that `overflowMask` drops; and the counts'
 * coefficient of variation, their standard deviation over their mean. The last two are f32 scalars.
 *
 * @example
 * const { counts, dropRate, variation } = loadStatistics(routes.experts, { experts: 8, capacity: 160 });
 */
export function loadStatistics(
  assignments: Tensor,
  options: LoadStatisticsOptions,
): { counts: Tensor; dropRate: Tensor; variation: Tensor } {
  return runStatistics(assignments, options);
}
