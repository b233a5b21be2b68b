// The transforms on the CPU, as algorithms: what each costs, and how it is dealt out to threads.
import type { Hardware } from "../../../backends/backend.js";
import { lanesOf } from "../../../compiler/host/index.js";
import type { Precision } from "../../../core/dtypes.js";
import { ceilDiv } from "../../../core/integers.js";
import { spacingOf } from "../../../engines/axes.js";
import { hostComputeCost, hostOf, launchItems } from "../../../engines/host.js";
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

/** The items along each of three axes, and the weight of one. An item is a block of channels of one tile. */
function workOf({ points }: Stage, blockWidth: number) {
  const [count, groups, channels, tiles] = points.shape;
  return { work: [groups, ceilDiv(channels, blockWidth), tiles], weight: count * Math.min(channels, blockWidth) };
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
    const fillsTo = panels?.width ?? lanesOf(target, spec.precision);
    const { work, weight } = workOf(stage, blockWidth);
    const kernel = gatherKernel(spec, spacingOf(stage.image.strides[CHANNEL]), target);
    launchItems(planner, kernel, weight, { ...gatherArguments(stage, work), blockWidth, blockStride, fillsTo });
  },
});

export const hostScatter: Algorithm<Scatter> = defineAlgorithm("winograd/host-scatter", "cpu", {
  name: "scatter",
  cost: (stage, hardware) => stageCost(stage, imagesOf(stage), stage.matrix.length ** 2, hardware),
  plan(stage, planner) {
    const spacings = imagesOf(stage).map(({ strides }) => spacingOf(strides[CHANNEL]));
    const { work, weight } = workOf(stage, BLOCK);
    const kernel = scatterKernel(scatterSpec(stage), spacings, hostOf(planner.hardware).target);
    launchItems(planner, kernel, weight, scatterArguments(stage, work));
  },
});
