// How the skinny kernel is shaped for a problem, and what that is likely to cost.

import type { Target } from "../../../../compiler/ptx/targets.js";
import { type RealDType, sizeOf } from "../../../../core/dtypes.js";
import { ceilDiv, clamp } from "../../../../core/integers.js";
import { overlapped, type Tilings, withBestTiling } from "../../../../engines/gpu.js";
import { type Algorithm, defineAlgorithm } from "../../../../runtime/plan/algorithm.js";
import { type LayerProblem, layerArguments, layerSpec, weightBytes } from "../problem.js";
import { bandCount, meanProblem, planRoutes } from "../routing.js";
import { commonAlignments, planRowArguments, ROUNDS, readingSeconds, tensorCoreObstacle } from "./lines.js";
import { type SkinnyShape, type SkinnySpec, skinnyKernel, stageLayout } from "./skinny-kernel.js";

type Core = SkinnySpec["core"];

const VECTORS: Readonly<Record<Core, readonly number[]>> = { mma: [1, 8, 16, 32], fma: [1, 4] };
/** Warps across the lines and along K. With two or more along K, a line's part of each stage fills whole sectors. */
const WARPS = [
  [1, 4],
  [2, 2],
  [2, 4],
  [4, 2],
  [1, 2],
] as const;
/** Warps that a multiprocessor needs to issue on most cycles. */
const SATURATING_WARPS = 8;
/**
 * The rows of a block, and weights that another block has just read, come from a cache this much faster than memory.
 */
const CACHE_SPEEDUP = 2.5;
/** Machine instructions for each weight in the main loop, copies included. */
const UNPACK_INSTRUCTIONS = 4.3;
/** Byte offsets within a row take 32 bits. */
const MAX_DEPTH = 2 ** 27;

function legalShapes(core: Core, problem: LayerProblem, target: Target): SkinnyShape[] {
  const { x, matrices, m } = meanProblem(problem);
  const most = VECTORS[core].find((vectors) => vectors >= m) ?? Infinity;
  // Data that waits in registers is only one step ahead, however many stages there are.
  const depths = target.hasAsyncCopy ? [3, 4, 2] : [2];
  return VECTORS[core]
    .filter((vectors) => vectors <= most)
    .flatMap((vectors) =>
      WARPS.flatMap(([warpsAcross, warpsDeep]) =>
        depths.map((stages) => ({ vectors, warpsAcross, warpsDeep, stages })),
      ),
    )
    .filter((it) => it.stages * stageLayout(matrices[0].format, x.dtype, it).bytes <= target.sharedBytes);
}

function secondsOf(core: Core, routed: LayerProblem, shape: SkinnyShape, target: Target): number {
  const problem = meanProblem(routed);
  const { multiprocessors, sharedBytes } = target;
  const { x, matrices, m, n, k } = problem;
  const { vectors, warpsAcross, warpsDeep, stages } = shape;
  const { lines, depth, planes, bytes } = stageLayout(matrices[0].format, x.dtype, shape);
  const bands = ceilDiv(m, vectors);
  const tiles = ceilDiv(n * matrices.length, lines);
  const steps = ceilDiv(k, depth);
  const blocks = bands * tiles;
  const resident = clamp(blocks / multiprocessors, 1, Math.floor(sharedBytes / (stages * bytes)));

  const inFlight = resident * Math.min(stages - 1, steps) * lines * planes.reduce((sum, it) => sum + it.rowBytes, 0);
  const cached = (bands - 1) * weightBytes(problem) + tiles * m * k * sizeOf(x.dtype);
  const memory = readingSeconds(weightBytes(problem) + cached / CACHE_SPEEDUP, blocks, inFlight, target);

  const perWeight = UNPACK_INSTRUCTIONS + vectors * (core === "mma" ? 1 / 16 : Math.max(sizeOf(x.dtype) / 4, 1));
  const rate = target.rates.instructions * Math.min((resident * warpsAcross * warpsDeep) / SATURATING_WARPS, 1);
  const arithmetic = (ceilDiv(blocks, multiprocessors) * lines * steps * depth * perWeight) / rate;
  return overlapped(memory, arithmetic, ROUNDS);
}

function shapesOf(core: Core, problem: LayerProblem, target: Target): Tilings<SkinnyShape> {
  const { x, matrices, n } = problem;
  const { format } = matrices[0];
  const dtype = x.dtype as RealDType;
  const { hasAsyncCopy } = target;
  const spec = { ...layerSpec(problem), core, dtype, alignments: commonAlignments(matrices), hasAsyncCopy };
  return {
    all: legalShapes(core, problem, target),
    seconds: (shape) => secondsOf(core, problem, shape, target),
    plan(planner, shape) {
      const bands = bandCount(problem, shape.vectors);
      const tiles = ceilDiv(n * matrices.length, stageLayout(format, dtype, shape).lines);
      planner.launch(skinnyKernel(format, { ...spec, ...shape }), bands * tiles, {
        ...planRowArguments(planner, problem),
        ...layerArguments(problem),
        bands,
        routes: planRoutes(planner, problem, shape.vectors),
      });
    },
  };
}

function skinny(name: string, core: Core): Algorithm<LayerProblem> {
  return defineAlgorithm(`quant/${name}`, "gpu", {
    name,
    obstacle(problem, hardware) {
      if (problem.k > MAX_DEPTH) return `the depth is over ${MAX_DEPTH}`;
      if (core === "mma" && sizeOf(problem.x.dtype) !== 2) return "it takes only f16 and bf16";
      const obstacle = core === "mma" ? tensorCoreObstacle(problem, hardware) : undefined;
      return obstacle ?? (legalShapes(core, problem, hardware.target).length > 0 ? undefined : "no stage fits");
    },
    ...withBestTiling(`${name} shape`, (problem, target) => shapesOf(core, problem, target)),
  });
}

export const SKINNY_ALGORITHMS = [skinny("unpacking-skinny-tensor-core", "mma"), skinny("unpacking-gemv", "fma")];
