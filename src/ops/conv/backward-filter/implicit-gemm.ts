// The filter gradient as one product: the gradient's channels by the forward pass's patches, summed over the pixels.

import type { Hardware } from "../../../backends/backend.js";
import { denseOperand, gemmCost, type Product, planGemm } from "../../../engines/gemm/index.js";
import { CPU } from "../../../engines/host.js";
import type { View } from "../../../runtime/plan/view.js";
import { byGroup, filtersOf, patchesOf } from "../implicit-gemm.js";
import type { FilterGradientProblem } from "../problem.js";
import { tapsOf } from "./depthwise.js";
import { type PartialSums, pixelsOf } from "./partials.js";

function asProduct(
  { geometry, x, gradOutput, allowTf32 }: FilterGradientProblem,
  into: View,
  partDepth: number,
): Product {
  const gradients = denseOperand(byGroup(gradOutput, geometry.groups), 1);
  const patches = patchesOf(x, geometry);
  return {
    a: { ...gradients, outer: gradients.depth, depth: gradients.outer },
    b: { ...patches, outer: patches.depth, depth: patches.outer },
    output: into,
    partDepth,
    allowTf32,
  };
}

/** A product's cost assumes lines that copy as vectors. Patches of a single channel take this long for each element. */
const GATHER_CYCLES = 6;

function gatherCost(problem: FilterGradientProblem, { host }: Hardware): number {
  const { groups, inputChannels } = problem.geometry;
  if (!host || inputChannels > 1) return 0;
  return (groups * tapsOf(problem) * pixelsOf(problem) * GATHER_CYCLES) / (CPU.cyclesPerSecond * host.threads);
}

export const implicitGemm: PartialSums = {
  name: "implicit-gemm",
  obstacle: () => undefined,
  target({ geometry, x, output }) {
    const { batch, outer, depth } = filtersOf(output, x, geometry);
    const axes = [...batch, ...outer, ...depth];
    return output.restride(
      axes.map(({ size }) => size),
      axes.map(({ stride }) => stride),
    );
  },
  cost: (problem, hardware, into, partPixels) =>
    gemmCost(hardware, asProduct(problem, into, partPixels)) + gatherCost(problem, hardware),
  plan: (problem, planner, into, partPixels) => planGemm(planner, asProduct(problem, into, partPixels)),
};

/** With one tap and no padding the patches are the input itself, and the engine reads it as a plain matrix. */
export const pointwise: PartialSums = {
  ...implicitGemm,
  name: "direct",
  obstacle: ({ geometry }) =>
    geometry.axes.every(
      ({ input, taps, output, stride, before }) => taps === 1 && before === 0 && (output - 1) * stride < input,
    )
      ? undefined
      : "the filter is not one tap without padding",
};
