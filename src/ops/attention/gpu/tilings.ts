// The legal shapes of a kernel that keeps some rows and streams others past them, and how good each is.

import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { precisionOf, type RealDType, sizeOf } from "../../../core/dtypes.js";
import type { Target } from "../../../kernel.js";
import type { RowsSpec } from "../problem.js";
import type { GpuSpec } from "./sequence.js";
import { QUAD, ROW_STEP } from "./sheet.js";
import { columnsOf, copiesAsync, depthOf, type RingOptions } from "./tiles.js";

export interface Tiling {
  /** Of the tiles in shared memory. The 16-bit ones go to tensor cores. */
  readonly dtype: RealDType;
  readonly warps: number;
  /** How many rows each lane has a share of. */
  readonly rows: number;
  /** How many rows a streamed tile has. */
  readonly streamed: number;
  readonly stages: number;
  /** Whether the block's own rows stay in registers. */
  readonly holds: boolean;
}

/** What a kernel keeps. */
export interface Footprint {
  readonly dtype: RealDType;
  readonly own: readonly RowsSpec[];
  readonly streamed: readonly RowsSpec[];
  readonly sums: readonly RowsSpec[];
  /** How many registers' worth each score takes at the worst moment. */
  readonly perScore: number;
}

/** The rest of a thread's 255 go on fragments, addresses and statistics. */
const REGISTER_BUDGET = 168;
/** The driver keeps this much shared memory for each block. */
const RESERVED_BYTES = 1024;
/** Fewer warps than this leave a multiprocessor's four schedulers idle during the softmax. */
const ENOUGH_WARPS = 8;
/** Decoding waits for memory alone, which this many keep busy. More would only leave more partial results to merge. */
const STREAMING_WARPS = 4;

export const threadsOf = ({ warps }: Tiling): number => warps * WARP_SIZE;
export const heightOf = ({ warps, rows }: Tiling): number => warps * rows * ROW_STEP;
export const usesTensorCores = (dtype: RealDType): boolean => sizeOf(dtype) === 2;

/** The dtype that products are done in. Turing's tensor cores have no bf16. */
export const tileDTypeOf = (dtype: RealDType, { hasBf16 }: Target): RealDType =>
  dtype === "f16" || (dtype === "bf16" && hasBf16) ? dtype : precisionOf(dtype);

export function ringsOf(tiling: Tiling, target: Target): { own: RingOptions; streamed: RingOptions } {
  const common = { target, threads: threadsOf(tiling), dtype: tiling.dtype };
  return {
    own: { ...common, stages: 1, height: heightOf(tiling) },
    streamed: { ...common, stages: tiling.stages, height: tiling.streamed },
  };
}

const total = (rows: readonly RowsSpec[], measure: (rows: RowsSpec) => number): number =>
  rows.reduce((sum, it) => sum + measure(it), 0);

function sharedBytesOf(tiling: Tiling, { own, streamed }: Footprint): number {
  const elements =
    heightOf(tiling) * total(own, columnsOf) + tiling.stages * tiling.streamed * total(streamed, columnsOf);
  return elements * sizeOf(tiling.dtype);
}

function registersOf({ dtype, rows, streamed, holds }: Tiling, { own, sums, perScore }: Footprint): number {
  const columns = total(sums, depthOf) + perScore * streamed + (holds ? total(own, depthOf) / 2 : 0);
  return ((rows * columns) / QUAD) * (dtype === "f64" ? 2 : 1);
}

const isStreaming = ({ warps, stages, dtype }: Tiling): boolean => warps === 1 && stages > 1 && usesTensorCores(dtype);

/** How many blocks a multiprocessor holds at once, or can make use of. */
export function residentBlocks(tiling: Tiling, footprint: Footprint, target: Target): number {
  const byShared = (target.sharedBytes + RESERVED_BYTES) / (sharedBytesOf(tiling, footprint) + RESERVED_BYTES);
  const byRegisters = 2 ** 16 / (threadsOf(tiling) * (registersOf(tiling, footprint) + 255 - REGISTER_BUDGET));
  return Math.max(Math.floor(Math.min(byShared, byRegisters, isStreaming(tiling) ? STREAMING_WARPS : Infinity)), 1);
}

/** Those that fit, with any of these numbers of warps. */
export function tilingsOf(footprint: Footprint, target: Target, warpCounts: readonly number[]): Tiling[] {
  const { dtype } = footprint;
  const isTensor = usesTensorCores(dtype);
  // A copy through registers cannot run ahead, so other blocks have to cover its wait.
  const stageCounts = footprint.streamed.every((rows) => copiesAsync(target, dtype, rows)) ? [2, 3, 1] : [1];
  return warpCounts
    .flatMap((warps) => (isTensor ? (warps > 1 ? [4, 2] : [2]) : [2, 1]).map((rows) => ({ warps, rows })))
    .flatMap((shape) => (isTensor ? [64, 32, 16] : [32, 16, 8]).map((streamed) => ({ ...shape, streamed })))
    .flatMap((shape) => stageCounts.map((stages) => ({ ...shape, stages })))
    .flatMap((shape) => (isTensor ? [true, false] : [false]).map((holds) => ({ dtype, ...shape, holds })))
    .filter(
      (it) => sharedBytesOf(it, footprint) <= target.sharedBytes && registersOf(it, footprint) <= REGISTER_BUDGET,
    );
}

/** Those that share each streamed tile among four warps or more, unless shared memory is too small for any. */
export function tallTilingsOf(footprint: Footprint, target: Target): Tiling[] {
  const tall = tilingsOf(footprint, target, [4, 8]);
  return tall.length > 0 ? tall : tilingsOf(footprint, target, [2, 1]);
}

/** Rough seconds for each score, on a multiprocessor that has all the blocks it can hold. */
export function secondsPerScore(tiling: Tiling, footprint: Footprint, target: Target, spec: GpuSpec): number {
  const { dtype, warps, rows, streamed, stages, holds } = tiling;
  const flops = 2 * total([...footprint.own, ...footprint.sums], depthOf);
  // A streamed element that is read from shared memory serves a lane's rows, and an own one a tile's columns.
  const reads = 2 / rows + (holds ? 0 : 8 / streamed);
  const blocks = residentBlocks(tiling, footprint, target);
  const shortage = Math.max((isStreaming(tiling) ? STREAMING_WARPS : ENOUGH_WARPS) / (warps * blocks), 1);
  // The warps of one block keep in step, so without a second block they all do their softmax at once.
  const waiting = (stages === 1 ? 1.3 : 1) * (blocks === 1 ? 1.1 : 1) * Math.sqrt(shortage);
  const overhead =
    (1 + 0.4 * reads + 4 / streamed + 8 / heightOf(tiling)) * waiting * (spec.isSparse && !spec.tilesFitBlocks ? 2 : 1);
  return (flops * overhead) / (usesTensorCores(dtype) ? target.rates.mma[2] : target.rates.fma[4]);
}
