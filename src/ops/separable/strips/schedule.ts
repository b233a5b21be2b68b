// How the steps are shared among the multiprocessors, and how long the busiest takes.
import { sizeOf } from "../../../core/dtypes.js";
import { ceilDiv } from "../../../core/integers.js";
import type { Target } from "../../../ptx/targets.js";
import type { Geometry } from "../../conv/geometry.js";
import { GPU, peakFlops, SATURATING_BYTES } from "../../engines/gpu.js";
import { carriedRows, type StripSpec, stripLayout, THREADS } from "./spec.js";

export interface Schedule {
  readonly spec: StripSpec;
  readonly strips: number;
  readonly stripColumns: number;
  readonly stripSteps: number;
  readonly steps: number;
  readonly blocks: number;
  readonly seconds: number;
}

/** What a thread issues beside its multiply-adds, by the machine code: for each value, and for a whole row or turn. */
const INSTRUCTIONS = { read: 1.25, finished: 2.75, row: 15, turn: 200 } as const;
/** The share of the tensor cores' peak that is left beside their reads and the epilogue, as for the largest tiles. */
const TENSOR_EFFICIENCY = 0.6;

function arithmeticSeconds(spec: StripSpec, steps: number, leadIns: number): number {
  const { window, down, across, rows, filters } = spec;
  const { channels, pixels, span } = stripLayout(spec);
  const read = down.stride * (span + across.taps - across.stride) * INSTRUCTIONS.read;
  const row = INSTRUCTIONS.row + window.width * (read + window.run * (down.taps * across.taps + INSTRUCTIONS.finished));
  const step = INSTRUCTIONS.turn + rows * row;
  const leadIn = INSTRUCTIONS.turn + carriedRows(down) * row;
  // An A100 issues two instructions in the time of a multiply-add. Eight warps fill some three quarters of those slots.
  const issuing = (2 * THREADS * (steps * step + leadIns * leadIn)) / (1.5 * GPU.fmaFlops);
  return issuing + (2 * steps * pixels * channels * filters) / (peakFlops("mma", 2) * TENSOR_EFFICIENCY);
}

export function schedule(
  { images, groups, axes: [vertical, horizontal] }: Geometry,
  filters: number,
  spec: StripSpec,
  target: Target,
): Schedule {
  const { down, across, rows, stages } = spec;
  const { columns, weightBytes, stageBytes } = stripLayout(spec);
  const [stripSteps, strips] = [ceilDiv(vertical.output, rows), ceilDiv(horizontal.output, columns)];
  const [stripColumns, steps] = [ceilDiv(horizontal.output, strips), images * strips * stripSteps];
  const blocks = Math.min(steps, target.multiprocessors);
  const stepsEach = ceilDiv(steps, blocks);
  const leadIns = 1 + (stepsEach - 1) / stripSteps;

  const rowsRead = stepsEach * rows * down.stride + leadIns * (down.taps - down.stride);
  const read = rowsRead * ((stripColumns - 1) * across.stride + across.taps) * groups;
  const written = stepsEach * rows * stripColumns * filters;
  const busyShare = Math.min(1, ((stages - 1) * stageBytes) / SATURATING_BYTES);
  const streaming = ((read + written) * sizeOf(spec.element)) / (GPU.bytesPerSecond * busyShare);
  const firstBytes = (read / stepsEach) * sizeOf(spec.element);
  const arithmetic = arithmeticSeconds(spec, stepsEach, leadIns);
  // Copies and arithmetic run side by side, but for the first rows' copy and the last rows' arithmetic.
  const overlapped = Math.max(firstBytes / GPU.bytesPerSecond + arithmetic, streaming + arithmetic / stepsEach);
  const seconds = weightBytes / GPU.cachedBytesPerSecond + overlapped;
  return { spec, strips, stripColumns, stripSteps, steps, blocks, seconds };
}
