import type { Hardware } from "../../../../backends/backend.js";
import { lanesOf } from "../../../../compiler/host/index.js";
import { sizeOf } from "../../../../core/dtypes.js";
import { ceilDiv, clamp, roundUp } from "../../../../core/integers.js";
import type { Major } from "../../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../../runtime/plan/algorithm.js";
import { CPU, hostOf, hostStreamingCost, share, withSuitedVectors } from "../../../host.js";
import { planRowTiles, rowTileCount } from "../../groups.js";
import { hostGemm } from "../../host/algorithm.js";
import { operandSpec } from "../../operand.js";
import type { GemmProblem } from "../../problem.js";
import { resultArguments, resultSpec } from "../../result.js";
import { MAX_VECTORS, matrixBytes, type Partition, partition, planSlices, skinnyObstacle } from "../problem.js";
import { reduceHostKernel, skinnyHostKernel } from "./kernel.js";
import type { HostShape } from "./loops.js";

/** Tiles and slices are multiples of this, so that only the last of each ends in a partial register. */
const GRAIN = 32;
/** A shorter slice would spend more on its partial results than another thread gains. */
const MIN_SLICE_DEPTH = 256;

/** For one to four vectors at a time, the runs of the matrix that fit in 14 registers beside them. */
const STREAMS = [8, 4, 3, 2];
/** Elements of a run that are read before moving on to the next. The hardware's prefetcher needs long ones. */
const RUN = 4096;

function shapeOf({ m }: GemmProblem, major: Major): HostShape {
  const groups = ceilDiv(m, STREAMS.length);
  const vectors = ceilDiv(m, groups);
  return {
    vectors,
    streams: STREAMS[vectors - 1],
    mostVectors: groups === 1 ? vectors : roundUp(MAX_VECTORS, vectors),
    ...(major === "k" ? { mostLines: 256, blockDepth: RUN } : { mostLines: RUN, blockDepth: 480 }),
  };
}

/** Threads take different lines while that leaves long contiguous runs, and different depths after that. */
function cutOf(problem: GemmProblem, major: Major, shape: HostShape, hardware: Hardware): Partition {
  const { batches, m, n, k } = problem;
  const wanted = ceilDiv(share(hardware, batches * n * k, m / 8).chunks, batches);
  const fewestLines = major === "k" ? GRAIN : shape.mostLines;
  const tiles = clamp(wanted, ceilDiv(n, shape.mostLines), ceilDiv(n, fewestLines));
  const slices = Math.max(Math.floor(Math.min(wanted / tiles, k / MIN_SLICE_DEPTH)), 1);
  return partition(problem, roundUp(ceilDiv(n, tiles), GRAIN), slices, GRAIN);
}

/** Rough costs in cycles: per multiply-add of whole registers, per sum reduced across lanes, per partial load. */
const CYCLES = { fma: 1.1, reduce: 12, partialLoad: 20 } as const;

/** How much faster than memory a matrix arrives that fits in the threads' own caches. */
const CACHE_SPEEDUP = 3;

function readingCost(hardware: Hardware, bytes: number): number {
  const { target, threads } = hostOf(hardware);
  return hostStreamingCost(hardware, bytes) / (bytes <= threads * target.cacheBytes ? CACHE_SPEEDUP : 1);
}

function costOf(problem: GemmProblem, major: Major, hardware: Hardware): number {
  const { m, n, k, precision } = problem;
  const { target, threads } = hostOf(hardware);
  const shape = shapeOf(problem, major);
  const lanes = lanesOf(target, precision);
  const { parts, tileLines, sliceDepth } = cutOf(problem, major, shape, hardware);
  const lines = Math.min(tileLines, n);
  const depth = Math.min(sliceDepth, k);
  const [runs, length] = major === "k" ? [roundUp(lines, shape.streams), depth] : [depth, lines];
  const perVector =
    ceilDiv(length, lanes) * CYCLES.fma +
    (major === "k" ? ceilDiv(length, shape.blockDepth) * CYCLES.reduce : 0) +
    (length % lanes === 0 ? 0 : CYCLES.partialLoad / shape.vectors);
  const cycles = ceilDiv(parts, threads) * runs * roundUp(m, shape.vectors) * perVector;
  return Math.max(cycles / CPU.cyclesPerSecond, readingCost(hardware, matrixBytes(problem)));
}

