// Refuses lengths and page numbers that are out of range. The kernels also clamp them, since a GPU reports the error
// only later and runs the launch anyway.

import { asI32 } from "../../engines/indices.js";
import { between, checkRangeInKernel, type Range, type RangeRule } from "../../engines/range-check.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import type { Attention } from "./problem.js";

/** A table entry past the sequence's length is never read, so it may hold anything. */
const PAGE_IN_POOL: RangeRule = {
  name: "page in pool",
  needsCoordinates: true,
  nearest(page, { scalars: [lastPage, pageSize], others: [length], coordinates: [, entry] }) {
    const isReached = length.max(0).sub(entry.mul(pageSize)).max(0).min(1);
    return page.add(page.min(lastPage).max(0).sub(page).mul(isReached));
  },
};

function rangesOf({ k, lengths, table, capacity }: Attention): Range[] {
  if (!lengths) return [];
  const ofLengths = between("kvLengths", lengths, 0, capacity, "a number of keys");
  if (!table) return [ofLengths];
  const lastPage = k.shape[0] - 1;
  const ofPages: Range = {
    name: "blockTable",
    values: table,
    expected: `a page of the pool, from 0 to ${lastPage}`,
    rule: PAGE_IN_POOL,
    scalars: [lastPage, k.shape[2]],
    others: [lengths.restride([lengths.shape[0], 1], [lengths.strides[0], 0])],
  };
  return [ofLengths, ofPages];
}

/** Gives the problem with i32 lengths and pages, and the flags for a GPU to check them in the kernel that writes `result`. */
export function planRangeChecks<P extends Attention>(planner: Planner, problem: P, result: View): P {
  const [lengths, pages] = rangesOf(problem).map((range) => checkRangeInKernel(planner, range, result));
  const narrow = (view: View | undefined): View | undefined => view && asI32(planner, view);
  return { ...problem, lengths: narrow(problem.lengths), table: narrow(problem.table), flags: { lengths, pages } };
}
