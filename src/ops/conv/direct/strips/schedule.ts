// How many blocks share a depthwise convolution's steps, and how long they take.

import { blocksBySharedMemory, type Target } from "../../../../compiler/ptx/targets.js";
import { sizeOf } from "../../../../core/dtypes.js";
import { ceilDiv } from "../../../../core/integers.js";
import { overlapped, SATURATING_BYTES } from "../../../../engines/gpu.js";
import type { ConvProblem } from "../../problem.js";
import { byteCount } from "../problem.js";
import { type Cut, cutIntoStrips, issuingSeconds } from "./cut.js";
import { type StripSpec, stageBytesOf, stripShape } from "./spec.js";

export interface Schedule {
  readonly spec: StripSpec;
  readonly cut: Cut;
  /** The blocks that a multiprocessor holds at once. */
  readonly resident: number;
  /** A block takes one slab of channels along one stretch of steps. */
  readonly slabs: number;
  readonly stretches: number;
  readonly seconds: number;
}

/** A thread needs 168 registers at most with up to this many sums to a row, so that a third block fits. */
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

type Sharing = Omit<Schedule, "seconds">;

/** Memory is shared by all multiprocessors, and is as busy as the copies on their way keep it. */
function streamingSeconds({ geometry, x, output }: ConvProblem, sharing: Sharing, target: Target): number {
  const { multiprocessors } = target;
  const { spec, cut, resident, slabs, stretches } = sharing;
  const { down, across, rows, stages } = spec;
  const [vertical, horizontal] = geometry.axes;
  const rowsAgain = (startsWithin(cut, stretches) * (down.taps - down.stride)) / cut.strips;
  const columnsAgain = (cut.strips - 1) * (across.taps - across.stride);
  const pixelBytes = geometry.groups * sizeOf(x.dtype);
  const readBytes = (geometry.images * vertical.input + rowsAgain) * (horizontal.input + columnsAgain) * pixelBytes;
  const stepBytes = (rows * down.stride * cut.stripColumns * across.stride * pixelBytes) / slabs;
  const inFlight = Math.min(slabs * stretches, resident * multiprocessors) * (stages - 1) * stepBytes;
  return (
    (readBytes + byteCount(output)) / (target.rates.bytes * Math.min(multiprocessors, inFlight / SATURATING_BYTES))
  );
}

function secondsOf(problem: ConvProblem, sharing: Sharing, target: Target): number {
  const { spec, cut, resident, slabs, stretches } = sharing;
  const blocksEach = ceilDiv(slabs * stretches, target.multiprocessors);
  const waves = ceilDiv(blocksEach, resident);
  const stepsEach = ceilDiv(cut.steps, stretches);
  const leadIns = (cut.steps / cut.stripSteps + startsWithin(cut, stretches)) / stretches;
  // One block's warps issue no faster for being alone.
  const arithmetic = Math.max(blocksEach, 2 * waves) * issuingSeconds(spec, stepsEach, leadIns, target);
  return (
    (waves - 1) * START_SECONDS + overlapped(streamingSeconds(problem, sharing, target), arithmetic, waves * stepsEach)
  );
}

/** Whole strips and their halves or quarters read the fewest rows twice. An even share keeps every block resident. */
export function schedulesOf(problem: ConvProblem, spec: StripSpec, target: Target): Schedule[] {
  const resident = residentBlocks(spec, target);
  if (resident === 0) return [];
  const cut = cutIntoStrips(problem.geometry, spec);
  const slabs = ceilDiv(problem.geometry.groups, stripShape(spec).channels);
  const inParts = [1, 2, 4].map((parts) => (parts * cut.steps) / cut.stripSteps);
  const even = [2, resident].map((blocks) => Math.floor((blocks * target.multiprocessors) / slabs));
  const counts = new Set([...inParts, ...even].map((count) => Math.min(Math.max(count, 1), cut.steps)));
  return [...counts].map((stretches) => {
    const sharing = { spec, cut, resident, slabs, stretches };
    return { ...sharing, seconds: secondsOf(problem, sharing, target) };
  });
}
