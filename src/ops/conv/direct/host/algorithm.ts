import type { Hardware } from "../../../../backends/backend.js";
import { type HostInt, type HostPointer, hostKernel, unravel } from "../../../../compiler/host/index.js";
import { lastOf, memoize } from "../../../../core/collections.js";
import type { DType } from "../../../../core/dtypes.js";
import { ceilDiv, roundUp } from "../../../../core/integers.js";
import { dot } from "../../../../engines/axes.js";
import { CPU, hostOf, share, withSuitedVectors } from "../../../../engines/host.js";
import { u32 } from "../../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../../runtime/plan/algorithm.js";
import type { View } from "../../../../runtime/plan/view.js";
import { filterCount, lastAxisOf, multiplyAddCount, pixelCount } from "../../geometry.js";
import type { ConvProblem } from "../../problem.js";
import { destinationArguments, destinationParams, sizeObstacle } from "../problem.js";
import type { Grid } from "./band.js";
import { filterBlock, MAX_FILTERS } from "./filter-block.js";
import {
  filteringCycles,
  type HostSpec,
  hostArguments,
  hostParams,
  hostSpec,
  scatterCycles,
  vectorExtent,
  withRows,
} from "./spec.js";

interface GridSpec {
  readonly dtype: DType;
  /** Along the axis that vectors run along. */
  readonly isContiguous: boolean;
}

/** A chunk is a block of filters on a stretch of pixels. */
const directKernel = memoize((spec: HostSpec, output: GridSpec, addend?: GridSpec) => {
  const { target, precision, spatialRank, along } = spec;
  const params = {
    ...hostParams(spec),
    ...destinationParams(spatialRank, output.dtype, addend?.dtype),
    pixels: u32,
    blockPixels: u32,
    blockFilters: u32,
  };
  return hostKernel({ name: along === "channels" ? "depthwise" : "direct", target, precision, params }, (p, chunk) => {
    const [stretch, block] = unravel(chunk, [p.filters.ceilDiv(p.blockFilters)]);
    const firstPixel = stretch.mul(p.blockPixels);
    const firstFilter = block.mul(p.blockFilters);
    const convolve = filterBlock(spec, p, firstFilter, p.filters.sub(firstFilter).min(p.blockFilters));
    convolve(firstPixel, p.pixels.sub(firstPixel).min(p.blockPixels), ({ image, origin }, { filter }) => {
      const gridOf = (tensor: { data: HostPointer; strides: readonly HostInt[] }, { isContiguous }: GridSpec): Grid => {
        const [row, pixel] = tensor.strides.slice(-2);
        return {
          start: tensor.data.at(dot([image, filter, ...origin], tensor.strides)),
          row,
          pixel: isContiguous && along === "pixels" ? 1 : pixel,
          filter: isContiguous && along === "channels" ? 1 : tensor.strides[1].mul(p.outputChannels),
        };
      };
      return { output: gridOf(p.output, output), addend: p.addend && addend && gridOf(p.addend, addend) };
    });
  });
});

function gridSpec({ dtype, strides }: View, { along }: HostSpec, { geometry }: ConvProblem): GridSpec {
  const step = along === "channels" ? strides[1] * geometry.outputChannels : lastOf(strides);
  return { dtype, isContiguous: step === 1 };
}

/** Whichever of the pixels and the filters lie further apart in memory are dealt out first. */
function blockingFor({ geometry }: ConvProblem, { along }: HostSpec, hardware: Hardware, finer: number) {
  const pixels = pixelCount(geometry);
  const filters = filterCount(geometry);
  const chunks = Math.ceil(
    finer * share(hardware, pixels * filters, multiplyAddCount(geometry) / (4 * pixels * filters)).chunks,
  );
  const parts = Math.max(ceilDiv(filters, MAX_FILTERS), along === "pixels" ? chunks : 1);
  const blockFilters = roundUp(ceilDiv(filters, parts), along === "pixels" ? 1 : 32);
  const blocks = ceilDiv(filters, blockFilters);
  const even = ceilDiv(pixels, ceilDiv(chunks, blocks));
  const row = lastAxisOf(geometry).output;
  const blockPixels = even > row ? roundUp(even, row) : even;
  return { pixels, blockPixels, blockFilters, chunks: blocks * ceilDiv(pixels, blockPixels) };
}

export const hostDirect: Algorithm<ConvProblem> = defineAlgorithm(
  "conv/host-direct",
  "cpu",
  withSuitedVectors<ConvProblem>(vectorExtent, {
    name: "direct",
    obstacle: ({ geometry }) => sizeObstacle(geometry),
    cost(problem, hardware) {
      const { target, threads } = hostOf(hardware);
      const spec = hostSpec(problem, target);
      const scattered = gridSpec(problem.output, spec, problem).isContiguous ? 0 : problem.output.count;
      return (filteringCycles(problem, spec) + scatterCycles(scattered)) / (CPU.cyclesPerSecond * threads);
    },
    plan(given, planner) {
      const { output } = given;
      if (output.count === 0) return;
      const problem = { ...withRows(given), output: output.rank === 3 ? output.unsqueeze(2) : output };
      const spec = hostSpec(problem, hostOf(planner.hardware).target);
      const { addend } = problem.epilogue;
      const blockingAt = (finer: number) => blockingFor(problem, spec, planner.hardware, finer);
      const { chunks, ...blocking } = planner.prefer("direct blocking", blockingAt(1), () =>
        [1 / 4, 4].map(blockingAt),
      );
      planner.launchHost(
        directKernel(spec, gridSpec(output, spec, problem), addend && gridSpec(addend, spec, problem)),
        chunks,
        { ...hostArguments(problem, planner), ...destinationArguments(problem), ...blocking },
      );
    },
  }),
);
