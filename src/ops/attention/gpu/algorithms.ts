import type { RealDType } from "../../../core/dtypes.js";
import { ceilDiv, clamp, range } from "../../../core/integers.js";
import { LAUNCH_SECONDS } from "../../../engines/gpu.js";
import type { Target } from "../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import { planInSplits } from "../merge/plan.js";
import { type ForwardProblem, gpuRows, keysInReach } from "../problem.js";
import { resultArguments, resultSpecOf } from "../results.js";
import { forwardKernel } from "./forward.js";
import { gpuSpecOf, maskRegistersOf, packOf, rowGridOf } from "./grid.js";
import type { GpuSpec } from "./sequence.js";
import {
  type Footprint,
  heightOf,
  residentBlocks,
  secondsPerScore,
  type Tiling,
  tallTilingsOf,
  tileDTypeOf,
  tilingsOf,
} from "./tilings.js";

/** The widest output whose accumulator fits in registers. Wider values are cut into slabs, with a launch for each. */
const MAX_VALUE_DIM = 256;
/** Up to this many rows, one warp takes them all. */
const DECODE_ROWS = 16;
/** A split with fewer keys than this does not repay a block's start-up and its partial result. */
const MIN_SPLIT_KEYS = { decode: 128, prefill: 512 } as const;
const MAX_SPLITS = 256;

function slabsOf(problem: ForwardProblem): ForwardProblem[] {
  const size = problem.v.shape[3];
  return range(ceilDiv(size, MAX_VALUE_DIM)).map((i) => {
    const [v, output] = [problem.v, problem.output].map((view) =>
      view.slice(3, i * MAX_VALUE_DIM, Math.min((i + 1) * MAX_VALUE_DIM, size)),
    );
    return { ...problem, v, output, logSumExp: i === 0 ? problem.logSumExp : undefined };
  });
}

function footprintOf(problem: ForwardProblem, target: Target): Footprint {
  const { q, k, v } = problem;
  // Turing copies through registers. Beside the widest accumulator, only the narrowest tile leaves enough of them.
  const isCrowded = !target.hasAsyncCopy && q.dtype === "f16" && v.shape[3] > 0.75 * MAX_VALUE_DIM;
  return {
    dtype: tileDTypeOf(q.dtype as RealDType, target),
    resident: [gpuRows(q)],
    streamed: [k, v].map(gpuRows),
    accumulators: [gpuRows(v)],
    registersPerScore: Math.max(1 + maskRegistersOf(problem), isCrowded ? 3 : 0),
  };
}

const isDecoding = (problem: ForwardProblem): boolean => packOf(problem) * problem.band.queries <= DECODE_ROWS;

function tilingsFor(problem: ForwardProblem, target: Target): Tiling[] {
  const footprint = footprintOf(problem, target);
  return isDecoding(problem) ? tilingsOf(footprint, target, [1]) : tallTilingsOf(footprint, target);
}

const gridOf = (problem: ForwardProblem, tiling: Tiling, splits?: number) =>
  rowGridOf(problem, packOf(problem), heightOf(tiling), splits);
const specFor = (problem: ForwardProblem, tiling: Tiling): GpuSpec =>
  gpuSpecOf(problem, tiling.dtype, packOf(problem), [heightOf(tiling), tiling.streamed]);

/** Flash decoding: the keys are split among blocks until the GPU is full. */
function splitsOf(problem: ForwardProblem, tiling: Tiling, target: Target): number {
  const room = target.multiprocessors * residentBlocks(tiling, footprintOf(problem, target), target);
  const wanted = Math.min(Math.floor(room / gridOf(problem, tiling).blocks), MAX_SPLITS);
  const keys = keysInReach(problem, problem.band.queries);
  if (isDecoding(problem)) {
    const steps = Math.max(ceilDiv(keys, tiling.streamed), 1);
    const stepsPerSplit = Math.max(ceilDiv(steps, Math.max(wanted, 1)), MIN_SPLIT_KEYS.decode / tiling.streamed);
    // Even a short cache is split, so that a longer one runs the same two kernels.
    return Math.max(ceilDiv(steps, stepsPerSplit), wanted > 1 ? 2 : 1);
  }
  return keys < 4 * problem.band.queries ? 1 : clamp(Math.floor(keys / MIN_SPLIT_KEYS.prefill), 1, Math.max(wanted, 1));
}

function secondsOf(problem: ForwardProblem, tiling: Tiling, target: Target): number {
  const { blocks } = gridOf(problem, tiling);
  const scores = heightOf(tiling) * Math.max(keysInReach(problem, problem.band.queries), 1);
  // Decoding always fills the GPU by splitting. Otherwise a few tall tiles leave multiprocessors without work.
  const waves = isDecoding(problem) ? blocks / target.multiprocessors : ceilDiv(blocks, target.multiprocessors);
  return waves * scores * secondsPerScore(tiling, footprintOf(problem, target), target, specFor(problem, tiling));
}

function planSlab(problem: ForwardProblem, planner: Planner): void {
  const { target } = planner.hardware;
  const tiling = planner.pick("attention tiling", tilingsFor(problem, target), (it) => secondsOf(problem, it, target));
  const splits = splitsOf(problem, tiling, target);
  const { blocks, args } = gridOf(problem, tiling, splits);
  planInSplits(planner, problem, splits, (into) => {
    const spec = { ...specFor(problem, tiling), ...resultSpecOf(into, gpuRows) };
    planner.launch(forwardKernel(spec, tiling), blocks, { ...args, ...resultArguments(into) });
  });
}

export const gpuForward: Algorithm<ForwardProblem> = defineAlgorithm("attention/flash", "gpu", {
  name: "flash",
  obstacle: (problem, { target }) =>
    slabsOf(problem).every((slab) => tilingsFor(slab, target).length > 0)
      ? undefined
      : `heads of ${problem.q.shape[3]} in ${problem.q.dtype} do not fit the shared memory of ${target.name}`,
  cost(problem, hardware) {
    const { target } = hardware;
    const slabs = slabsOf(problem);
    const times = tilingsFor(slabs[0], target).map(
      (it) => secondsOf(slabs[0], it, target) / splitsOf(slabs[0], it, target),
    );
    return LAUNCH_SECONDS + slabs.length * Math.min(...times);
  },
  plan(problem, planner) {
    for (const slab of slabsOf(problem)) planner.reusingScratch(() => planSlab(slab, planner));
  },
});
