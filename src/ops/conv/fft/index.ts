// Convolution by the fast Fourier transform: tiles and filters are transformed, multiplied and transformed back.
import { precisionOf, sizeOf } from "../../../core/dtypes.js";
import { ceilDiv, formatBytes, product, roundUp } from "../../../core/integers.js";
import { sizeOfAxes } from "../../../engines/gemm/operand.js";
import { MAX_EXTENT } from "../../../engines/gemm/problem.js";
import { type MapFormula, planMap } from "../../../engines/map/index.js";
import { type Algorithm, defineAlgorithm, leastCost, solve } from "../../../runtime/plan/algorithm.js";
import { type Allocate, type Planner, unallocated } from "../../../runtime/plan/planner.js";
import type { View } from "../../../runtime/plan/view.js";
import { imagesPerPart, someImages, splitBatch } from "../batches.js";
import type { ConvProblem } from "../problem.js";
import { CONTRACTIONS } from "./contraction.js";
import { gpuPass } from "./gpu.js";
import { hostPass } from "./host.js";
import type { Pass } from "./pass.js";
import { FILTER_PLANES, MAX_FILTER_BYTES, type Tiling, tilingOf } from "./tiling.js";
import { filterPasses, inputPasses, outputPasses } from "./transforms.js";

const PASSES = [gpuPass, hostPass];
const NEGATE: MapFormula = { name: "negate", apply: ([value]) => value.neg() };
/** Planes start on a whole sector, or a whole vector. */
const PLANE_ALIGNMENT = 8;
/** Training transforms the filters for every run, and inference only once. Costs assume something between. */
const RUNS_PER_FILTERS = 4;

const tilingFor = ({ geometry, x }: ConvProblem): Tiling => tilingOf(geometry, precisionOf(x.dtype));

function newSpectrum({ x }: ConvProblem, tiling: Tiling, sizes: readonly number[], allocate: Allocate): View {
  const [planes, rows, channels] = sizes;
  const frequencies = product(tiling.frequencies);
  const plane = roundUp(rows * channels, PLANE_ALIGNMENT);
  const memory = allocate({ shape: [frequencies, planes, plane], dtype: precisionOf(x.dtype) });
  return memory.restride([frequencies, ...sizes], [planes * plane, plane, channels, 1]);
}

function newFilters(problem: ConvProblem, tiling: Tiling, allocate: Allocate): View {
  const [filters, channels] = problem.weight.shape;
  return newSpectrum(problem, tiling, [FILTER_PLANES, tiling.tapPhases * channels, filters], allocate);
}

/** The size of one image's input and output spectra together. */
function elementsPerImage({ x, output }: ConvProblem, { frequencies, tiles, tapPhases }: Tiling): number {
  return 2 * product(frequencies) * tiles * (tapPhases * x.shape[1] + output.shape[1]);
}

function partSize(problem: ConvProblem, tiling: Tiling): number {
  const bytes = elementsPerImage(problem, tiling) * sizeOf(precisionOf(problem.x.dtype));
  return imagesPerPart(problem.geometry.images, bytes);
}

function stepsOf(problem: ConvProblem, tiling: Tiling, filters: View, allocate: Allocate) {
  const { geometry, x, allowTf32 } = problem;
  const { tiles, tapPhases } = tiling;
  const [input, output] = [tapPhases * x.shape[1], problem.output.shape[1]].map((channels) =>
    newSpectrum(problem, tiling, [2, geometry.images * tiles, channels], allocate),
  );
  return {
    forward: inputPasses(problem, tiling, input),
    contraction: { geometry, tapPhases, input, filters, output, allowTf32 },
    inverse: outputPasses(problem, tiling, output),
  };
}

function planPasses(planner: Planner, passes: readonly Pass[]): void {
  for (const pass of passes) if (sizeOfAxes(pass.loops) > 0) solve(PASSES, pass, planner);
}

/** The filters' spectrum, which is kept until the weights are next written. */
function transformedFilters(problem: ConvProblem, tiling: Tiling, planner: Planner): View {
  const key = `spectrum ${JSON.stringify(tiling.axes.map(({ levels, tapStep }) => [levels, tapStep]))}`;
  return newFilters(problem, tiling, (spec) =>
    planner.derived(problem.weight, key, spec, (memory) => {
      const filters = newFilters(problem, tiling, () => memory);
      planPasses(planner, filterPasses(problem, tiling, filters.slice(1, 1, 3)));
      planMap(planner, NEGATE, filters.slice(1, 0, 1), [filters.slice(1, 2, 3)]);
    }),
  );
}

/** FFT is the least accurate algorithm and takes the most memory, so it has to win clearly. */
const HANDICAP = 1.5;

export const fft: Algorithm<ConvProblem> = defineAlgorithm("conv/fft", "any", {
  name: "fft",
  obstacle(problem) {
    const tiling = tilingFor(problem);
    if (tiling.filterBytes > MAX_FILTER_BYTES)
      return `the filters' spectra would take ${formatBytes(tiling.filterBytes)}, and the limit is ${formatBytes(MAX_FILTER_BYTES)}`;
    const elements = elementsPerImage(problem, tiling);
    if (elements > MAX_EXTENT)
      return `the spectra of one image have ${elements} elements, and the limit is ${MAX_EXTENT}`;
    const reaches = problem.geometry.axes.map(({ stride, before, input }, i) => {
      const { tiles, hop, levels, outputStep } = tiling.axes[i];
      return (tiles * hop + 2 * levels[0].points * levels[0].unit) * stride * outputStep + Math.abs(before) + input;
    });
    return Math.max(...reaches) > MAX_EXTENT ? "its tiles would reach past position 2^31" : undefined;
  },
  cost(problem, hardware) {
    const tiling = tilingFor(problem);
    const images = partSize(problem, tiling);
    const filters = newFilters(problem, tiling, unallocated);
    const { forward, contraction, inverse } = stepsOf(someImages(problem, 0, images), tiling, filters, unallocated);
    const costOf = (passes: readonly Pass[]): number =>
      passes.reduce((sum, pass) => sum + leastCost(PASSES, pass, hardware), 0);
    const perPart = costOf([...forward, ...inverse]) + leastCost(CONTRACTIONS, contraction, hardware);
    const perFilters = costOf(filterPasses(problem, tiling, filters));
    return HANDICAP * (ceilDiv(problem.geometry.images, images) * perPart + perFilters / RUNS_PER_FILTERS);
  },
  plan(problem, planner) {
    if (problem.output.count === 0) return;
    const tiling = tilingFor(problem);
    const filters = transformedFilters(problem, tiling, planner);
    for (const part of splitBatch(problem, partSize(problem, tiling))) {
      planner.reusingScratch(() => {
        const { forward, contraction, inverse } = stepsOf(part, tiling, filters, (spec) => planner.scratch(spec));
        planPasses(planner, forward);
        solve(CONTRACTIONS, contraction, planner);
        planPasses(planner, inverse);
      });
    }
  },
});
