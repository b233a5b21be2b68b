// A channels-last depthwise convolution, cut into strips of columns that a block walks down, a few rows at a step.
import type { Hardware } from "../../../../backends/backend.js";
import { type RealDType, sizeOf } from "../../../../core/dtypes.js";
import { ceilDiv, roundUp } from "../../../../core/integers.js";
import { divisor, type ParamsOf, u32 } from "../../../../kernel.js";
import { stagingElements } from "../gpu/filters.js";
import { type Assignment, type WindowSpec, windowSpec } from "../gpu/spec.js";
import { type Filtering, filteringParams, type Slide, sizeObstacle } from "../problem.js";

/** The bytes of one copy. */
export const CHUNK_BYTES = 16;
/** The ring depths that are worth trying. */
const STAGE_COUNTS = [2, 3, 4] as const;
/** More taps would not fit in the registers. */
const LIMITS = { taps: 3, stride: 2 } as const;

export interface StripSpec {
  readonly element: RealDType;
  /** Here `run` is a thread's pixels in each row, and the `lanes` cover the block's channels. */
  readonly window: WindowSpec;
  readonly down: Slide;
  readonly across: Slide;
  readonly threads: number;
  /** Output rows in one step. */
  readonly rows: number;
  /** Stages in the input's ring. */
  readonly stages: number;
}

export function stripObstacle({ geometry, x }: Filtering, { target }: Hardware): string | undefined {
  if (!target.hasAsyncCopy) return "strips need sm_80 or later";
  if (geometry.inputChannels !== 1 || geometry.outputChannels !== 1) return "strips need one filter for each channel";
  const isShort = geometry.axes.every(
    ({ taps, stride, dilation }) => dilation === 1 && taps <= LIMITS.taps && stride <= Math.min(taps, LIMITS.stride),
  );
  if (geometry.axes.length !== 2 || !isShort) return "strips need a window of up to 3×3 that skips no pixel";
  if (x.widthAlong(1) * sizeOf(x.dtype) < CHUNK_BYTES) return "strips need channels that are contiguous and aligned";
  return sizeObstacle(geometry);
}

/** How many later rows of the output a row of the input adds to. */
export const carriedRows = ({ taps, stride }: Slide): number => Math.floor((taps - 1) / stride);

/** Gives no specs if a step has too few rows to hold a lead-in. */
export function stripSpecs(problem: Filtering, assignment: Assignment, threads: number, rows: number): StripSpec[] {
  const [down, across] = problem.geometry.axes.map(({ taps, stride }) => ({ taps, stride }));
  if (carriedRows(down) > rows) return [];
  const element = problem.x.dtype as RealDType;
  const window = windowSpec(problem, assignment);
  return STAGE_COUNTS.map((stages) => ({ element, window, down, across, threads, rows, stages }));
}

/** `columns` is the most that a strip can have, and `inputBytes` the size of one step's input rows. */
export function stripShape({ element, window, down, across, threads, rows }: StripSpec) {
  // A block's channels, rounded up.
  const channels = window.lanes * window.width;
  // The runs of pixels that lie side by side in a strip.
  const runs = threads / window.lanes;
  // The input's columns from one run to the next.
  const span = window.run * across.stride;
  // The places for pixels in one row of a stage. The last run's windows reach into runs beyond the strip.
  const slots = span * (runs + Math.max(1, ceilDiv(across.taps - across.stride, span)));
  const inputBytes = rows * down.stride * slots * channels * sizeOf(element);
  return { channels, runs, columns: runs * window.run, span, slots, inputBytes };
}

/** A stage must also hold the filters at start-up, and `sums` accumulators if the kernel reuses it in its epilogue. */
export function stageBytesOf(spec: StripSpec, sums = 0): number {
  const borrowedBytes = Math.max(sums, stagingElements(spec.window)) * sizeOf(spec.window.precision);
  return roundUp(Math.max(stripShape(spec).inputBytes, borrowedBytes), 128);
}

export function stripParams({ window }: StripSpec) {
  return {
    depthwise: filteringParams(window),
    /** How many lie side by side in an image, and how wide each is. */
    strips: divisor,
    stripColumns: u32,
    /** A strip has one more iteration than steps, because it starts with a lead-in. */
    stripSteps: divisor,
    stripIterations: divisor,
    /** Every stretch has this many steps, and the first `longStretches` one more. */
    stretchSteps: u32,
    longStretches: u32,
  };
}

export type StripParams = ParamsOf<ReturnType<typeof stripParams>>;
