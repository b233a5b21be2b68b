// A deformable convolution samples its input into columns, which the GEMM engine multiplies.

import { sizeOf } from "../../../core/dtypes.js";
import { ceilDiv, product, range } from "../../../core/integers.js";
import { denseStrides, isDense } from "../../../core/shapes.js";
import type { Epilogue } from "../../../engines/epilogue.js";
import { denseOperand, type Operand, planDenseGemm } from "../../../engines/gemm/index.js";
import { COPY, planMap } from "../../../engines/map/index.js";
import { planReduce, sumsFormula } from "../../../engines/reduce/index.js";
import { pick, splitAxis } from "../../../engines/split.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import type { View } from "../../../runtime/plan/view.js";
import { imagesPerPart } from "../batches.js";
import type { Geometry } from "../geometry.js";
import { byGroup, channelsLastCopy, epilogueByGroup, swapSides } from "../implicit-gemm.js";
import { type Blend, type Blender, CORNERS, type Sampling } from "./blend.js";
import { gpuBlender } from "./gpu.js";
import { hostBlender } from "./host.js";
import { planOffsetGradients } from "./samples.js";

export interface DeformProblem extends Sampling, Geometry {
  readonly x: View;
  readonly weight: View;
  readonly allowTf32: boolean;
}

export type DeformGradients<T> = { gradInput: T; gradOffsets: T; gradWeight: T; gradMask?: T };

const SUM_PARTS = sumsFormula("sumParts", 1, (part) => part);

const blenderFor = ({ hardware }: Planner): Blender => (hardware.host ? hostBlender : gpuBlender);

/** Dense memory as `[N, C, H, W]` in channels-last order. */
const asImages = (rows: View, { shape }: View): View => rows.restride(shape, denseStrides(shape, "channels-last"));

/** `[K, C / groups, R, S]` as `[groups, K / groups, R, S, C / groups]`. */
const asFilters = (weight: View, { groups }: Geometry): View => splitAxis(weight.permute([0, 2, 3, 1]), 0, groups);

/** The filters as an operand whose depth has the same order as the columns'. A GPU keeps a copy in that order. */
function filtersOf(planner: Planner, problem: DeformProblem): Operand {
  const { weight } = problem;
  const isFit = planner.hardware.host || isDense(weight, "channels-last");
  const ordered = isFit ? weight : channelsLastCopy(planner, weight);
  return denseOperand(asFilters(ordered, problem), 1, 3);
}

/** Room for a row of taps and channels at each output pixel, shown as `[groups, N, H, W, R, S, C / groups]`. */
function columnsFor(planner: Planner, { x, axes, groups, inputChannels }: DeformProblem, dtype = x.dtype): View {
  const sizes = [x.shape[0], ...axes.map(({ output }) => output), ...axes.map(({ taps }) => taps)];
  return planner.scratch({ shape: [...sizes, groups, inputChannels], dtype }).permute([5, 0, 1, 2, 3, 4, 6]);
}

const samplesPerImage = ({ axes, offsetGroups }: Sampling): number =>
  offsetGroups * product(axes.map(({ output, taps }) => output * taps));

/** Plans the table of samples and the columns. */
function planColumns(planner: Planner, problem: DeformProblem, neighbours?: View): { blend: Blend; columns: View } {
  const { x, offsetGroups, precision } = problem;
  const images = x.shape[0];
  const channels = x.shape[1] / offsetGroups;
  const pixels = images * x.shape[2] * x.shape[3] * offsetGroups;
  const samples = images * samplesPerImage(problem);
  const source = planner.scratch({ shape: [pixels + 1, channels], dtype: x.dtype });
  const [corners, weights] = (["u32", precision] as const).map((dtype) =>
    planner.scratch({ shape: [samples, CORNERS], dtype }),
  );
  const blend = { source, corners, weights, images, pixels, samples, channels };
  const columns = columnsFor(planner, problem);
  planMap(planner, COPY, asImages(source, x), [x]);
  planMap(planner, COPY, source.slice(0, pixels, pixels + 1), [0]);
  blenderFor(planner).table(planner, problem, blend, neighbours);
  blenderFor(planner).sample(planner, blend, columns);
  return { blend, columns };
}

/** Splits a large batch into parts that reuse one workspace. `cut` slices a tensor down to a part's images. */
function partsOf(problem: DeformProblem): { part: DeformProblem; cut: (view: View) => View }[] {
  const { x, images, offsets, mask, offsetGroups, precision } = problem;
  const rows = samplesPerImage(problem) + x.shape[2] * x.shape[3] * offsetGroups;
  const count = imagesPerPart(images, rows * (x.shape[1] / offsetGroups + 2 * CORNERS) * sizeOf(precision));
  return range(Math.max(ceilDiv(images, count), 1)).map((i) => {
    const cut = (view: View): View => view.slice(0, i * count, Math.min((i + 1) * count, images));
    return { part: { ...problem, x: cut(x), offsets: cut(offsets), mask: mask && cut(mask) }, cut };
  });
}

export function planDeformConv(planner: Planner, problem: DeformProblem, output: View, epilogue: Epilogue): void {
  const { groups, allowTf32 } = problem;
  const b = { ...filtersOf(planner, problem), isWeight: true };
  const shared = { b, epilogue: epilogueByGroup(epilogue, problem), allowTf32 };
  for (const { part, cut } of partsOf(problem)) {
    planner.reusingScratch(() => {
      const a = denseOperand(planColumns(planner, part).columns, 1, 3);
      planDenseGemm(planner, { ...shared, a, output: byGroup(cut(output), groups) });
    });
  }
}

export function planDeformConvBackward(
  planner: Planner,
  problem: DeformProblem,
  gradOutput: View,
  { gradInput, gradOffsets, gradWeight, gradMask }: DeformGradients<View>,
): void {
  const { groups, precision, allowTf32 } = problem;
  const parts = partsOf(problem);
  const blender = blenderFor(planner);
  const filters = swapSides(filtersOf(planner, problem));
  const gradFilters = asFilters(gradWeight, problem);
  const partials = planner.scratch({ shape: [parts.length, ...gradFilters.shape], dtype: precision });
  for (const [i, { part, cut }] of parts.entries()) {
    planner.reusingScratch(() => {
      // An offset's gradient is a slope, which needs all four corners even where a sample lies on one of them.
      const neighbours = planner.scratch({ shape: [part.x.shape[0] * samplesPerImage(part), CORNERS], dtype: "u32" });
      const { blend, columns } = planColumns(planner, part, neighbours);
      const gradients = denseOperand(byGroup(cut(gradOutput), groups), 1);
      const patches = swapSides(denseOperand(columns, 1, 3));
      planDenseGemm(planner, { a: swapSides(gradients), b: patches, output: pick(partials, i), allowTf32 });

      const gradColumns = columnsFor(planner, part, precision);
      planDenseGemm(planner, { a: gradients, b: filters, output: gradColumns, allowTf32 });
      const gradWeights = planner.scratch({ shape: blend.weights.shape, dtype: precision });
      blender.weightGradients(planner, { ...blend, corners: neighbours }, gradColumns, gradWeights);
      planOffsetGradients(planner, part, gradWeights, cut(gradOffsets), gradMask && cut(gradMask));

      const gradSource = planner.scratch({ shape: [blend.pixels, blend.channels], dtype: precision });
      blender.sourceGradients(planner, blend, gradColumns, gradSource);
      planMap(planner, COPY, cut(gradInput), [asImages(gradSource, part.x)]);
    });
  }
  planReduce(planner, SUM_PARTS, { inputs: [partials], outputs: [gradFilters.unsqueeze(0)] });
}
