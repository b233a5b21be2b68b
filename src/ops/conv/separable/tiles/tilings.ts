// The ways to tile a fused separable convolution on a GPU.

import { WARP_SIZE } from "../../../../compiler/ptx/targets.js";
import { type RealDType, sizeOf } from "../../../../core/dtypes.js";
import { roundUp } from "../../../../core/integers.js";
import type { GemmSpec } from "../../../../engines/gemm/sm80/kernel.js";
import type { LoaderSpec } from "../../../../engines/gemm/sm80/loader.js";
import { type Patch, patchFor } from "../../../../engines/gemm/sm80/store.js";
import { stagingElements } from "../../direct/gpu/filters.js";
import type { WindowSpec } from "../../direct/gpu/spec.js";

interface Extents {
  readonly pixels: number;
  readonly filters: number;
}

/** A block's tile of the result. */
export interface Tiling extends Extents {
  /** How many of the intermediate's channels one step covers. Each thread computes 16 bytes of them. */
  readonly depthBytes: number;
  /** Each warp's part. */
  readonly warp: Extents;
  /** The share of the core's peak that it can reach. */
  readonly efficiency: number;
}

/** This tiling has so few accumulators that they fit beside the depthwise stage's in any dtype. */
export const SMALL_TILING: Tiling = {
  pixels: 64,
  filters: 64,
  depthBytes: 128,
  warp: { pixels: 32, filters: 32 },
  efficiency: 0.45,
};

export const TILINGS: readonly Tiling[] = [
  { pixels: 128, filters: 128, depthBytes: 128, warp: { pixels: 32, filters: 64 }, efficiency: 0.6 },
  { pixels: 64, filters: 128, depthBytes: 128, warp: { pixels: 32, filters: 64 }, efficiency: 0.55 },
  { pixels: 128, filters: 64, depthBytes: 64, warp: { pixels: 32, filters: 64 }, efficiency: 0.55 },
  SMALL_TILING,
  { pixels: 32, filters: 128, depthBytes: 128, warp: { pixels: 32, filters: 32 }, efficiency: 0.4 },
];

/** Stages in the ring of pointwise weights. */
export const STAGES = 2;

export function threadsOf({ pixels, filters, warp }: Tiling): number {
  return (pixels / warp.pixels) * (filters / warp.filters) * WARP_SIZE;
}

export interface FusedSpec extends Pick<GemmSpec, "core" | "result" | "width"> {
  readonly element: RealDType;
  readonly window: WindowSpec;
  readonly weights: LoaderSpec;
  readonly tiling: Tiling;
  /** Whether neighbouring threads take neighbouring channels of the input, or else neighbouring runs of pixels. */
  readonly isChannelsLast: boolean;
  /** How many steps of the intermediate shared memory holds at a time, and whether that is all of them. */
  readonly heldSteps: number;
  readonly holdsAll: boolean;
}

/** The pair as the product's [rows, columns]. Its columns are whichever lie closer together in the output. */
export function orient<T>({ result }: FusedSpec, pixels: T, filters: T): [T, T] {
  return result.channelsAlong === "columns" ? [pixels, filters] : [filters, pixels];
}

/**
 * After the intermediate comes a common area. It holds the depthwise filters, then the ring of pointwise weights,
 * then the warps' patches of sums.
 */
export function sharedLayout(spec: FusedSpec): { intermediateBytes: number; bytes: number; patch: Patch } {
  const { tiling, window } = spec;
  const warps = threadsOf(tiling) / WARP_SIZE;
  const size = sizeOf(window.precision);
  const ringBytes = STAGES * tiling.filters * tiling.depthBytes;
  const patch = patchFor(...orient(spec, tiling.warp.pixels, tiling.warp.filters), ringBytes / warps / size);
  const intermediateBytes = spec.heldSteps * tiling.pixels * tiling.depthBytes;
  const commonBytes = Math.max(ringBytes, stagingElements(window) * size, warps * patch.elements * size);
  return { intermediateBytes, bytes: intermediateBytes + roundUp(commonBytes, 128), patch };
}
