// Convolution in two steps: the patches are written to the workspace as a dense matrix, which is then multiplied.
import type { Hardware } from "../../../backends/backend.js";
import { sizeOf } from "../../../core/dtypes.js";
import { ceilDiv, product, roundUp } from "../../../core/integers.js";
import { denseStrides } from "../../../core/shapes.js";
import { type Axis, gemmCost, planGemm } from "../../../engines/gemm/index.js";
import { operandSpec, simplifyOperand, sizeOfAxes } from "../../../engines/gemm/operand.js";
import { MAX_EXTENT } from "../../../engines/gemm/problem.js";
import { type Algorithm, defineAlgorithm, leastCost, solve } from "../../../runtime/plan/algorithm.js";
import { type Allocate, unallocated } from "../../../runtime/plan/planner.js";
import { MAX_ALIGNMENT } from "../../../runtime/plan/view.js";
import { imagesPerPart, someImages, splitBatch } from "../batches.js";
import { productOn } from "../implicit-gemm.js";
import type { ConvProblem } from "../problem.js";
import { gpuUnfold } from "./gpu.js";
import { hostUnfold } from "./host.js";
import { sidesOf } from "./problem.js";

const UNFOLDS = [gpuUnfold, hostUnfold];

function elementsPerImage({ geometry: { groups, inputChannels, axes } }: ConvProblem): number {
  return groups * inputChannels * product(axes.map(({ taps, output }) => taps * output));
}

function partSize(problem: ConvProblem): number {
  return imagesPerPart(problem.geometry.images, elementsPerImage(problem) * sizeOf(problem.x.dtype));
}

function packed(axes: readonly Axis[], unit: number): Axis[] {
  const strides = denseStrides(axes.map(({ size }) => size));
  return axes.map(({ size }, i) => ({ size, stride: strides[i] * unit }));
}

/** The matrix keeps the input's orientation, so that both its reads and its writes are contiguous. */
function stepsOf(problem: ConvProblem, hardware: Hardware, allocate: Allocate) {
  const { x, geometry } = problem;
  const implicit = productOn(hardware, problem);
  const patches = implicit.a;
  const operand = simplifyOperand(patches);
  const [along, across] = sidesOf(operandSpec(operand));
  const lines = sizeOfAxes(patches[across]);
  const length = sizeOfAxes(patches[along]);
  const pitch = roundUp(length, MAX_ALIGNMENT / sizeOf(x.dtype));
  const matrix = allocate({ shape: [geometry.groups, lines, pitch], dtype: x.dtype }).slice(2, 0, length);
  const a = {
    view: matrix,
    batch: packed(patches.batch, lines * pitch),
    outer: packed(patches.outer, along === "outer" ? 1 : pitch),
    depth: packed(patches.depth, along === "depth" ? 1 : pitch),
  };
  return { unfold: { operand, matrix }, multiply: { ...implicit, a } };
}

export const im2col: Algorithm<ConvProblem> = defineAlgorithm("conv/im2col", "any", {
  name: "im2col",
  obstacle: (problem) =>
    elementsPerImage(problem) > MAX_EXTENT
      ? `the patches of one image have ${elementsPerImage(problem)} elements, and the limit is ${MAX_EXTENT}`
      : undefined,
  cost(problem, hardware) {
    const images = partSize(problem);
    const { unfold, multiply } = stepsOf(someImages(problem, 0, images), hardware, unallocated);
    const perPart = leastCost(UNFOLDS, unfold, hardware) + gemmCost(hardware, multiply);
    return ceilDiv(problem.geometry.images, images) * perPart;
  },
  plan(problem, planner) {
    if (problem.output.count === 0) return;
    for (const part of splitBatch(problem, partSize(problem))) {
      planner.reusingScratch(() => {
        const { unfold, multiply } = stepsOf(part, planner.hardware, (spec) => planner.scratch(spec));
        if (unfold.matrix.count > 0) solve(UNFOLDS, unfold, planner);
        planGemm(planner, multiply);
      });
    }
  },
});
