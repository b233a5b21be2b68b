// The forward pass. For each point and group it multiplies the input `[tiles, C]` by the filters `[C, K]`.

import type { Hardware } from "../../../backends/backend.js";
import { type Precision, precisionOf } from "../../../core/dtypes.js";
import { denseOperand } from "../../../engines/gemm/index.js";
import { defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import type { View } from "../../../runtime/plan/view.js";
import type { ConvProblem } from "../problem.js";
import { asPoints, hostProductCost, panelShape, planHostProduct } from "./host-product.js";
import { F2, F4, type Scheme } from "./matrices.js";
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

/**
 * F(4×4) magnifies the rounding errors of the sum over channels. Past this many, an f32 result would show it. The CPU
 * sums in short runs, which lets it go further.
 */
const MAX_F4_CHANNELS = { host: 1024, gpu: 64 } as const;
/** The CPU keeps the filters, which F(4×4) makes four times as large. Fewer tiles than this do not repay the memory. */
const MIN_F4_TILES = 32;
/** With fewer tiles than this at a time, the CPU would wait for the filters to come from memory. */
const MIN_BATCH = 96;

function forwardSchemes({ geometry, x, output }: ConvProblem, { host }: Hardware): Scheme[] {
  const isTooDeep = showsF32Errors(x, output) && geometry.inputChannels > MAX_F4_CHANNELS[host ? "host" : "gpu"];
  return isTooDeep || (host && tilesOf(geometry, F4.tile).count < MIN_F4_TILES) ? [F2] : [F2, F4];
}

/** Multiplies the input's points by the filters'. */
type Multiply = (inputs: View, sums: View) => void;

function prepareFilters(pipeline: Pipeline, filters: View, scheme: Scheme, precision: Precision): Multiply {
  const { hardware, planner } = pipeline;
  const stage = { ...WHOLE_FILTER, name: "winograd_filter", matrix: scheme.filter, starts: [0, 0] };
  if (!hardware.host) {
    const points = pointsFor(pipeline, filters, scheme.points, filters.shape[0], precision);
    pipeline.gather({ ...stage, image: filters, points });
    const b = denseOperand(points.transpose(), 2);
    return (inputs, sums) => pipeline.multiply({ a: denseOperand(inputs.transpose(), 2), b, output: sums.transpose() });
  }
  const fill = (into: View): void =>
    pipeline.gather({ ...stage, image: filters.permute([2, 1, 0, 3, 4]), ...asPoints(into, filters.shape[0]) });
  // On the CPU the transformed filters are kept until the weight is next written.
  let panels: View | undefined;
  return (inputs, sums) => {
    if (planner) {
      const spec = { shape: panelShape(hardware, inputs, sums), dtype: precision };
      panels ??= planner.derived(filters, "winograd", spec, fill);
      planHostProduct(planner, inputs, panels, sums);
    } else pipeline.seconds += hostProductCost(hardware, inputs, sums);
  };
}

export function forward(pipeline: Pipeline, problem: ConvProblem, scheme: Scheme): void {
  const { geometry, x, weight, output, epilogue } = problem;
  const { groups } = geometry;
  const precision = precisionOf(x.dtype);
  const { tiling, count } = tilesOf(geometry, scheme.tile);
  const gather = { ...inputStage(geometry, x, scheme), tiling };
  const filters = filterImageOf(weight, groups);
  const scatter = {
    name: "winograd_output",
    matrix: scheme.output,
    image: imageOf(output, groups),
    epilogue: { ...epilogue, addend: epilogue.addend && imageOf(epilogue.addend, groups) },
    tiling,
    // The transforms can overflow, and turn an infinity into NaN, so F(2×2) has a slow path. F(4×4) gets none,
    // since it mixes its windows anyway.
    operands: scheme === F2 ? { input: gather, filters } : undefined,
  };
  const multiply = prepareFilters(pipeline, filters, scheme, precision);
  const batch = evenPart(count, Math.max(tilesPerBatch(pipeline.hardware, geometry, scheme, precision), MIN_BATCH));
  const buffers = [gather, scatter].map(({ image }) => pointsFor(pipeline, image, scheme.points, batch, precision));
  pipeline.forEachBatch(count, batch, (firstTile) => {
    const [inputs, sums] = buffers.map((points) => points.slice(TILE, 0, Math.min(count - firstTile, batch)));
    pipeline.gather({ ...gather, points: inputs, firstTile });
    multiply(inputs, sums);
    pipeline.scatter({ ...scatter, points: sums, firstTile });
  });
}

/** Each output of F(2×2) is made of its own window alone. In F(4×4) the rest of the tile only cancels. */
const onlyF2 = (): Scheme[] => [F2];

export const winogradF2 = defineAlgorithm<ConvProblem>("conv/winograd-f2", "any", winograd(onlyF2, forward));
export const winogradAnyTile = defineAlgorithm<ConvProblem>("conv/winograd", "any", winograd(forwardSchemes, forward));
