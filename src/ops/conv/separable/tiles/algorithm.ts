// Takes any problem on a GPU: each block does both stages for one tile of pixels.

import type { Hardware } from "../../../../backends/backend.js";
import type { Target } from "../../../../compiler/ptx/targets.js";
import { type RealDType, sizeOf } from "../../../../core/dtypes.js";
import { ceilDiv, commonAlignment, range } from "../../../../core/integers.js";
import { accessWidth, operandSpec } from "../../../../engines/gemm/operand.js";
import type { GemmProblem } from "../../../../engines/gemm/problem.js";
import { resultSpec, resultWidth } from "../../../../engines/gemm/result.js";
import { tensorCoreGemm } from "../../../../engines/gemm/sm80/algorithms.js";
import { LAUNCH_SECONDS, overlapped } from "../../../../engines/gpu.js";
import { bytesOf } from "../../../../engines/views.js";
import { type Algorithm, defineAlgorithm } from "../../../../runtime/plan/algorithm.js";
import { EFFICIENCY } from "../../direct/gpu/algorithm.js";
import { runCount, windowArguments, windowSpec } from "../../direct/gpu/spec.js";
import { type Filtering, sizeObstacle } from "../../direct/problem.js";
import { filterCount, lastAxisOf, tapCount } from "../../geometry.js";
import { pointwiseArguments, productOf, type SeparableProblem, weightsOf } from "../problem.js";
import { fusedKernel } from "./kernel.js";
import { type FusedSpec, SMALL_TILING, sharedLayout, TILINGS, type Tiling, threadsOf } from "./tilings.js";

/** Where the intermediate does not fit in shared memory, this many steps of it are held at a time. */
const SLAB_STEPS = 2;
/** The threads that a multiprocessor has registers for. With fewer, it idles while they wait for memory. */
const RESIDENT_THREADS = 384;
const MAX_SPANS = 16;

function specialise(depthwise: Filtering, product: GemmProblem, hardware: Hardware, tiling: Tiling): FusedSpec {
  const { geometry, x } = depthwise;
  const { result } = product;
  const core = tensorCoreGemm.obstacle(product, hardware) ? "fma" : "mma";
  const element = core === "mma" ? (product.dtype as RealDType) : product.precision;
  const width = 16 / sizeOf(element);
  const lanes = tiling.depthBytes / 16;
  const run = (tiling.pixels * lanes) / threadsOf(tiling);
  const weights = operandSpec(weightsOf(product));
  // An access along the pixels must stay within one run, and within one row.
  const limits = result.channelsAlong === "columns" ? [] : [run, lastAxisOf(geometry).output];
  return {
    core,
    element,
    tiling,
    window: windowSpec(depthwise, { width, run, lanes }),
    weights: { ...weights, width: Math.min(accessWidth(weightsOf(product), weights.major), width) },
    result: resultSpec(result),
    width: commonAlignment(resultWidth(result), limits),
    isChannelsLast: x.strides[1] < x.strides[x.rank - 1],
    heldSteps: ceilDiv(product.k, width * lanes),
    holdsAll: true,
  };
}

function legalSpecs(problem: SeparableProblem, hardware: Hardware): FusedSpec[] {
  const product = productOf(problem);
  const all = TILINGS.map((tiling) => specialise(problem.depthwise, product, hardware, tiling));
  // Doubles, and weights that come in small pieces, leave no registers for a larger tile.
  const hasRegisters = ({ tiling, element, weights, window }: FusedSpec): boolean =>
    tiling === SMALL_TILING || (element !== "f64" && weights.width === window.width);
  return [
    ...all.filter((spec) => hasRegisters(spec) && sharedLayout(spec).bytes <= hardware.target.sharedBytes),
    ...all
      .filter(({ tiling, heldSteps }) => tiling === SMALL_TILING && heldSteps > SLAB_STEPS)
      .map((spec) => ({ ...spec, heldSteps: SLAB_STEPS, holdsAll: false })),
  ];
}

/** Few pixels cannot fill a GPU. Several blocks then share a tile of them, and each repeats the depthwise stage. */
function schedule({ depthwise, pointwise }: SeparableProblem, spec: FusedSpec, wanted: number, target: Target) {
  const { tiling, window, holdsAll } = spec;
  const size = sizeOf(spec.element);
  const filterTiles = ceilDiv(filterCount(pointwise.geometry), tiling.filters);
  const tilesEach = ceilDiv(filterTiles, wanted);
  const spans = ceilDiv(filterTiles, tilesEach);
  const blocks = spans * ceilDiv(runCount(depthwise.geometry, window.run) * window.run, tiling.pixels);

  const depth = tiling.depthBytes / size;
  const flopsEach = 2 * tiling.pixels * ceilDiv(filterCount(depthwise.geometry), depth) * depth;
  const peak = target.rates[spec.core][size];
  const perBlock =
    (flopsEach * tapCount(depthwise.geometry) * (holdsAll ? 1 : tilesEach)) /
      (target.rates.instructions * EFFICIENCY.depthwise) +
    (flopsEach * tilesEach * tiling.filters) / (peak * tiling.efficiency);
  const waves = ceilDiv(blocks, target.multiprocessors);
  const together = Math.floor(
    Math.min(waves, target.sharedBytes / sharedLayout(spec).bytes, RESIDENT_THREADS / threadsOf(tiling)),
  );
  const stalls = Math.sqrt(RESIDENT_THREADS / (together * threadsOf(tiling)));
  // Every tile of pixels takes all the pointwise weights from the L2 cache again.
  const rereading = ((blocks / spans) * bytesOf([pointwise.weight])) / target.rates.cachedBytes;
  const streaming =
    (bytesOf([depthwise.x, pointwise.output]) / target.rates.bytes + rereading) / target.multiprocessors;
  const seconds = overlapped(streaming, waves * perBlock * stalls, waves);
  return { spec, blocks, spans, spanFilters: tilesEach * tiling.filters, seconds };
}

function schedulesFor(problem: SeparableProblem, hardware: Hardware) {
  return legalSpecs(problem, hardware).flatMap((spec) =>
    range(MAX_SPANS).map((more) => schedule(problem, spec, more + 1, hardware.target)),
  );
}

export const gpuTiles: Algorithm<SeparableProblem> = defineAlgorithm("separable/tiles", "gpu", {
  name: "fused",
  obstacle: ({ pointwise }) => sizeObstacle(pointwise.geometry),
  cost: (problem, hardware) =>
    LAUNCH_SECONDS + Math.min(...schedulesFor(problem, hardware).map(({ seconds }) => seconds)),
  plan(problem, planner) {
    const { spec, blocks, spans, spanFilters } = planner.pick(
      "separable tiling",
      schedulesFor(problem, planner.hardware),
      ({ seconds }) => seconds,
      ({ spec: { tiling, holdsAll }, spans }) => ({
        pixels: tiling.pixels,
        filters: tiling.filters,
        depthBytes: tiling.depthBytes,
        holdsAll,
        spans,
      }),
    );
    const depthwise = windowArguments(problem.depthwise, spec.window);
    planner.launch(fusedKernel(spec), blocks, { depthwise, ...pointwiseArguments(problem), spans, spanFilters });
  },
});
