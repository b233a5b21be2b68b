import { precisionOf } from "../../../core/dtypes.js";
import { pick, splitLarge } from "../../../engines/split.js";
import { solve } from "../../../runtime/plan/algorithm.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import type { ForwardProblem } from "../problem.js";
import type { AttentionResult, SplitResults } from "../results.js";
import { gpuMerge } from "./gpu.js";
import { hostMerge } from "./host.js";
import { type MergeProblem, viewsOf } from "./problem.js";

export function planMerge(planner: Planner, problem: MergeProblem): void {
  if (problem.output.count === 0) return;
  const views = viewsOf(problem);
  for (const slices of splitLarge(views, [0, 1, 2])) {
    const cut = <R extends AttentionResult>(result: R): R => ({
      ...result,
      output: slices[views.indexOf(result.output)],
      logSumExp: result.logSumExp && slices[views.indexOf(result.logSumExp)],
    });
    solve([gpuMerge, hostMerge], { ...cut(problem), parts: problem.parts.map(cut) }, planner);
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
    launch({ output, logSumExp });
    return;
  }
  const dtype = precisionOf(q.dtype);
  const outputs = planner.scratch({ shape: [splits, ...output.shape], dtype });
  // A row's statistics lie together, since the merge reads them all at once.
  const pairs = planner.scratch({ shape: [...output.shape.slice(0, 3), splits, 2], dtype });
  const statistics = pairs.restride(pairs.shape.slice(0, 4), pairs.strides.slice(0, 4)).permute([3, 0, 1, 2]);
  const steps = [outputs.strides[0], statistics.strides[0]] as const;
  const partials = { output: pick(outputs, 0), logSumExp: pick(statistics, 0), steps, hasMaxAndSum: true };
  launch(partials);
  planMerge(planner, { output, logSumExp, parts: [partials], splits });
}
