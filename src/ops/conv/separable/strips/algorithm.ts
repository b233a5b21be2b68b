// For the wide, shallow layers that wait for memory: those whose pointwise weights fit in shared memory.

import type { Hardware } from "../../../../backends/backend.js";
import type { Target } from "../../../../compiler/ptx/targets.js";
import { sizeOf } from "../../../../core/dtypes.js";
import { ceilDiv, ceilPowerOfTwo } from "../../../../core/integers.js";
import { accessWidth, operandSpec } from "../../../../engines/gemm/operand.js";
import { resultSpec, resultWidth } from "../../../../engines/gemm/result.js";
import { LAUNCH_SECONDS, SATURATING_BYTES } from "../../../../engines/gpu.js";
import { Mma } from "../../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../../runtime/plan/algorithm.js";
import { sizeObstacle } from "../../direct/problem.js";
import { cutIntoStrips, issuingSeconds, stripArguments } from "../../direct/strips/cut.js";
import { stripObstacle, stripSpecs } from "../../direct/strips/spec.js";
import { filterCount, type Geometry } from "../../geometry.js";
import { pointwiseArguments, productOf, type SeparableProblem } from "../problem.js";
import { stripKernel } from "./kernel.js";
import { CHUNK, type FusedSpec, fusedLayout } from "./spec.js";

const THREADS = 256;
/** A thread's channels in the depthwise stage. Their nine weights each stay in its registers. */
const THREAD_CHANNELS = 4;
/** More would leave a strip too few columns. */
const MOST_CHANNELS = 256;
/** Fewer channels or filters are rounded up to these, so that all threads have a share of each stage. */
const LEAST = { channels: 32, filters: 32, sums: 16 * THREADS } as const;
/** The most pointwise accumulators that fit in registers beside the depthwise stage's weights and accumulators. */
const MOST_SUMS = 64 * THREADS;
const CHOICES = { runs: [4, 2], rows: [4, 2, 1] } as const;

function shapeObstacle(problem: SeparableProblem, hardware: Hardware): string | undefined {
  const { geometry, x } = problem.depthwise;
  if (sizeOf(x.dtype) !== 2 || geometry.groups > MOST_CHANNELS)
    return `fused strips need f16 or bf16, and up to ${MOST_CHANNELS} channels`;
  const obstacle = stripObstacle(problem.depthwise, hardware);
  if (obstacle) return obstacle;
  const { b: weights, result } = productOf(problem);
  const isWide =
    result.channelsAlong === "columns" &&
    [accessWidth(weights, operandSpec(weights).major), resultWidth(result)].every((it) => it >= CHUNK);
  return isWide ? sizeObstacle(problem.pointwise.geometry) : "strips need channels that are contiguous and aligned";
}

function legalSpecs(problem: SeparableProblem, target: Target): FusedSpec[] {
  const { depthwise } = problem;
  const { b: weights, result, n, k } = productOf(problem);
  const channels = Math.max(ceilPowerOfTwo(k), LEAST.channels);
  const common = {
    weights: { ...operandSpec(weights), width: CHUNK },
    result: resultSpec(result),
    hasSpareChannels: channels > k,
  };
  const lanes = channels / THREAD_CHANNELS;
  return CHOICES.runs
    .flatMap((run) => CHOICES.rows.map((rows) => ({ run, rows, pixels: (rows * run * THREADS) / lanes })))
    .flatMap(({ run, rows, pixels }) => {
      // Every thread copies a chunk of the weights at least.
      const filters = Math.max(ceilPowerOfTwo(n), LEAST.filters, LEAST.sums / pixels, (THREADS * CHUNK) / channels);
      if (pixels < Mma.ROWS || pixels * filters > MOST_SUMS) return [];
      const assignment = { width: THREAD_CHANNELS, run, lanes };
      return stripSpecs(depthwise, assignment, THREADS, rows).map((strips) => ({ ...strips, ...common, filters }));
    })
    .filter((spec) => fusedLayout(spec).bytes <= target.sharedBytes);
}

/** The share of the tensor cores' peak that is left beside their reads and the epilogue, as for the largest tiles. */
const TENSOR_EFFICIENCY = 0.6;

function schedule(geometry: Geometry, filters: number, spec: FusedSpec, target: Target) {
  const { down, across, rows, stages } = spec;
  const { channels, pixels, weightBytes, stageBytes } = fusedLayout(spec);
  const cut = cutIntoStrips(geometry, spec);
  const { stripColumns, stripSteps, steps } = cut;
  const blocks = Math.min(steps, target.multiprocessors);
  const stepsEach = ceilDiv(steps, blocks);
  const leadIns = 1 + (stepsEach - 1) / stripSteps;

  const rowsRead = stepsEach * rows * down.stride + leadIns * (down.taps - down.stride);
  const read = rowsRead * ((stripColumns - 1) * across.stride + across.taps) * geometry.groups;
  const written = stepsEach * rows * stripColumns * filters;
  const busyShare = Math.min(1, ((stages - 1) * stageBytes) / SATURATING_BYTES);
  const streaming = ((read + written) * sizeOf(spec.element)) / (target.rates.bytes * busyShare);
  const firstBytes = (read / stepsEach) * sizeOf(spec.element);
  const products = (2 * stepsEach * pixels * channels * spec.filters) / (target.rates.mma[2] * TENSOR_EFFICIENCY);
  const arithmetic = issuingSeconds(spec, stepsEach, leadIns, target) + products;
  // Copies overlap arithmetic, except for the first rows' copy and the last rows' arithmetic.
  const walking = Math.max(firstBytes / target.rates.bytes + arithmetic, streaming + arithmetic / stepsEach);
  const seconds = weightBytes / target.rates.cachedBytes + walking;
  return { spec, cut, blocks, seconds };
}

const schedulesFor = (problem: SeparableProblem, { target }: Hardware) =>
  legalSpecs(problem, target).map((spec) =>
    schedule(problem.depthwise.geometry, filterCount(problem.pointwise.geometry), spec, target),
  );

export const gpuStrips: Algorithm<SeparableProblem> = defineAlgorithm("separable/strips", "gpu", {
  name: "fused",
  obstacle: (problem, hardware) =>
    shapeObstacle(problem, hardware) ??
    (legalSpecs(problem, hardware.target).length > 0 ? undefined : "no strip fits a multiprocessor"),
  cost: (problem, hardware) =>
    LAUNCH_SECONDS + Math.min(...schedulesFor(problem, hardware).map(({ seconds }) => seconds)),
  plan(problem, planner) {
    const { spec, cut, blocks } = planner.pick(
      "separable strips",
      schedulesFor(problem, planner.hardware),
      ({ seconds }) => seconds,
      ({ spec: { window, rows, stages } }) => ({ run: window.run, rows, stages }),
    );
    const args = { ...stripArguments(problem.depthwise, cut, blocks), ...pointwiseArguments(problem) };
    planner.launch(stripKernel(spec), blocks, args);
  },
});
