// Many rows of activations: the GEMM engine, with a loader that unpacks the weights on their way to shared memory.

import { WARP_SIZE } from "../../../../compiler/ptx/targets.js";
import { precisionOf, sizeOf } from "../../../../core/dtypes.js";
import { ceilDiv, clamp, commonAlignment } from "../../../../core/integers.js";
import type { WeightFormat } from "../../../../core/weight-format.js";
import {
  accessWidth,
  denseOperand,
  operandArguments,
  operandSpec,
  simplifyOperand,
} from "../../../../engines/gemm/operand.js";
import { toProblem } from "../../../../engines/gemm/problem.js";
import { resultSpec, resultWidth } from "../../../../engines/gemm/result.js";
import { type GemmSpec, gemmKernelFrom } from "../../../../engines/gemm/sm80/kernel.js";
import type { Loader, Strip } from "../../../../engines/gemm/sm80/loader.js";
import { tileOrderArguments } from "../../../../engines/gemm/sm80/tile-order.js";
import { legalTilings, type Tiling, tilingSeconds } from "../../../../engines/gemm/sm80/tilings.js";
import { overlapped, type Tilings, withBestTiling } from "../../../../engines/gpu.js";
import {
  elementType,
  type Float,
  type ParamsOf,
  range,
  SharedTile,
  type Target,
  TileCopy,
  thread,
  type U32,
} from "../../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../../runtime/plan/algorithm.js";
import { type Planner, unallocated } from "../../../../runtime/plan/planner.js";
import { threadWeights } from "../../unpack/gpu-reader.js";
import { bytesFor, memoizeByFormat, type PlaneParams, planeParams } from "../../unpack/planes.js";
import { QUAD } from "../../unpack/unpacker.js";
import { applyGate, type LayerProblem, type LayerSpec, layerArguments, layerSpec, weightBytes } from "../problem.js";
import { bandCount, meanProblem, planRoutes } from "../routing.js";
import { planOutOfRange } from "./f16-range.js";
import { commonAlignments, lineStart, matricesAt, ROUNDS, readingSeconds, tensorCoreObstacle } from "./lines.js";

/** Unpacking a tile of weights takes about as long as tensor cores take to multiply it by this many rows. */
const UNPACKING_ROWS = 64;
/** A stage takes half a cache line of each row, or less. */
const READING_EFFICIENCY = 0.85;

type Matrices = readonly ParamsOf<PlaneParams>[];

/** Lines past the edge repeat the last one, and their sums are never stored. */
const lineOf = (strip: Strip, row: U32): U32 => strip.first.add(row).min(strip.outerSize.sub(1));

function unpackingLoader(
  format: WeightFormat,
  spec: GemmSpec,
  alignments: number[],
  p: Matrices,
  strip: Strip,
): Loader {
  const { extent, stageDepth, depthSize } = strip;
  const threads = spec.tiling.warpsDown * spec.tiling.warpsAcross * WARP_SIZE;
  const chunk = 16 / sizeOf(spec.element);
  // Where loads can be wide a thread takes a whole group, and works out its scale once. Otherwise short runs let
  // neighbouring threads share cache lines.
  const isWide = commonAlignment(alignments[0], format.blockBytes) === 16;
  const run = Math.max(Math.min(isWide ? 32 : chunk, stageDepth, (extent * stageDepth) / threads), QUAD);
  const perLine = stageDepth / run;
  const row = thread.index.div(perLine);
  const column = thread.index.rem(perLine).mul(run);
  const rowsPerPass = threads / perLine;
  const lines = range(extent / rowsPerPass).map((pass) =>
    alignments.map((_, plane) => lineStart(p, plane, lineOf(strip, row.add(pass * rowsPerPass)))),
  );
  return {
    tile: (memory) => new SharedTile(memory, extent, stageDepth),
    start(tile, firstDepth) {
      // Past the end the activations are zeros, so it does no harm to read the last weights again.
      const first = firstDepth.add(column).min(depthSize.sub(run));
      const held = lines.map((rows) => threadWeights(format, { rows, alignments, first, step: run }));
      for (const weights of held) weights.fetch(run);
      return () => {
        for (const [pass, weights] of held.entries()) {
          const values = weights.values(0, run, spec.core === "fma").to(tile.type);
          for (let i = 0; i < run; i += chunk)
            tile.at([row, column], [pass * rowsPerPass, i]).store(0, values.slice(i, i + chunk));
        }
      };
    },
  };
}

