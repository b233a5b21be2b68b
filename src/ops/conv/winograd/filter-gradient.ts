// The filter gradient is the forward pass transposed: dg = Gᵀ[Σ (A dy Aᵀ) ⊙ (Bᵀ d B)]G, summed over the tiles.

import { precisionOf, sizeOf } from "../../../core/dtypes.js";
import { ceilDiv, clamp, roundUp } from "../../../core/integers.js";
import { NO_EPILOGUE } from "../../../engines/epilogue.js";
import { denseOperand, type Operand } from "../../../engines/gemm/index.js";
import { splitAxis } from "../../../engines/split.js";
import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import type { View } from "../../../runtime/plan/view.js";
import type { FilterGradientProblem } from "../problem.js";
import { F2, F4, type Scheme, transposed } from "./matrices.js";
import {
  evenPart,
  filterImageOf,
  imageOf,
  inputStage,
  type Pipeline,
  pointsFor,
  showsF32Errors,
  tilesOf,
  tilesPerBatch,
  WHOLE_FILTER,
  winograd,
} from "./pipeline.js";
import { TILE } from "./stages.js";

/** The sum over tiles is cut into runs no longer than this, which keeps its rounding error small and fills a GPU. */
const MAX_RUN = 256;
/** A GPU sums this many runs side by side at most, if their results fit in this many bytes. */
const MAX_RUNS = 32;
const MAX_RUNS_BYTES = 64 * 2 ** 20;

function filterGradientSchemes({ x, output }: FilterGradientProblem): Scheme[] {
  return showsF32Errors(x, output) ? [F2] : [F2, F4];
}

/** `[points, groups, channels, runs × run]` as a batch of `[runs, points, groups]` matrices. */
const byRun = (points: View, runs: number): Operand =>
  denseOperand(splitAxis(points, TILE, runs).permute([3, 0, 1, 2, 4]), 3);

export function filterGradient(pipeline: Pipeline, problem: FilterGradientProblem, scheme: Scheme): void {
  const { geometry, x, gradOutput, output } = problem;
  const { groups, inputChannels, outputChannels } = geometry;
  const precision = precisionOf(x.dtype);
  const { tiling, count } = tilesOf(geometry, scheme.tile);
  const resultBytes = scheme.points * groups * inputChannels * outputChannels * sizeOf(precision);
  const fitting = Math.min(
    tilesPerBatch(pipeline.hardware, geometry, scheme, precision) / MAX_RUN,
    MAX_RUNS_BYTES / resultBytes,
  );
  const mostRuns = pipeline.hardware.host ? 1 : clamp(Math.floor(fitting), 1, MAX_RUNS);
  const batch = evenPart(count, mostRuns * MAX_RUN);
  const runs = ceilDiv(batch, MAX_RUN);
  // Runs start on 16-byte boundaries. The tiles that this adds come after the last image, and are zeros.
  const tiles = runs * roundUp(ceilDiv(batch, runs), 4);

  const gathers = [
    {
      name: "winograd_gradient",
      matrix: transposed(scheme.output),
      image: imageOf(gradOutput, groups),
      starts: [0, 0],
    },
    inputStage(geometry, x, scheme),
  ].map((it) => ({ ...it, tiling, points: pointsFor(pipeline, it.image, scheme.points, tiles, precision) }));
  const image = filterImageOf(output, groups);
  // Each run's result is one more set of points.
  const stacked = pointsFor(pipeline, image, runs * scheme.points, outputChannels, precision);
  const sums = splitAxis(stacked, 0, runs).transpose();
  const [a, b] = gathers.map(({ points }) => byRun(points, runs));
  pipeline.forEachBatch(count, tiles, (firstTile) => {
    for (const gather of gathers) pipeline.gather({ ...gather, firstTile });
    pipeline.multiply({ a, b, output: sums, epilogue: firstTile > 0 ? { ...NO_EPILOGUE, addend: sums } : NO_EPILOGUE });
  });
  // A pairwise reduction adds the runs in a fixed order.
  for (let left = runs; left > 1; left = ceilDiv(left, 2))
    pipeline.accumulate(sums.slice(0, 0, left >> 1), sums.slice(0, ceilDiv(left, 2), left));
  pipeline.scatter({
    ...WHOLE_FILTER,
    name: "winograd_filter_gradient",
    matrix: transposed(scheme.filter),
    image,
    points: stacked.slice(0, 0, scheme.points),
    epilogue: NO_EPILOGUE,
  });
}

/** With either tile, a tap's gradient takes in cells that the tap never reads, which only cancel. */
export const winogradFilterGradient: Algorithm<FilterGradientProblem> = defineAlgorithm(
  "conv-filter/winograd",
  "any",
  winograd(filterGradientSchemes, filterGradient),
);
