// The transforms on the CPU, as algorithms: what each costs, and how it is dealt out to threads.
import type { Hardware } from "../../../backends/backend.js";
import { lanesOf } from "../../../compiler/host/index.js";
import type { Precision } from "../../../core/dtypes.js";
import { ceilDiv } from "../../../core/integers.js";
import { spacingOf } from "../../../engines/axes.js";
import { hostComputeCost, hostOf, share } from "../../../engines/host.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import type { View } from "../../../runtime/plan/view.js";
import { BLOCK, gatherKernel, scatterKernel } from "./host-kernels.js";
import {
  CHANNEL,
  type Gather,
  gatherArguments,
  imagesOf,
  type Scatter,
  type Stage,
  scatterArguments,
  scatterSpec,
  stageSpec,
} from "./stages.js";

function deal({ points }: Stage, blockWidth: number, hardware: Hardware) {
  const [count, groups, channels, tiles] = points.shape;
  const work = [groups, ceilDiv(channels, blockWidth), tiles];
  return { work, ...share(hardware, groups * work[1] * tiles, count * Math.min(channels, blockWidth)) };
}

/** Rough costs in cycles: per point of an item and of a vector, and per element that is moved alone. */
const CYCLES = { item: 12, vector: 7, element: 3.5 } as const;

function stageCost({ points }: Stage, images: readonly View[], pixels: number, hardware: Hardware): number {
  const { target } = hostOf(hardware);
  const [count, groups, channels, tiles] = points.shape;
  const lanes = lanesOf(target, points.dtype as Precision);
  const alone = images.reduce((sum, { strides }) => sum + (strides[CHANNEL] === 1 ? channels % lanes : channels), 0);
  const perPoint = ceilDiv(channels, BLOCK) * CYCLES.item + ceilDiv(channels, lanes) * CYCLES.vector;
  const cycles = groups * tiles * (count * perPoint + pixels * alone * CYCLES.element);
  return hostComputeCost(hardware, cycles);
}

export const hostGather: Algorithm<Gather> = defineAlgorithm("winograd/host-gather", "cpu", {
  name: "gather",
  cost: (stage, hardware) => stageCost(stage, [stage.image], stage.matrix[0].length ** 2, hardware),
  plan(stage, planner) {
    const spec = stageSpec(stage);
    const { target } = hostOf(planner.hardware);
    const { panels } = stage;
    const { width: blockWidth = BLOCK, stride: blockStride = BLOCK } = panels ?? {};
    const { work, chunks, perChunk } = deal(stage, blockWidth, planner.hardware);
    planner.launchHost(gatherKernel(spec, spacingOf(stage.image.strides[CHANNEL]), target), chunks, {
      ...gatherArguments(stage, work),
      perChunk,
      blockWidth,
      blockStride,
      fillsTo: panels?.width ?? lanesOf(target, spec.precision),
    });
  },
});

export const hostScatter: Algorithm<Scatter> = defineAlgorithm("winograd/host-scatter", "cpu", {
  name: "scatter",
  cost: (stage, hardware) => stageCost(stage, imagesOf(stage), stage.matrix.length ** 2, hardware),
  plan(stage, planner) {
    const spacings = imagesOf(stage).map(({ strides }) => spacingOf(strides[CHANNEL]));
    const { work, chunks, perChunk } = deal(stage, BLOCK, planner.hardware);
    planner.launchHost(scatterKernel(scatterSpec(stage), spacings, hostOf(planner.hardware).target), chunks, {
      ...scatterArguments(stage, work),
      perChunk,
    });
  },
});
