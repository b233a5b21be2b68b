// For the wide, shallow layers that wait for memory: those whose pointwise weights fit in shared memory.
import type { Hardware } from "../../../backends/backend.js";
import { type RealDType, sizeOf } from "../../../core/dtypes.js";
import { ceilPowerOfTwo } from "../../../core/integers.js";
import { Mma } from "../../../kernel.js";
import type { Target } from "../../../ptx/targets.js";
import type { Algorithm } from "../../../runtime/algorithm.js";
import type { View } from "../../../runtime/view.js";
import { windowSpec } from "../../conv/direct/gpu/spec.js";
import { filterCount, filteringArguments, pixelCount, sizeObstacle } from "../../conv/direct/problem.js";
import { ptxCost } from "../../engines/gpu.js";
import { accessWidth, operandArguments, operandSpec } from "../../engines/matrix/operand.js";
import { resultArguments, resultSpec, resultWidth } from "../../engines/matrix/result.js";
import { productOf, type SeparableProblem } from "../problem.js";
import { stripKernel } from "./kernel.js";
import { type Schedule, schedule } from "./schedule.js";
import { CHUNK, carriedRows, type StripSpec, stripLayout, THREAD_CHANNELS, THREADS } from "./spec.js";

/** More taps would not fit in the registers, and more channels would leave a strip too few columns. */
const LIMITS = { taps: 3, stride: 2, channels: 256 } as const;
/** Fewer channels or filters are rounded up to these, so that all threads have a share of each stage. */
const LEAST = { channels: 32, filters: 32, sums: 16 * THREADS } as const;
/** What the registers hold beside the depthwise stage's weights and sums. */
const MOST_SUMS = 64 * THREADS;
const CHOICES = { runs: [4, 2], rows: [4, 2, 1], stages: [2, 3, 4] } as const;

function shapeObstacle(problem: SeparableProblem, { target }: Hardware): string | undefined {
  const { geometry, x } = problem.depthwise;
  if (target.arch < 80 || sizeOf(x.dtype) !== 2) return "strips need f16 or bf16, and sm_80 or later";
  const isShort = geometry.axes.every(
    ({ taps, stride, dilation }) => dilation === 1 && taps <= LIMITS.taps && stride <= Math.min(taps, LIMITS.stride),
  );
  if (geometry.axes.length !== 2 || !isShort) return "strips need a window of up to 3×3 that skips no pixel";
  if (geometry.outputChannels !== 1 || geometry.groups > LIMITS.channels)
    return `strips need a multiplier of one, and up to ${LIMITS.channels} channels`;
  const { b: weights, result } = productOf(problem);
  const isWide =
    result.channelsAlong === "columns" &&
    [x.widthAlong(1), accessWidth(weights, operandSpec(weights).major), resultWidth(result)].every((it) => it >= CHUNK);
  return isWide ? sizeObstacle(problem.pointwise.geometry) : "strips need channels that are contiguous and aligned";
}

function legalSpecs(problem: SeparableProblem, target: Target): StripSpec[] {
  const { depthwise } = problem;
  const { b: weights, result, n, k } = productOf(problem);
  const channels = Math.max(ceilPowerOfTwo(k), LEAST.channels);
  const [down, across] = depthwise.geometry.axes.map(({ taps, stride }) => ({ taps, stride }));
  const common = {
    element: depthwise.x.dtype as RealDType,
    down,
    across,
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
      if (pixels < Mma.ROWS || pixels * filters > MOST_SUMS || carriedRows(down) > rows) return [];
      const window = windowSpec(depthwise, { width: THREAD_CHANNELS, run, lanes });
      return CHOICES.stages.map((stages) => ({ ...common, window, filters, rows, stages }));
    })
    .filter((spec) => stripLayout(spec).bytes <= target.sharedBytes);
}

const schedulesFor = (problem: SeparableProblem, { target }: Hardware): Schedule[] =>
  legalSpecs(problem, target).map((spec) =>
    schedule(problem.depthwise.geometry, filterCount(problem.pointwise.geometry), spec, target),
  );

/** A copy of padding reads nothing, but still has an address. The stride of an axis of one could misalign that. */
function alignedInPadding(x: View): View {
  return x.restride(
    x.shape,
    x.strides.map((stride, axis) => (x.shape[axis] > 1 ? stride : 0)),
  );
}

export const gpuStrips: Algorithm<SeparableProblem> = {
  name: "fused",
  obstacle: (problem, hardware) =>
    shapeObstacle(problem, hardware) ??
    (legalSpecs(problem, hardware.target).length > 0 ? undefined : "no strip fits a multiprocessor"),
  cost: (problem, hardware) =>
    ptxCost(hardware, Math.min(...schedulesFor(problem, hardware).map(({ seconds }) => seconds))),
  plan(problem, planner) {
    const { spec, strips, stripColumns, stripSteps, steps, blocks } = planner.pick(
      "separable strips",
      schedulesFor(problem, planner.hardware),
      ({ seconds }) => seconds,
      ({ spec: { window, rows, stages } }) => ({ run: window.run, rows, stages }),
    );
    const [{ b: weights, result }, { geometry }] = [productOf(problem), problem.pointwise];
    planner.launch(stripKernel(spec), blocks, {
      depthwise: filteringArguments({ ...problem.depthwise, x: alignedInPadding(problem.depthwise.x) }),
      weights: operandArguments(weights),
      result: resultArguments(result),
      pixels: pixelCount(geometry),
      filters: filterCount(geometry),
      strips,
      stripColumns,
      stripSteps,
      stripTurns: stripSteps + 1,
      blockSteps: Math.floor(steps / blocks),
      longBlocks: steps % blocks,
    });
  },
};