function hostAlgorithm(name: string, major: Major): Algorithm<GemmProblem> {
  const method = withSuitedVectors<GemmProblem>(({ n, k }) => (major === "k" ? k : n), {
    name,
    obstacle({ b }) {
      const spec = operandSpec(b);
      const isStreamable = spec.major === major && spec[major === "k" ? "depth" : "outer"].isContiguous;
      return isStreamable ? undefined : "the matrix lies another way";
    },
    cost: (problem, hardware) => costOf(problem, major, hardware),
    plan(problem, planner) {
      const { result, precision, batches, m, n } = problem;
      const { target } = hostOf(planner.hardware);
      const shape = shapeOf(problem, major);
      const cut = cutOf(problem, major, shape, planner.hardware);
      const { spec, args, partials } = planSlices(problem, cut, planner);
      planner.launchHost(skinnyHostKernel(spec, target, shape), cut.parts, args);
      if (!partials) return;
      const totals = { partials, result: resultArguments(result), m, n, slices: cut.slices };
      planner.launchHost(reduceHostKernel(resultSpec(result), target, precision), batches, totals);
    },
  });
  return defineAlgorithm(`gemm/${name}`, "cpu", method);
}

export const HOST_ALGORITHMS: readonly Algorithm<GemmProblem>[] = [
  hostAlgorithm("host-gemv-rows", "k"),
  hostAlgorithm("host-gemv-columns", "mn"),
];

/** The groups of a grouped product as batches, all of the mean height. */
function meanGroups(problem: GemmProblem): GemmProblem {
  const batches = Math.min(problem.groups?.count ?? 1, problem.m);
  return { ...problem, batches, m: ceilDiv(problem.m, batches) };
}

/** Small groups stream their matrices where those lie, since packing one would take longer than multiplying by it. */
const groupedGemv: Algorithm<GemmProblem> = defineAlgorithm("gemm/host-grouped-gemv", "cpu", {
  name: "host-grouped-gemv",
  obstacle: (problem, hardware) =>
    skinnyObstacle(meanGroups(problem)) ?? HOST_ALGORITHMS[0].obstacle(problem, hardware),
  cost: (problem, hardware) => costOf(meanGroups(problem), "k", hardware),
  plan(problem, planner) {
    const tiles = { ...problem, batches: rowTileCount(problem, MAX_VECTORS), m: MAX_VECTORS };
    const shape = shapeOf(tiles, "k");
    const cut = partition(tiles, cutOf(tiles, "k", shape, planner.hardware).tileLines, 1, GRAIN);
    const { spec, args } = planSlices(problem, cut, planner, planRowTiles(problem, MAX_VECTORS, planner));
    planner.launchHost(skinnyHostKernel(spec, hostOf(planner.hardware).target, shape), cut.parts, args);
  },
});

export const GROUPED_HOST_ALGORITHMS: readonly Algorithm<GemmProblem>[] = [
  groupedGemv,
  {
    ...hostGemm,
    cost: (problem, hardware) => tiledHostCost(meanGroups(problem), hardware, hostGemm.cost(problem, hardware)),
  },
];

/** Weights are read from their packed copy while the tiled kernel multiplies; any other matrix is packed first. */
export function tiledHostCost(problem: GemmProblem, hardware: Hardware, arithmetic: number): number {
  const { b, batches, n, k, precision } = problem;
  if (!b.isWeight) return arithmetic + readingCost(hardware, matrixBytes(problem));
  return Math.max(arithmetic, readingCost(hardware, batches * n * k * sizeOf(precision)));
}
