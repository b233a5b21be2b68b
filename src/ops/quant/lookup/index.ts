import { MAX_INT32 } from "../../../core/check.js";
import { isReal, sizeOf } from "../../../core/dtypes.js";
import { fail } from "../../../core/errors.js";
import { range } from "../../../core/integers.js";
import { coalesce, jointAxes } from "../../../core/shapes.js";
import { atLeastOneAxis } from "../../../engines/axes.js";
import type { FlagArguments } from "../../../engines/range-check.js";
import { splitLarge } from "../../../engines/split.js";
import { solve } from "../../../runtime/plan/algorithm.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import { View } from "../../../runtime/plan/view.js";
import { gpuLookup } from "./gpu.js";
import { hostLookup } from "./host.js";

/** A copy between tensors of one dtype moves bits, as a dtype that every kernel loads and stores unchanged. */
function asBits(view: View): View {
  if (isReal(view.dtype)) return view;
  return new View(sizeOf(view.dtype) === 1 ? "u8" : "f32", view.shape, view.strides, view.origin);
}

/**
 * Fills `output` from the places along the first axis of `table` that `ids` name, or without ids from all of it. The
 * table holds floats or GGML's blocks. If the output has the same dtype, it may also hold integers of 8 or 32 bits.
 */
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
  const [to, from] = [output, table].map((view) => (table.dtype === output.dtype ? asBits(view) : view));
  // A table without ids is one entry, which every element of the output reads.
  const entries = ids ? from : from.unsqueeze(0);
  const inner = entries.strides.slice(1);
  const whole = [to, entries.restride(to.shape, [...(ids?.shape ?? []).map(() => 0), ...inner])];
  if (ids) whole.push(ids.restride(to.shape, [...ids.strides, ...inner.map(() => 0)]));
  for (const views of splitLarge(whole, range(to.rank - 1))) {
    const [part, first] = views;
    const axes = atLeastOneAxis(coalesce(jointAxes(part.shape, views).slice(0, -1)), views.length);
    const source = first.restride([entries.shape[0], ...first.shape], [entries.strides[0], ...first.strides]);
    solve([gpuLookup, hostLookup], { table: source, ids: views.at(2), output: part, axes, flag }, planner);
  }
}
