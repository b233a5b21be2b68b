// The sort engine: the places of each row's first k elements in sorted order. It is stable, and takes any dtype.
import { MAX_INT32 } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { solve } from "../../runtime/plan/algorithm.js";
import type { Planner } from "../../runtime/plan/planner.js";
import { gpuSort } from "./gpu.js";
import { hostSort } from "./host.js";
import type { SortProblem } from "./problem.js";

export function planArgsort(planner: Planner, problem: SortProblem): void {
  const { x, order } = problem;
  if (order.count === 0) return;
  if (x.count > MAX_INT32) fail("UNSUPPORTED", `up to 2^31 − 1 elements can be sorted in one call, got ${x.count}`);
  planner.reusingScratch(() => solve([gpuSort, hostSort], problem, planner));
}
