import { type Target, WARP_SIZE } from "../../../../compiler/ptx/targets.js";
import { memoize } from "../../../../core/collections.js";
import { type DType, sizeOf } from "../../../../core/dtypes.js";
import { ceilDiv, ceilPowerOfTwo, commonAlignment, product } from "../../../../core/integers.js";
import { finish } from "../../../../engines/epilogue.js";
import { LAUNCH_SECONDS, offsetOf, overlapped } from "../../../../engines/gpu.js";
import { bytesOf } from "../../../../engines/views.js";
import {
  block,
  divisor,
  elementType,
  exit,
  type Float,
  kernel,
  range,
  shared,
  thread,
  unravel,
  Vec,
} from "../../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../../runtime/plan/algorithm.js";
import { filterCount, type Geometry, multiplyAddCount, tapCount } from "../../geometry.js";
import type { ConvProblem } from "../../problem.js";
import { destinationArguments, destinationParams, sizeObstacle } from "../problem.js";
import { stageFilters, stagingElements } from "./filters.js";
import { type Assignment, runCount, type WindowSpec, windowArguments, windowParams, windowSpec } from "./spec.js";
import { startOfRun, windowSums } from "./window.js";

const THREADS = 128;
const GPU_LINE_BYTES = 128;
const RUN = 4;

/** How results are stored: `width` at a time, along the filters or along the pixels. */
interface Stores {
  readonly along: "filters" | "pixels";
  readonly width: number;
  readonly output: DType;
  readonly addend?: DType;
}

const directKernel = memoize((spec: WindowSpec, stores: Stores) => {
  const { lanes, width, run, spatialRank } = spec;
  const real = elementType(spec.precision);
  const params = {
    ...windowParams(spec),
    ...destinationParams(spatialRank, stores.output, stores.addend),
    filterBlocks: divisor,
  };
  const name = `${spec.isDepthwise ? "depthwise" : "direct"}_${spec.dtype}_${run}x${width}`;
  // Left to itself, ptxas spills a few registers to reach the next step of occupancy.
  return kernel({ name, threads: THREADS, params, minBlocks: 1 }, (p) => {
    const [runBlock, filterBlock] = unravel(block.x, [p.filterBlocks]);
    const [inBlock, lane] = unravel(thread.x, [lanes]);
    const memory = shared(real, stagingElements(spec));
    const filters = stageFilters(spec, p, { memory, threads: THREADS, first: filterBlock.mul(lanes * width), lane });
    const index = runBlock.mul(THREADS / lanes).add(inBlock);
    const exists = index.lt(p.runs).and(filters.first.lt(p.filters));
    exit(exists.not());

    const [image, ...start] = startOfRun(spec, p, index);
    const sums = windowSums(spec, p, filters, [image, ...start], exists);
    const affines = filters.affines();
    const [pixelStep, filterStep] = stores.along === "pixels" ? [stores.width, 1] : [1, stores.width];
    const store = (pixel: number, filter: number): void => {
      const x = start[spatialRank - 1].add(pixel);
      const mask = x.lt(p.axes[spatialRank - 1].output);
      const place = [image, filters.first.add(filter), ...start.with(-1, x)];
      const addends = p.addend?.data.load(offsetOf(place, p.addend.strides), { width: stores.width, mask }).to(real);
      const values = range(stores.width).map((i): Float => {
        const own = filter + (i % filterStep);
        return finish(sums[pixel + (i % pixelStep)][own], affines[own], spec.activation, addends?.lanes[i]);
      });
      p.output.data.store(offsetOf(place, p.output.strides), Vec.of(values).to(p.output.data.type), { mask });
    };
    for (let pixel = 0; pixel < run; pixel += pixelStep)
      for (let filter = 0; filter < width; filter += filterStep) store(pixel, filter);
  });
});

