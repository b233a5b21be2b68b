import { MAX_INT32 } from "../../../core/check.js";
import { fail } from "../../../core/errors.js";
import { range } from "../../../core/integers.js";
import { coalesce, jointAxes } from "../../../core/shapes.js";
import { atLeastOneAxis } from "../../../engines/axes.js";
import type { FlagArguments } from "../../../engines/range-check.js";
import { splitLarge } from "../../../engines/split.js";
import { solve } from "../../../runtime/plan/algorithm.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import type { View } from "../../../runtime/plan/view.js";
import { gpuLookup } from "./gpu.js";
import { hostLookup } from "./host.js";

/** Fills `output` with the rows of `table` that `ids` name, or without them with all its rows. */
export function planLookup(
  planner: Planner,
  table: View,
  ids: View | undefined,
  output: View,
  flag?: FlagArguments,
): void {
  if (output.count === 0) return;
  const longest = Math.max(output.shape[output.rank - 1], ids ? table.shape[0] : 0);
  if (longest > MAX_INT32) fail("UNSUPPORTED", `the table has a side of ${longest}, and the limit is ${MAX_INT32}`);
  const whole = ids ? ids.restride(output.shape, [...ids.strides, 0]) : table;
  for (const views of splitLarge([output, whole], range(output.rank - 1))) {
    const [part, source] = views;
    const axes = atLeastOneAxis(coalesce(jointAxes(part.shape, views).slice(0, -1)), views.length);
    solve(
      [gpuLookup, hostLookup],
      { table: ids ? table : source, ids: ids && source, output: part, axes, flag },
      planner,
    );
  }
}
