import type { RealDType } from "../../../core/dtypes.js";
import { ceilDiv } from "../../../core/integers.js";
import { withBestTiling } from "../../../engines/gpu.js";
import type { Target } from "../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import { gpuSpecOf, rowGridOf } from "../gpu/grid.js";
import { type GpuSpec, masksEveryScore } from "../gpu/sequence.js";
import { type ForwardProblem, gpuRows, keysInReach } from "../problem.js";
import { resultArguments, resultSpecOf } from "../results.js";
import { HEIGHT, type HopperTiling, hopperKernel, tileColumnsOf } from "./kernel.js";

const MAX_DIM = 256;
/** With fewer queries than one warpgroup has rows, packing heads on `mma.sync` is better. */
const MIN_QUERIES = HEIGHT / 2;
/** How many of a consumer's registers the output's accumulator, the scores and the weights may take. */
const REGISTER_BUDGET = 176;
/** Shared memory for the barriers, and for aligning the tiles. */
const SPARE_BYTES = 3072;
/** The share of the tensor cores' peak that is left beside the softmax. */
const EFFICIENCY = 0.625;

function specFor(problem: ForwardProblem, { keys }: HopperTiling): GpuSpec {
  const spec = gpuSpecOf(problem, problem.q.dtype as RealDType, 1, [HEIGHT, keys]);
  // With lengths the tiles are laid out from the last key, and so straddle the blocks.
  return { ...spec, tilesFitBlocks: spec.tilesFitBlocks && !spec.hasLengths };
}

function tilingsFor(problem: ForwardProblem, target: Target): HopperTiling[] {
  const [dim, valueDim] = [problem.k, problem.v].map((view) => tileColumnsOf(gpuRows(view)));
  return [128, 64, 32]
    .flatMap((keys) => [2, 3].map((stages) => ({ keys, stages })))
    .filter((tiling) => {
      const registersPerScore = masksEveryScore(specFor(problem, tiling)) ? 3 : 1.5;
      const bytes = 2 * (HEIGHT * dim + tiling.stages * tiling.keys * (dim + valueDim)) + SPARE_BYTES;
      return bytes <= target.sharedBytes && (valueDim + registersPerScore * tiling.keys) / 2 <= REGISTER_BUDGET;
    });
}

function secondsOf(problem: ForwardProblem, { keys }: HopperTiling, target: Target): number {
  const depth = tileColumnsOf(gpuRows(problem.k)) + tileColumnsOf(gpuRows(problem.v));
  const waves = ceilDiv(rowGridOf(problem, 1, HEIGHT).blocks, target.multiprocessors);
  const flops = 2 * HEIGHT * keysInReach(problem, HEIGHT) * depth * (1 + 16 / keys);
  return (waves * flops) / (EFFICIENCY * target.rates.wgmma);
}

export const hopperForward: Algorithm<ForwardProblem> = defineAlgorithm("attention/flash-wgmma", "gpu", {
  name: "flash-wgmma",
  obstacle(problem, { target }) {
    const { q, k, v, table, band, capacity } = problem;
    if (!target.hasWgmma) return "wgmma needs sm_90a";
    if (![q, k, v].every(({ dtype }) => dtype === q.dtype && (dtype === "f16" || dtype === "bf16")))
      return "wgmma takes q, k and v all in f16 or all in bf16";
    if (table || ![q, k, v].every((view) => view.widthAlong(3) === 8 && view.shape[3] <= MAX_DIM))
      return `TMA takes unpaged rows of up to ${MAX_DIM} elements, aligned to 16 bytes`;
    return band.queries < MIN_QUERIES || capacity === 0 ? "there are too few queries or keys" : undefined;
  },
  ...withBestTiling<ForwardProblem, HopperTiling>("attention tiling", (problem, target) => ({
    all: tilingsFor(problem, target),
    seconds: (tiling) => secondsOf(problem, tiling, target),
    plan(planner, tiling) {
      const { q, k, v } = problem;
      const { blocks, args } = rowGridOf(problem, 1, HEIGHT);
      const spec = { ...specFor(problem, tiling), ...resultSpecOf(problem, gpuRows) };
      planner.launch(hopperKernel(spec, tiling), blocks, { maps: { q, k, v }, ...args, ...resultArguments(problem) });
    },
  })),
});