/** Neighbouring threads follow the input's memory, so that loads coalesce. Later choices trade reuse for threads. */
function assignments({ geometry, x }: ConvProblem): Assignment[] {
  const filters = filterCount(geometry);
  const size = sizeOf(x.dtype);
  const isDepthwise = geometry.inputChannels === 1;
  if (isDepthwise && x.strides[1] < x.strides[x.rank - 1]) {
    const width = commonAlignment(16 / size, [filters]);
    const lanes = Math.min(ceilPowerOfTwo(filters / width), GPU_LINE_BYTES / (width * size), WARP_SIZE);
    return [RUN, RUN / 2, 1].map((run) => ({ width, run, lanes }));
  }
  // The filters of one group share what a thread loads.
  const run = Math.max(x.widthAlong(x.rank - 1), RUN);
  return [4, 2, 1].map((most) => ({ width: commonAlignment(most, [geometry.outputChannels]), run, lanes: 1 }));
}

function gridOf(geometry: Geometry, { width, run, lanes }: Assignment): { filterBlocks: number; blocks: number } {
  const filterBlocks = ceilDiv(filterCount(geometry), lanes * width);
  return { filterBlocks, blocks: filterBlocks * ceilDiv(runCount(geometry, run), THREADS / lanes) };
}

function storesOf({ output, epilogue: { addend } }: ConvProblem, { width, run }: Assignment): Stores {
  const widthAlong = (axis: number, most: number): number =>
    Math.min(most, output.widthAlong(axis), addend?.widthAlong(axis) ?? most);
  const filters = widthAlong(1, width);
  const pixels = widthAlong(output.rank - 1, run);
  const along = pixels > filters ? "pixels" : "filters";
  return { along, width: Math.max(filters, pixels), output: output.dtype, addend: addend?.dtype };
}

/** The share of the FMA units' peak that is left beside the loads and conversions. */
export const EFFICIENCY = { depthwise: 0.4, dense: 0.1 } as const;
/** A thread waits about this long for each weight that is not staged. */
const WEIGHT_SECONDS = 1e-7;
/** The side of the square of pixels that a depthwise block takes. Its neighbours bring its border to the L2 cache. */
const BLOCK_SIDE = 8;
/** The blocks that a multiprocessor has registers for. They all load at the same time, and then all compute. */
const RESIDENT_BLOCKS = 4;

function depthwiseSeconds(problem: ConvProblem, { multiprocessors, rates }: Target): number {
  const { geometry, x, output } = problem;
  const withBorder = product(geometry.axes.map(({ taps, stride }) => 1 + Math.max(taps / stride - 1, 0) / BLOCK_SIDE));
  const rereading = (bytesOf([x]) * (withBorder - 1)) / rates.cachedBytes;
  const arithmetic = (2 * multiplyAddCount(geometry)) / (rates.instructions * EFFICIENCY.depthwise);
  const waves = ceilDiv(gridOf(geometry, assignments(problem)[0]).blocks, RESIDENT_BLOCKS * multiprocessors);
  return overlapped(bytesOf([x, output]) / rates.bytes + rereading, arithmetic, waves) / multiprocessors;
}

export const gpuDirect: Algorithm<ConvProblem> = defineAlgorithm("conv/direct", "gpu", {
  name: "direct",
  obstacle: ({ geometry }) => sizeObstacle(geometry),
  cost(problem, hardware) {
    const { geometry, x, output } = problem;
    const { multiprocessors, rates } = hardware.target;
    if (geometry.inputChannels === 1) return LAUNCH_SECONDS + depthwiseSeconds(problem, hardware.target);
    const streaming = bytesOf([x, output]) / rates.bytes;
    const arithmetic = (2 * multiplyAddCount(geometry)) / (rates.instructions * EFFICIENCY.dense);
    const latency = geometry.inputChannels * tapCount(geometry) * WEIGHT_SECONDS;
    return LAUNCH_SECONDS + Math.max(streaming, arithmetic) / multiprocessors + latency;
  },
  plan(problem, planner) {
    const { geometry, output } = problem;
    if (output.count === 0) return;
    const [usual, ...others] = assignments(problem);
    const assignment = planner.prefer("direct assignment", usual, () => others);
    const { filterBlocks, blocks } = gridOf(geometry, assignment);
    planner.launch(directKernel(windowSpec(problem, assignment), storesOf(problem, assignment)), blocks, {
      ...windowArguments(problem, assignment),
      ...destinationArguments(problem),
      filterBlocks,
    });
  },
});
