// The legal tilings of a kernel that keeps some rows resident and streams others past them, and the cost of each.

import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { precisionOf, type RealDType, sizeOf } from "../../../core/dtypes.js";
import type { Target } from "../../../kernel.js";
import type { RowsSpec } from "../problem.js";
import { QUAD, ROW_STEP } from "./register-tile.js";
import type { GpuSpec } from "./sequence.js";
import { columnsOf, copiesAsync, depthOf, type RingOptions } from "./shared-tiles.js";

/** Tuning records store these fields by name. */
export interface Tiling {
  /** The dtype of the tiles in shared memory. The 16-bit ones go to tensor cores. */
  readonly dtype: RealDType;
  readonly warps: number;
  /** How many resident rows each lane holds part of. */
  readonly rows: number;
  /** How many rows a streamed tile has. */
  readonly streamed: number;
  readonly stages: number;
  /** Whether the resident rows stay in registers, or are read from shared memory for every tile. */
  readonly holds: boolean;
}

/** The rows that a kernel keeps in shared memory and in registers. */
export interface Footprint {
  readonly dtype: RealDType;
  readonly resident: readonly RowsSpec[];
  readonly streamed: readonly RowsSpec[];
  readonly accumulators: readonly RowsSpec[];
  /** How many registers each score takes when the most are live. */
  readonly registersPerScore: number;
}

/** The rest of a thread's 255 registers go on fragments, addresses and statistics. */
const REGISTER_BUDGET = 168;
/** The driver keeps this much shared memory for each block. */
const RESERVED_BYTES = 1024;
/** Fewer warps than this leave a multiprocessor's four schedulers idle during the softmax. */
const ENOUGH_WARPS = 8;
/** This many warps keep memory busy in decoding. More would only leave more partial results to merge. */
const STREAMING_WARPS = 4;

export const threadsOf = ({ warps }: Tiling): number => warps * WARP_SIZE;
export const heightOf = ({ warps, rows }: Tiling): number => warps * rows * ROW_STEP;
export const usesTensorCores = (dtype: RealDType): boolean => sizeOf(dtype) === 2;

/** The dtype that products are done in. Turing's tensor cores have no bf16. */
export const tileDTypeOf = (dtype: RealDType, { hasBf16 }: Target): RealDType =>
  dtype === "f16" || (dtype === "bf16" && hasBf16) ? dtype : precisionOf(dtype);

export function ringsOf(tiling: Tiling, target: Target): { resident: RingOptions; streamed: RingOptions } {
  const common = { target, threads: threadsOf(tiling), dtype: tiling.dtype };
  return {
    resident: { ...common, stages: 1, height: heightOf(tiling) },
    streamed: { ...common, stages: tiling.stages, height: tiling.streamed },
  };
}

const sumOver = (rows: readonly RowsSpec[], measure: (rows: RowsSpec) => number): number =>
  rows.reduce((sum, it) => sum + measure(it), 0);

function sharedBytesOf(tiling: Tiling, { resident, streamed }: Footprint): number {
  const elements =
    heightOf(tiling) * sumOver(resident, columnsOf) + tiling.stages * tiling.streamed * sumOver(streamed, columnsOf);
  return elements * sizeOf(tiling.dtype);
}

function registersOf({ dtype, rows, streamed, holds }: Tiling, footprint: Footprint): number {
  const { resident, accumulators, registersPerScore } = footprint;
  const columns =
    sumOver(accumulators, depthOf) + registersPerScore * streamed + (holds ? sumOver(resident, depthOf) / 2 : 0);
  return ((rows * columns) / QUAD) * (dtype === "f64" ? 2 : 1);
}

const isStreaming = ({ warps, stages, dtype }: Tiling): boolean => warps === 1 && stages > 1 && usesTensorCores(dtype);

/** How many blocks a multiprocessor holds at once, or can make use of. */
export function residentBlocks(tiling: Tiling, footprint: Footprint, target: Target): number {
  const byShared = (target.sharedBytes + RESERVED_BYTES) / (sharedBytesOf(tiling, footprint) + RESERVED_BYTES);
  const byRegisters = 2 ** 16 / (threadsOf(tiling) * (registersOf(tiling, footprint) + 255 - REGISTER_BUDGET));
  return Math.max(Math.floor(Math.min(byShared, byRegisters, isStreaming(tiling) ? STREAMING_WARPS : Infinity)), 1);
}

/** The tilings that fit shared memory and the registers, with any of these numbers of warps. */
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

/** The tilings in which four warps or more share each streamed tile, unless shared memory is too small for any. */
export function tallTilingsOf(footprint: Footprint, target: Target): Tiling[] {
  const tall = tilingsOf(footprint, target, [4, 8]);
  return tall.length > 0 ? tall : tilingsOf(footprint, target, [2, 1]);
}

/** Rough seconds for each score, on a multiprocessor that has all the blocks it can hold. */
export function secondsPerScore(tiling: Tiling, footprint: Footprint, target: Target, spec: GpuSpec): number {
  const { dtype, warps, rows, streamed, stages, holds } = tiling;
  const flops = 2 * sumOver([...footprint.resident, ...footprint.accumulators], depthOf);
  // Reads of shared memory per product: a streamed element serves a lane's rows, and a resident one a tile's columns.
  const reads = 2 / rows + (holds ? 0 : 8 / streamed);
  const blocks = residentBlocks(tiling, footprint, target);
  const shortage = Math.max((isStreaming(tiling) ? STREAMING_WARPS : ENOUGH_WARPS) / (warps * blocks), 1);
  // The warps of one block keep in step, so without a second block they all do their softmax at once.
  const waiting = (stages === 1 ? 1.3 : 1) * (blocks === 1 ? 1.1 : 1) * Math.sqrt(shortage);
  const overhead =
    (1 + 0.4 * reads + 4 / streamed + 8 / heightOf(tiling)) * waiting * (spec.isSparse && !spec.tilesFitBlocks ? 2 : 1);
  return (flops * overhead) / (usesTensorCores(dtype) ? target.rates.mma[2] : target.rates.fma[4]);
}
