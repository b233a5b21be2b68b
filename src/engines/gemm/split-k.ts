// Split-K. A product with few tiles and a long K would leave most of a GPU idle, so several blocks share each tile's K,
// and a second launch adds up their partial results.
import type { Hardware } from "../../backends/backend.js";
import { sizeOf } from "../../core/dtypes.js";
import { ceilDiv, roundUp } from "../../core/integers.js";
import { type Algorithm, defineAlgorithm, obstacleOf } from "../../runtime/plan/algorithm.js";
import { type Allocate, unallocated } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import { NO_EPILOGUE } from "../epilogue.js";
import { streamingCost } from "../gpu.js";
import { type GemmProblem, PART_MULTIPLE } from "./problem.js";
import { describeResult } from "./result.js";
import { skinnyObstacle, toSkinny } from "./skinny/problem.js";
import { planSplitKReduce } from "./sm80/split-k-reduce.js";

const PART_COUNTS = [2, 4, 8, 16, 32];
/** A shorter part would spend its time filling the pipeline. */
const MIN_PART_DEPTH = 256;
/** The outputs of an efficient tile. With more than this for each multiprocessor, the GPU is full without a split. */
const TILE_OUTPUTS = 128 * 128;

function partDepths({ k }: GemmProblem): number[] {
  const depths = PART_COUNTS.map((parts) => roundUp(ceilDiv(k, parts), 2 * PART_MULTIPLE));
  return [...new Set(depths)].filter((depth) => depth >= MIN_PART_DEPTH && depth < k);
}

function split(problem: GemmProblem, partDepth: number, allocate: Allocate): { parts: GemmProblem; partials: View } {
  const { batches, m, n, k, precision } = problem;
  const parts = ceilDiv(k, partDepth);
  const partials = allocate({ shape: [batches * parts, m, n], dtype: precision });
  const byPart = partials.restride([parts, batches, m, n], [m * n, parts * m * n, n, 1]);
  return { partials, parts: { ...problem, parts, partDepth, result: describeResult(byPart, NO_EPILOGUE, 2, 1) } };
}

export function withSplitK(tiled: Algorithm<GemmProblem>): Algorithm<GemmProblem> {
  const costOf = (problem: GemmProblem, hardware: Hardware, partDepth: number): number => {
    const { parts, partials } = split(problem, partDepth, unallocated);
    return tiled.cost(parts, hardware) + streamingCost(hardware, 2 * partials.count * sizeOf(partials.dtype));
  };
  return defineAlgorithm(`${tiled.id}-split`, "gpu", {
    name: `${tiled.name}-split`,
    obstacle(problem, hardware) {
      const [partDepth] = partDepths(problem);
      if (problem.batches * problem.m * problem.n > TILE_OUTPUTS * hardware.target.multiprocessors)
        return "there is work enough without a split";
      if (!skinnyObstacle(toSkinny(problem))) return "the skinny kernels split such a product themselves";
      return partDepth
        ? obstacleOf(tiled, split(problem, partDepth, unallocated).parts, hardware)
        : "the depth is too short to split";
    },
    cost: (problem, hardware) => Math.min(...partDepths(problem).map((depth) => costOf(problem, hardware, depth))),
    plan(problem, planner) {
      const partDepth = planner.pick("part depth", partDepths(problem), (depth) =>
        costOf(problem, planner.hardware, depth),
      );
      const { parts, partials } = split(problem, partDepth, (spec) => planner.scratch(spec));
      tiled.plan(parts, planner);
      planSplitKReduce(problem, partials, planner);
    },
  });
}
