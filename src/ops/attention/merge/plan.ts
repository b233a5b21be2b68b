import { precisionOf } from "../../../core/dtypes.js";
import { solve } from "../../../runtime/plan/algorithm.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import type { View } from "../../../runtime/plan/view.js";
import type { AttentionResult, ForwardProblem } from "../problem.js";
import { type SplitResults, unsplit } from "../results.js";
import { gpuMerge } from "./gpu.js";
import { hostMerge } from "./host.js";
import type { MergeProblem } from "./problem.js";

/** Kernels count their work items in 32 bits. */
const MAX_ELEMENTS = 2 ** 30;

export function planMerge(planner: Planner, problem: MergeProblem): void {
  const { shape, count } = problem.output;
  const axis = shape.slice(0, 3).findIndex((size) => size > 1);
  if (count <= MAX_ELEMENTS || axis < 0) {
    if (count > 0) solve([gpuMerge, hostMerge], problem, planner);
    return;
  }
  const middle = Math.floor(shape[axis] / 2);
  for (const [from, to] of [
    [0, middle],
    [middle, shape[axis]],
  ]) {
    const cut = <R extends AttentionResult>(result: R): R => ({
      ...result,
      output: result.output.slice(axis, from, to),
      logSumExp: result.logSumExp?.slice(axis, from, to),
    });
    planMerge(planner, { ...cut(problem), parts: problem.parts.map(cut) });
  }
}

/**
 * Flash decoding: `launch` attends to each of `splits` ranges of the keys on its own, and a second launch merges the
 * partial results. With one split, `launch` writes straight to the results.
 */
export function planInSplits(
  planner: Planner,
  { q, output, logSumExp }: ForwardProblem,
  splits: number,
  launch: (into: SplitResults) => void,
): void {
  if (splits === 1) {
    launch(unsplit({ output, logSumExp }));
    return;
  }
  const dtype = precisionOf(q.dtype);
  const outputs = planner.scratch({ shape: [splits, ...output.shape], dtype });
  // A row's statistics lie together, since the merge reads them all at once.
  const pairs = planner.scratch({ shape: [...output.shape.slice(0, 3), splits, 2], dtype });
  const statistics = pairs.restride(pairs.shape.slice(0, 4), pairs.strides.slice(0, 4)).permute([3, 0, 1, 2]);
  const first = (all: View): View => all.restride(all.shape.slice(1), all.strides.slice(1));
  const steps = [outputs.strides[0], statistics.strides[0]] as const;
  const partials = { output: first(outputs), logSumExp: first(statistics), steps, hasMaxAndSum: true };
  launch(partials);
  planMerge(planner, { output, logSumExp, parts: [partials], splits: splits });
}