/** Plain weights need no unpacking, and come this way only to be gated. */
function copyingLoader({ b }: GemmSpec, p: Matrices, strip: Strip, chunk: number): Loader {
  const copy = new TileCopy({ rows: strip.extent, columns: strip.stageDepth, chunk }, b.width);
  const lines = copy.rows.map((row) => lineStart(p, 0, lineOf(strip, row)).as(elementType(b.dtype)));
  return {
    tile: (memory) => new SharedTile(memory, strip.extent, strip.stageDepth),
    start: (tile, firstDepth) =>
      copy.start(tile, (row, column) => {
        const depth = firstDepth.add(copy.columns[column]);
        return { pointer: lines[row].at(depth), mask: depth.lt(strip.depthSize) };
      }),
  };
}

const tiledKernel = memoizeByFormat((format, spec: GemmSpec, weights: LayerSpec, alignments: number[]) =>
  gemmKernelFrom(spec, {
    suffix: `_${format.name}`,
    params: { matrices: range(weights.matrices).map(() => planeParams(format)) },
    loader(p, strip, chunk) {
      const matrices = matricesAt(p.matrices, spec.isGrouped ? strip.batch : undefined);
      return format.code
        ? unpackingLoader(format, spec, alignments, matrices, strip)
        : copyingLoader(spec, matrices, strip, chunk);
    },
    merge: weights.matrices > 1 ? (...pair) => applyGate<Float>(weights.gate, pair) : undefined,
  }),
);

function tilingsOf(core: GemmSpec["core"], problem: LayerProblem, target: Target): Tilings<Tiling> {
  const { x, matrices, result, groups, k } = problem;
  const n = problem.n * matrices.length;
  const alignments = commonAlignments(matrices);
  const { format, planes } = matrices[0];
  const precision = precisionOf(x.dtype);
  const element = core === "mma" ? x.dtype : precision;
  const a = simplifyOperand(denseOperand(x, 0));
  const ofX = operandSpec(a);
  const chunk = 16 / sizeOf(element);
  // For the engine's estimate of registers, codes count as bytes that are loaded one at a time.
  const dtype = format.code ? "u8" : format.scale.dtype;
  const width = format.code ? 1 : Math.min(alignments[0] / sizeOf(dtype), chunk);
  const spec = {
    core,
    element,
    precision,
    a: { ...ofX, width: Math.min(accessWidth(a, ofX.major), chunk) },
    b: { ...operandSpec(simplifyOperand(denseOperand(planes[0], 0))), dtype, width },
    result: resultSpec(result),
    width: resultWidth(result),
    isGrouped: groups !== undefined,
  } as const;
  const b = denseOperand(unallocated({ shape: [n, k], dtype }), 0);
  const extents = toProblem({ a, b, groups, output: unallocated({ shape: x.shape.with(-1, n) }) });
  const slowdown = ({ rows }: Tiling): number => 1 + (format.code ? (core === "mma" ? UNPACKING_ROWS : 4) / rows : 0);
  const seconds = (tiling: Tiling): number => {
    const blocks = bandCount(problem, tiling.rows) * ceilDiv(n, tiling.columns);
    // Codes wait in registers, so they are only one step ahead.
    const steps = format.code ? 1 : tiling.stages - 1;
    const resident = clamp(blocks / target.multiprocessors, 1, 2);
    const [inFlight] = bytesFor(format, (resident * steps * tiling.columns * tiling.depthBytes) / sizeOf(element));
    const reading = readingSeconds(weightBytes(meanProblem(problem)), blocks, inFlight, target) / READING_EFFICIENCY;
    return overlapped(reading, tilingSeconds(extents, spec, tiling, target) * slowdown(tiling), ROUNDS);
  };
  const plan = (planner: Planner, tiling: Tiling): void => {
    const down = bandCount(problem, tiling.rows);
    const across = ceilDiv(n, tiling.columns);
    const { matrices, ...args } = layerArguments(problem);
    planner.launch(tiledKernel(format, { ...spec, tiling }, layerSpec(problem), alignments), down * across, {
      ...args,
      a: operandArguments(a),
      b: { matrices },
      n,
      splitK: undefined,
      rowTiles: planRoutes(planner, problem, tiling.rows),
      ...tileOrderArguments(down, across),
    });
    if (core === "mma") planOutOfRange(problem, planner);
  };
  return { all: legalTilings(spec, target), seconds, plan };
}

function tiled(name: string, core: GemmSpec["core"]): Algorithm<LayerProblem> {
  return defineAlgorithm(`quant/${name}`, "gpu", {
    name,
    obstacle(problem, hardware) {
      if (problem.picks) return "the rows of a tile must share a matrix";
      return core === "mma" ? tensorCoreObstacle(problem, hardware) : undefined;
    },
    ...withBestTiling(`${name} tiling`, (problem, target) => tilingsOf(core, problem, target)),
  });
}

export const TILED_ALGORITHMS = [tiled("unpacking-tensor-core", "mma"), tiled("unpacking-fma", "fma")];
