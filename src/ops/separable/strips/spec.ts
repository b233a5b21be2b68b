// The ways to cut a channels-last separable convolution into strips, and the shared memory that each takes.
import { type RealDType, sizeOf } from "../../../core/dtypes.js";
import { ceilPowerOfTwo, roundUp } from "../../../core/integers.js";
import { divisor, type ParamsOf, u32 } from "../../../kernel.js";
import { WARP_SIZE } from "../../../ptx/targets.js";
import { stagingElements } from "../../conv/direct/gpu/filters.js";
import type { WindowSpec } from "../../conv/direct/gpu/spec.js";
import { filteringParams, type Slide } from "../../conv/direct/problem.js";
import type { LoaderSpec } from "../../engines/matrix/gpu/loader.js";
import { type Patch, patchFor } from "../../engines/matrix/gpu/store.js";
import { operandParams } from "../../engines/matrix/operand.js";
import { type ResultSpec, resultParams } from "../../engines/matrix/result.js";

export const THREADS = 256;
export const WARPS = THREADS / WARP_SIZE;
/** A thread's channels in the depthwise stage. Their nine weights each stay in its registers. */
export const THREAD_CHANNELS = 4;
/** The 16-bit elements in a 16-byte access. */
export const CHUNK = 8;

export interface StripSpec {
  readonly element: RealDType;
  /** Its `run` is a thread's pixels in each row, and its `lanes` cover all the channels. */
  readonly window: WindowSpec;
  readonly down: Slide;
  readonly across: Slide;
  readonly weights: LoaderSpec;
  readonly result: ResultSpec;
  /** The pointwise filters, rounded up. */
  readonly filters: number;
  readonly hasSpareChannels: boolean;
  /** Of the output, in one step. */
  readonly rows: number;
  /** Of the input's ring. */
  readonly stages: number;
}

export interface StripLayout {
  /** Rounded up. */
  readonly channels: number;
  /** The runs of pixels that lie side by side in a strip, and the most columns that it can have. */
  readonly runs: number;
  readonly columns: number;
  /** In one step. */
  readonly pixels: number;
  /** The input's columns from one run to the next. */
  readonly span: number;
  /** The places for pixels in one row of a stage. */
  readonly slots: number;
  /** Each warp's part of a step's result. */
  readonly warp: { readonly pixels: number; readonly filters: number };
  readonly patch: Patch;
  /** Shared memory holds the pointwise weights, the intermediate, and the stages, in that order. */
  readonly weightBytes: number;
  readonly intermediateBytes: number;
  readonly stageBytes: number;
  readonly bytes: number;
}

/** How many later rows of the output a row of the input adds to. */
export const carriedRows = ({ taps, stride }: Slide): number => Math.floor((taps - 1) / stride);

export function stripLayout({ element, window, down, across, filters, rows, stages }: StripSpec): StripLayout {
  const [size, sumSize] = [sizeOf(element), sizeOf(window.precision)];
  const [channels, runs] = [window.lanes * window.width, THREADS / window.lanes];
  const [columns, span] = [runs * window.run, window.run * across.stride];
  const [pixels, slots] = [rows * columns, span * (runs + 1)];
  const area = (pixels * filters) / WARPS;
  const warpPixels = Math.min(pixels, area / Math.min(filters, ceilPowerOfTwo(Math.sqrt(area))));
  const warp = { pixels: warpPixels, filters: area / warpPixels };

  // A stage whose rows have been used passes the sums on, and before its first rows one passes the depthwise filters.
  const inputBytes = rows * down.stride * slots * channels * size;
  const patch = patchFor(warp.pixels, warp.filters, inputBytes / WARPS / sumSize);
  const borrowedBytes = Math.max(WARPS * patch.elements, stagingElements(window)) * sumSize;
  const stageBytes = roundUp(Math.max(inputBytes, borrowedBytes), 128);
  const [weightBytes, intermediateBytes] = [filters * channels * size, pixels * channels * size];
  const bytes = weightBytes + intermediateBytes + stages * stageBytes;
  return {
    channels,
    runs,
    columns,
    pixels,
    span,
    slots,
    warp,
    patch,
    weightBytes,
    intermediateBytes,
    stageBytes,
    bytes,
  };
}

export function stripParams({ window, weights, result }: StripSpec) {
  return {
    depthwise: filteringParams(window),
    weights: operandParams(weights),
    result: resultParams(result, window.precision),
    pixels: u32,
    filters: u32,
    /** How many lie side by side in an image, and how wide each is. */
    strips: divisor,
    stripColumns: u32,
    /** A strip's steps, and its turns, which are one more. */
    stripSteps: divisor,
    stripTurns: divisor,
    /** Every block takes this many steps, and the first `longBlocks` one more. */
    blockSteps: u32,
    longBlocks: u32,
  };
}

export type StripParams = ParamsOf<ReturnType<typeof stripParams>>;
