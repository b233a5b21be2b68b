// The strips of a separable convolution, and the shared memory that they take.

import { WARP_SIZE } from "../../../../compiler/ptx/targets.js";
import { sizeOf } from "../../../../core/dtypes.js";
import { ceilPowerOfTwo } from "../../../../core/integers.js";
import type { ResultSpec } from "../../../../engines/gemm/result.js";
import type { LoaderSpec } from "../../../../engines/gemm/sm80/loader.js";
import { patchFor } from "../../../../engines/gemm/sm80/store.js";
import type { ParamsOf } from "../../../../kernel.js";
import { CHUNK_BYTES, type StripSpec, stageBytesOf, stripParams, stripShape } from "../../direct/strips/spec.js";
import { pointwiseParams } from "../problem.js";

/** The 16-bit elements in one access. */
export const CHUNK = CHUNK_BYTES / 2;

/** One block takes all the channels. */
export interface FusedSpec extends StripSpec {
  readonly weights: LoaderSpec;
  readonly result: ResultSpec;
  /** The pointwise filters, rounded up. */
  readonly filters: number;
  readonly hasSpareChannels: boolean;
}

/**
 * A step has `pixels` pixels, and `warp` is each warp's part of its result. Shared memory holds the pointwise weights,
 * the intermediate, and the stages, in that order.
 */
export function fusedLayout(spec: FusedSpec) {
  const { window, threads, filters, rows, stages } = spec;
  const shape = stripShape(spec);
  const size = sizeOf(spec.element);
  const warps = threads / WARP_SIZE;
  const pixels = rows * shape.columns;
  const area = (pixels * filters) / warps;
  const warpPixels = Math.min(pixels, area / Math.min(filters, ceilPowerOfTwo(Math.sqrt(area))));
  const warp = { pixels: warpPixels, filters: area / warpPixels };

  // The epilogue moves the accumulators through a stage whose rows have been used.
  const patch = patchFor(warp.pixels, warp.filters, shape.inputBytes / warps / sizeOf(window.precision));
  const stageBytes = stageBytesOf(spec, warps * patch.elements);
  const weightBytes = filters * shape.channels * size;
  const intermediateBytes = pixels * shape.channels * size;
  const bytes = weightBytes + intermediateBytes + stages * stageBytes;
  return { ...shape, pixels, warp, patch, weightBytes, intermediateBytes, stageBytes, bytes };
}

export const fusedParams = (spec: FusedSpec) => ({ ...stripParams(spec), ...pointwiseParams(spec) });

export type FusedParams = ParamsOf<ReturnType<typeof fusedParams>>;
