// How the skinny kernel is shaped for a problem, and what that is likely to cost.
import type { Hardware } from "../../../../backends/backend.js";
import type { Target } from "../../../../compiler/ptx/targets.js";
import { type RealDType, sizeOf } from "../../../../core/dtypes.js";
import { ceilDiv, clamp } from "../../../../core/integers.js";
import { resultArguments, resultSpec } from "../../../../engines/gemm/result.js";
import { LAUNCH_SECONDS } from "../../../../engines/gpu.js";
import { type Algorithm, defineAlgorithm } from "../../../../runtime/plan/algorithm.js";
import { planeArguments } from "../../unpack/planes.js";
import { type LayerProblem, weightBytes } from "../problem.js";
import { bandCount, meanProblem, planRoutes, routingOf } from "../routing.js";
import { alignedRows, commonAlignments, overlapped, readingSeconds, tensorCoreObstacle } from "./lines.js";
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
    .filter(
      (shape) =>
        shape.stages * stageLayout(matrices[0].format, x.dtype as RealDType, shape).bytes <= target.sharedBytes,
    );
}

function secondsOf(core: Core, routed: LayerProblem, shape: SkinnyShape, target: Target): number {
  const problem = meanProblem(routed);
  const { multiprocessors, sharedBytes } = target;
  const { x, matrices, m, n, k } = problem;
  const { vectors, warpsAcross, warpsDeep, stages } = shape;
  const { lines, depth, planes, bytes } = stageLayout(matrices[0].format, x.dtype as RealDType, shape);
  const bands = ceilDiv(m, vectors);
  const tiles = ceilDiv(n * matrices.length, lines);
  const steps = ceilDiv(k, depth);
  const blocks = bands * tiles;
  const resident = clamp(blocks / multiprocessors, 1, Math.floor(sharedBytes / (stages * bytes)));

  const inFlight = resident * Math.min(stages - 1, steps) * lines * planes.reduce((sum, it) => sum + it.rowBytes, 0);
  const cached = (bands - 1) * weightBytes(problem) + tiles * m * k * sizeOf(x.dtype);
  const memory = readingSeconds(
    weightBytes(problem) + cached / CACHE_SPEEDUP,
    Math.min(blocks, multiprocessors),
    inFlight,
    target,
  );

  const perWeight = UNPACK_INSTRUCTIONS + vectors * (core === "mma" ? 1 / 16 : Math.max(sizeOf(x.dtype) / 4, 1));
  const rate = target.rates.instructions * Math.min((resident * warpsAcross * warpsDeep) / SATURATING_WARPS, 1);
  const arithmetic = (ceilDiv(blocks, multiprocessors) * lines * steps * depth * perWeight) / rate;
  return overlapped(memory, arithmetic);
}

function skinny(name: string, core: Core): Algorithm<LayerProblem> {
  return defineAlgorithm(`quant/${name}`, "gpu", {
    name,
    obstacle(problem, hardware: Hardware) {
      if (problem.globalScale) return "it takes no global scale";
      if (problem.k > MAX_DEPTH) return `the depth is over ${MAX_DEPTH}`;
      if (core === "mma" && sizeOf(problem.x.dtype) !== 2) return "it takes only f16 and bf16";
      const fits = legalShapes(core, problem, hardware.target).length > 0;
      return (
        (core === "mma" ? tensorCoreObstacle(problem, hardware) : undefined) ?? (fits ? undefined : "no stage fits")
      );
    },
    cost(problem, hardware) {
      const { target } = hardware;
      return (
        LAUNCH_SECONDS +
        Math.min(...legalShapes(core, problem, target).map((it) => secondsOf(core, problem, it, target)))
      );
    },
    plan(problem, planner) {
      const { matrices, gate, result, m, n, k } = problem;
      const { format } = matrices[0];
      const { target } = planner.hardware;
      const x = alignedRows(problem, planner);
      const shape = planner.pick(`${name} shape`, legalShapes(core, problem, target), (it) =>
        secondsOf(core, problem, it, target),
      );
      const spec: SkinnySpec = {
        ...shape,
        core,
        dtype: x.dtype as RealDType,
        matrices: matrices.length,
        gate,
        routing: routingOf(problem),
        result: resultSpec(result),
        alignments: commonAlignments(matrices),
        hasAsyncCopy: target.hasAsyncCopy,
      };
      const bands = bandCount(problem, shape.vectors);
      const tiles = ceilDiv(n * matrices.length, stageLayout(format, spec.dtype, shape).lines);
      planner.launch(skinnyKernel(format, spec), bands * tiles, {
        x,
        xRowBytes: x.strides[0] * sizeOf(x.dtype),
        matrices: matrices.map(planeArguments),
        result: resultArguments(result),
        m,
        n,
        k,
        bands,
        routes: planRoutes(planner, problem, shape.vectors),
      });
    },
  });
}

export const SKINNY_ALGORITHMS = [skinny("unpacking-skinny-tensor-core", "mma"), skinny("unpacking-gemv", "fma")];
