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
/** The rings whose depth is worth trying. */
const STAGE_COUNTS = [2, 3, 4] as const;
/** More taps would not fit in the registers. */
const LIMITS = { taps: 3, stride: 2 } as const;

export interface StripSpec {
  readonly element: RealDType;
  /** Its `run` is a thread's pixels in each row, and its `lanes` cover the block's channels. */
  readonly window: WindowSpec;
  readonly down: Slide;
  readonly across: Slide;
  readonly threads: number;
  /** Of the output, in one step. */
  readonly rows: number;
  /** Of the input's ring. */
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

/** None if a step is too short for a lead-in to fit in its place. */
export function stripSpecs(problem: Filtering, assignment: Assignment, threads: number, rows: number): StripSpec[] {
  const [down, across] = problem.geometry.axes.map(({ taps, stride }) => ({ taps, stride }));
  if (carriedRows(down) > rows) return [];
  const element = problem.x.dtype as RealDType;
  const window = windowSpec(problem, assignment);
  return STAGE_COUNTS.map((stages) => ({ element, window, down, across, threads, rows, stages }));
}

export interface StripShape {
  /** A block's, rounded up. */
  readonly channels: number;
  /** The runs of pixels that lie side by side in a strip, and the most columns that it can have. */
  readonly runs: number;
  readonly columns: number;
  /** The input's columns from one run to the next. */
  readonly span: number;
  /** The places for pixels in one row of a stage. The last run's windows reach into runs beyond the strip. */
  readonly slots: number;
  /** Of one step's rows. */
  readonly inputBytes: number;
}

export function stripShape({ element, window, down, across, threads, rows }: StripSpec): StripShape {
  const channels = window.lanes * window.width;
  const runs = threads / window.lanes;
  const span = window.run * across.stride;
  const slots = span * (runs + Math.max(1, ceilDiv(across.taps - across.stride, span)));
  const inputBytes = rows * down.stride * slots * channels * sizeOf(element);
  return { channels, runs, columns: runs * window.run, span, slots, inputBytes };
}

/** Before its first rows one stage passes the filters on. A kernel may borrow a used one for `sums` sums. */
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
    /** A strip's steps, and its turns, which are one more. */
    stripSteps: divisor,
    stripTurns: divisor,
    /** Every stretch has this many steps, and the first `longStretches` one more. */
    stretchSteps: u32,
    longStretches: u32,
  };
}

export type StripParams = ParamsOf<ReturnType<typeof stripParams>>;
