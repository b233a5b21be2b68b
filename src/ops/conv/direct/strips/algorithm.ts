// For large channels-last depthwise layers, which wait for memory: nearly every pixel is read once.

import type { Hardware } from "../../../../backends/backend.js";
import { blocksBySharedMemory, type Target } from "../../../../compiler/ptx/targets.js";
import { memoize } from "../../../../core/collections.js";
import { sizeOf } from "../../../../core/dtypes.js";
import { ceilDiv, ceilPowerOfTwo, clamp } from "../../../../core/integers.js";
import { LAUNCH_SECONDS, offsetOf, overlapped, SATURATING_BYTES } from "../../../../engines/gpu.js";
import { bytesOf } from "../../../../engines/views.js";
import { block, comment, divisor, kernel, shared, u8, unravel, Vec } from "../../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../../runtime/plan/algorithm.js";
import type { ConvProblem } from "../../problem.js";
import { destinationArguments, destinationParams } from "../problem.js";
import { type Cut, cutIntoStrips, issuingSeconds, stripArguments } from "./cut.js";
import { depthwiseStage } from "./depthwise.js";
import { startRing } from "./ring.js";
import {
  CHUNK_BYTES,
  type StripSpec,
  stageBytesOf,
  stripObstacle,
  stripParams,
  stripShape,
  stripSpecs,
} from "./spec.js";
import { pixelOf } from "./walk.js";

const THREADS = 128;
/** With fewer lanes, the pixels of a stage would meet in its banks. */
const CHOICES = { lanes: [4, 8, 16], runs: [2, 1], rows: [4, 2, 1] } as const;

/** A block takes a slab of the channels along one stretch. Each thread stores its own 16 bytes of a pixel. */
const depthwiseStripKernel = memoize((spec: StripSpec, resident: number) => {
  const { element, window, threads, rows, stages } = spec;
  const { channels, columns } = stripShape(spec);
  const stageBytes = stageBytesOf(spec);
  const name = `depthwise_strips_${element}_${rows}x${columns}x${channels}`;
  const params = { ...stripParams(spec), ...destinationParams(2, element, undefined), slabs: divisor };

  return kernel({ name, threads, params, minBlocks: resident }, (p) => {
    // Blocks that share pixels are neighbours, so that they want the parts of a line at about the same time.
    const [stretch, slab] = unravel(block.x, [p.slabs]);
    const work = { stretch, firstChannel: slab.mul(channels) };

    comment("Fill all stages but one, and load the filters through that.");
    const ring = startRing(spec, p, work, shared(u8, stages * stageBytes, { align: 128 }), stageBytes);
    const depthwise = depthwiseStage(spec, p, work, ring.spare);

    ring.forEachIteration((iteration, stage) =>
      depthwise(iteration, stage, ({ row, run, inRun, channel }, values) => {
        const { y, x, exists } = pixelOf(p, iteration, row, run.mul(window.run).add(inRun));
        const mask = exists.and(channel.lt(p.depthwise.filters)).and(iteration.isLeadIn.not());
        const { data, strides } = p.output;
        const offset = offsetOf([iteration.image, channel, y, x], [strides[0], 1, strides[2], strides[3]]);
        data.store(offset, Vec.of(values).to(data.type), { mask });
      }),
    );
  });
});

interface Schedule {
  readonly spec: StripSpec;
  readonly cut: Cut;
  /** The blocks that a multiprocessor holds at once. */
  readonly resident: number;
  /** A block takes one slab of channels along one stretch of steps. */
  readonly slabs: number;
  readonly stretches: number;
}

/** With up to this many accumulators per row, a thread needs at most 168 registers, so a third block fits. */
const FEW_SUMS = 8;
/** A block waits this long for its first rows and its filters. The first wave's wait is part of any launch. */
const START_SECONDS = 1e-6;

function residentBlocks(spec: StripSpec, target: Target): number {
  const byRegisters = spec.window.run * spec.window.width <= FEW_SUMS ? 3 : 2;
  return Math.min(byRegisters, blocksBySharedMemory(target, spec.stages * stageBytesOf(spec)));
}

/** How many stretches begin below the top of a strip, and so read rows that the stretch before has read. */
function startsWithin({ steps, stripSteps }: Cut, stretches: number): number {
  const each = steps / stretches;
  const whole = steps / stripSteps;
  if (each % stripSteps === 0) return 0;
  return Number.isInteger(each) && stripSteps % each === 0 ? stretches - whole : stretches - 1;
}

