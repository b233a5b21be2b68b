// Convolution as one matrix product, whose left operand is gathered from the input as it is needed.

import type { Hardware } from "../../backends/backend.js";
import { lastOf } from "../../core/collections.js";
import { range } from "../../core/integers.js";
import { type Epilogue, mapChannels } from "../../engines/epilogue.js";
import {
  type Axis,
  gemmCost,
  type Operand,
  type Product,
  planGemm,
  planSplitKGemm,
  splitKGemmCost,
} from "../../engines/gemm/index.js";
import { operandSpec, simplifyOperand, sizeOfAxes } from "../../engines/gemm/operand.js";
import { MAX_EXTENT } from "../../engines/gemm/problem.js";
import { CPU } from "../../engines/host.js";
import { COPY, planMap } from "../../engines/map/index.js";
import { splitAxis } from "../../engines/split.js";
import { type Algorithm, defineAlgorithm } from "../../runtime/plan/algorithm.js";
import { type Planner, unallocated } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import type { TensorSpec } from "../../runtime/tensor-spec.js";
import { type Geometry, pixelCount } from "./geometry.js";
import type { ConvProblem } from "./problem.js";

/** The product's K axis (its depth) runs through taps and channels in the order of the input's memory. */
function inDepthOrder(x: View, channels: Axis, taps: readonly Axis[]): Axis[] {
  return x.strides[1] < x.strides[x.rank - 1] || x.strides[1] === 1 ? [...taps, channels] : [channels, ...taps];
}

/** For each group, a row per output pixel that holds what the filter sees there. */
export function patchesOf(x: View, { images, groups, inputChannels, axes }: Geometry): Operand {
  const [imageStride, channelStride, ...strides] = x.strides;
  const moving = (size: number, step: number, window: number): Axis => ({
    size,
    stride: step * strides[window],
    window,
    step,
  });
  return {
    view: x,
    offset: -axes.reduce((sum, { before }, i) => sum + before * strides[i], 0),
    batch: [{ size: groups, stride: inputChannels * channelStride }],
    outer: [{ size: images, stride: imageStride }, ...axes.map(({ output, stride }, i) => moving(output, stride, i))],
    depth: inDepthOrder(
      x,
      { size: inputChannels, stride: channelStride },
      axes.map(({ taps, dilation }, i) => moving(taps, dilation, i)),
    ),
    windows: axes.map(({ before, input }) => ({ start: -before, size: input })),
  };
}

/** For each group, a row per filter, in the order of `patchesOf(x)`. */
export function filtersOf(weight: View, x: View, { groups, inputChannels, outputChannels, axes }: Geometry): Operand {
  const [filterStride, channelStride, ...strides] = weight.strides;
  return {
    view: weight,
    batch: [{ size: groups, stride: outputChannels * filterStride }],
    outer: [{ size: outputChannels, stride: filterStride }],
    depth: inDepthOrder(
      x,
      { size: inputChannels, stride: channelStride },
      axes.map(({ taps }, i) => ({ size: taps, stride: strides[i] })),
    ),
    isWeight: true,
  };
}

export const swapSides = (operand: Operand): Operand => ({ ...operand, outer: operand.depth, depth: operand.outer });

/** `[N, groups × K, ...spatial]` as the product's `[groups, N, ...spatial, K]`. */
export function byGroup(view: View, groups: number): View {
  return splitAxis(view, 1, groups).permute([1, 0, ...range(view.rank + 1).slice(3), 2]);
}

/** An epilogue over `[N, groups × K, ...spatial]`, with its tensors in the order of `byGroup`. */
export function epilogueByGroup(epilogue: Epilogue, { groups, axes }: Geometry): Epilogue {
  const asOutput = (channels: View): View => axes.reduce((view) => view.unsqueeze(view.rank), channels.unsqueeze(0));
  return {
    ...epilogue,
    channels: mapChannels(epilogue.channels, (view) => byGroup(asOutput(view), groups)),
    addend: epilogue.addend && byGroup(epilogue.addend, groups),
  };
}

export function asProduct({ geometry, x, weight, output, epilogue, allowTf32 }: ConvProblem): Product {
  return {
    a: patchesOf(x, geometry),
    b: filtersOf(weight, x, geometry),
    output: byGroup(output, geometry.groups),
    epilogue: epilogueByGroup(epilogue, geometry),
    allowTf32,
  };
}

