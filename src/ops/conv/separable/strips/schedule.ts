// How the steps are shared among the multiprocessors, and how long the busiest takes.

import type { Target } from "../../../../compiler/ptx/targets.js";
import { sizeOf } from "../../../../core/dtypes.js";
import { ceilDiv } from "../../../../core/integers.js";
import { SATURATING_BYTES } from "../../../../engines/gpu.js";
import { type Cut, cutIntoStrips, issuingSeconds } from "../../direct/strips/cut.js";
import type { Geometry } from "../../geometry.js";
import { type FusedSpec, fusedLayout } from "./spec.js";

export interface Schedule {
  readonly spec: FusedSpec;
  readonly cut: Cut;
  readonly blocks: number;
  readonly seconds: number;
}

/** The share of the tensor cores' peak that is left beside their reads and the epilogue, as for the largest tiles. */
const TENSOR_EFFICIENCY = 0.6;

export function schedule(geometry: Geometry, filters: number, spec: FusedSpec, target: Target): Schedule {
  const { down, across, rows, stages } = spec;
  const { channels, pixels, weightBytes, stageBytes } = fusedLayout(spec);
  const cut = cutIntoStrips(geometry, spec);
  const { stripColumns, stripSteps, steps } = cut;
  const blocks = Math.min(steps, target.multiprocessors);
  const stepsEach = ceilDiv(steps, blocks);
  const leadIns = 1 + (stepsEach - 1) / stripSteps;

  const rowsRead = stepsEach * rows * down.stride + leadIns * (down.taps - down.stride);
  const read = rowsRead * ((stripColumns - 1) * across.stride + across.taps) * geometry.groups;
  const written = stepsEach * rows * stripColumns * filters;
  const busyShare = Math.min(1, ((stages - 1) * stageBytes) / SATURATING_BYTES);
  const streaming = ((read + written) * sizeOf(spec.element)) / (target.rates.bytes * busyShare);
  const firstBytes = (read / stepsEach) * sizeOf(spec.element);
  const products = (2 * stepsEach * pixels * channels * spec.filters) / (target.rates.mma[2] * TENSOR_EFFICIENCY);
  const arithmetic = issuingSeconds(spec, stepsEach, leadIns, target) + products;
  // Copies and arithmetic run side by side, but for the first rows' copy and the last rows' arithmetic.
  const walking = Math.max(firstBytes / target.rates.bytes + arithmetic, streaming + arithmetic / stepsEach);
  const seconds = weightBytes / target.rates.cachedBytes + walking;
  return { spec, cut, blocks, seconds };
}