/** All multiprocessors share the memory, whose throughput depends on the bytes in flight. */
function streamingSeconds({ geometry, x, output }: ConvProblem, schedule: Schedule, target: Target): number {
  const { multiprocessors } = target;
  const { spec, cut, resident, slabs, stretches } = schedule;
  const { down, across, rows, stages } = spec;
  const [vertical, horizontal] = geometry.axes;
  const rowsAgain = (startsWithin(cut, stretches) * (down.taps - down.stride)) / cut.strips;
  const columnsAgain = (cut.strips - 1) * (across.taps - across.stride);
  const pixelBytes = geometry.groups * sizeOf(x.dtype);
  const readBytes = (geometry.images * vertical.input + rowsAgain) * (horizontal.input + columnsAgain) * pixelBytes;
  const stepBytes = (rows * down.stride * cut.stripColumns * across.stride * pixelBytes) / slabs;
  const inFlight = Math.min(slabs * stretches, resident * multiprocessors) * (stages - 1) * stepBytes;
  return (
    (readBytes + bytesOf([output])) / (target.rates.bytes * Math.min(multiprocessors, inFlight / SATURATING_BYTES))
  );
}

function secondsOf(problem: ConvProblem, schedule: Schedule, target: Target): number {
  const { spec, cut, resident, slabs, stretches } = schedule;
  const blocksEach = ceilDiv(slabs * stretches, target.multiprocessors);
  const waves = ceilDiv(blocksEach, resident);
  const stepsEach = ceilDiv(cut.steps, stretches);
  const leadIns = (cut.steps / cut.stripSteps + startsWithin(cut, stretches)) / stretches;
  // One block's warps issue no faster for being alone.
  const arithmetic = Math.max(blocksEach, 2 * waves) * issuingSeconds(spec, stepsEach, leadIns, target);
  return (
    (waves - 1) * START_SECONDS + overlapped(streamingSeconds(problem, schedule, target), arithmetic, waves * stepsEach)
  );
}

/** Whole strips and their halves or quarters read the fewest rows twice. An even share keeps every block resident. */
function schedulesOf(problem: ConvProblem, spec: StripSpec, target: Target): Schedule[] {
  const resident = residentBlocks(spec, target);
  if (resident === 0) return [];
  const cut = cutIntoStrips(problem.geometry, spec);
  const slabs = ceilDiv(problem.geometry.groups, stripShape(spec).channels);
  const inParts = [1, 2, 4].map((parts) => (parts * cut.steps) / cut.stripSteps);
  const even = [2, resident].map((blocks) => Math.floor((blocks * target.multiprocessors) / slabs));
  const counts = new Set([...inParts, ...even].map((count) => clamp(count, 1, cut.steps)));
  return [...counts].map((stretches) => ({ spec, cut, resident, slabs, stretches }));
}

function schedulesFor(problem: ConvProblem, { target }: Hardware): Schedule[] {
  const width = CHUNK_BYTES / sizeOf(problem.x.dtype);
  const mostLanes = Math.max(ceilPowerOfTwo(problem.geometry.groups / width), CHOICES.lanes[0]);
  return CHOICES.lanes
    .filter((lanes) => lanes <= mostLanes)
    .flatMap((lanes) => CHOICES.runs.map((run) => ({ width, run, lanes })))
    .flatMap((assignment) => CHOICES.rows.flatMap((rows) => stripSpecs(problem, assignment, THREADS, rows)))
    .flatMap((spec) => schedulesOf(problem, spec, target));
}

export const depthwiseStrips: Algorithm<ConvProblem> = defineAlgorithm("conv/strips", "gpu", {
  name: "direct",
  obstacle(problem, hardware) {
    const { x, output, epilogue } = problem;
    if (x.dtype === "f64" || output.dtype !== x.dtype) return "strips take and give one of f32, f16 and bf16";
    // Nothing would hide the latency of loading the residual.
    if (epilogue.addend) return "strips add no residual";
    if (output.count === 0 || output.widthAlong(1) * sizeOf(x.dtype) < CHUNK_BYTES)
      return "strips need a result whose channels are contiguous and aligned";
    return stripObstacle(problem, hardware);
  },
  cost: (problem, hardware) =>
    LAUNCH_SECONDS + Math.min(...schedulesFor(problem, hardware).map((it) => secondsOf(problem, it, hardware.target))),
  plan(problem, planner) {
    const { spec, cut, resident, slabs, stretches } = planner.pick(
      "depthwise strips",
      schedulesFor(problem, planner.hardware),
      (it) => secondsOf(problem, it, planner.hardware.target),
      ({ spec: { window, rows, stages }, stretches }) => ({
        lanes: window.lanes,
        run: window.run,
        rows,
        stages,
        stretches,
      }),
    );
    planner.launch(depthwiseStripKernel(spec, resident), slabs * stretches, {
      ...stripArguments(problem, cut, stretches),
      ...destinationArguments(problem),
      slabs,
    });
  },
});