/**
 * A host kernel gathers a run at a time. With channels first, a run of taps is a few elements and a run of pixels a
 * whole row, and the engine goes along the pixels if the depth ends in the channels. The weights are repacked anyway.
 */
export function productOn(hardware: Hardware, problem: ConvProblem): Product {
  const product = asProduct(problem);
  const { a, b } = product;
  if (!hardware.host || a.depth[0].window !== undefined) return product;
  const channelsLast = (operand: Operand): Operand => ({
    ...operand,
    depth: [...operand.depth.slice(1), operand.depth[0]],
  });
  return { ...product, a: channelsLast(a), b: channelsLast(b) };
}

/** The cycles needed to locate a contiguous run of a patch, and to clip it to the input. */
const CYCLES_PER_RUN = 60;

/** What gathering patches costs a host kernel, beyond copying them. It is most of the time where runs are short. */
export function gatherCost(hardware: Hardware, patches: Operand): number {
  const operand = simplifyOperand(patches);
  const along = operandSpec(operand).major === "k" ? operand.depth : operand.outer;
  if (!hardware.host || (along.length === 1 && operand.windows.length === 0)) return 0;
  const elements = sizeOfAxes([...operand.batch, ...operand.outer, ...operand.depth]);
  const runs = elements / Math.max(lastOf(along).size, 1);
  return (runs * CYCLES_PER_RUN) / (CPU.cyclesPerSecond * hardware.host.threads);
}

/** With fewer pixels than this the weight is read about once, and a copy would gain nothing. */
const REPACKING_PIXELS = 256;

const channelsLastSpec = ({ shape, dtype }: View): TensorSpec => ({ shape, dtype, layout: "channels-last" });

/** The copy is kept until the weight is next written. */
export function channelsLastCopy(planner: Planner, weight: View): View {
  return planner.derived(weight, "channels-last", channelsLastSpec(weight), (into) =>
    planMap(planner, COPY, into, [weight]),
  );
}

/**
 * A GPU would gather a channels-first weight an element at a time to meet a channels-last input, so it gets a copy.
 * Without a `planner` the product serves only for costs.
 */
function matchedProduct(problem: ConvProblem, hardware: Hardware, planner?: Planner): Product {
  const { x, weight, output } = problem;
  const liesAcross = x.widthAlong(1) > 1 && weight.shape[1] > 1 && weight.strides[0] !== 1 && weight.strides[1] !== 1;
  if (hardware.host || !liesAcross || output.count < REPACKING_PIXELS * output.shape[1])
    return productOn(hardware, problem);
  const copy = planner ? channelsLastCopy(planner, weight) : unallocated(channelsLastSpec(weight));
  return productOn(hardware, { ...problem, weight: copy });
}

export const implicitGemm: Algorithm<ConvProblem> = defineAlgorithm("conv/implicit-gemm", "any", {
  name: "implicit-gemm",
  obstacle({ geometry }) {
    const pixels = pixelCount(geometry);
    return pixels > MAX_EXTENT
      ? `it has ${pixels} output pixels, and the limit is ${MAX_EXTENT}; split the batch`
      : undefined;
  },
  cost(problem, hardware) {
    const product = matchedProduct(problem, hardware);
    return gemmCost(hardware, product) + gatherCost(hardware, product.a);
  },
  plan: (problem, planner) => planGemm(planner, matchedProduct(problem, planner.hardware, planner)),
});

/** Split-K. On one image, a network's last layers have only a handful of tiles but a depth of thousands. */
export const splitImplicitGemm: Algorithm<ConvProblem> = defineAlgorithm("conv/implicit-gemm-split", "gpu", {
  name: implicitGemm.name,
  obstacle: (problem, hardware) =>
    implicitGemm.obstacle(problem, hardware) ??
    (splitKGemmCost(hardware, matchedProduct(problem, hardware)) < Infinity
      ? undefined
      : "its depth is not worth splitting"),
  cost: (problem, hardware) => splitKGemmCost(hardware, matchedProduct(problem, hardware)),
  plan: (problem, planner) => planSplitKGemm(planner, matchedProduct(problem, planner.hardware, planner)),
});
