// The filter gradient as one product: the gradient's channels by the forward pass's patches, summed over the pixels.

import type { Hardware } from "../../../backends/backend.js";
import { denseOperand, gemmCost, type Product, planGemm } from "../../../engines/gemm/index.js";
import { CPU } from "../../../engines/host.js";
import type { View } from "../../../runtime/plan/view.js";
import { isPointwise, pixelCount, tapCount } from "../geometry.js";
import { byGroup, filtersOf, patchesOf, swapSides } from "../implicit-gemm.js";
import type { FilterGradientProblem } from "../problem.js";
import type { PartialSums } from "./partials.js";

function asProduct(problem: FilterGradientProblem, output: View, partDepth: number): Product {
  const { geometry, x, gradOutput, allowTf32 } = problem;
  const a = swapSides(denseOperand(byGroup(gradOutput, geometry.groups), 1));
  return { a, b: swapSides(patchesOf(x, geometry)), output, partDepth, allowTf32 };
}

/** A product's cost assumes lines that copy as vectors. Patches of a single channel take this long for each element. */
const GATHER_CYCLES = 6;

function gatherCost({ geometry }: FilterGradientProblem, { host }: Hardware): number {
  const { groups, inputChannels } = geometry;
  if (!host || inputChannels > 1) return 0;
  return (groups * tapCount(geometry) * pixelCount(geometry) * GATHER_CYCLES) / (CPU.cyclesPerSecond * host.threads);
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
  obstacle: ({ geometry }) => (isPointwise(geometry) ? undefined : "the filter is not one tap without padding"),
};
