import type { Hardware } from "../../../../backends/backend.js";
import { lanesOf } from "../../../../compiler/host/index.js";
import { ceilDiv, clamp, roundUp } from "../../../../core/integers.js";
import { denseOperand, operandArguments, operandSpec, simplifyOperand } from "../../../../engines/gemm/operand.js";
import { resultArguments, resultSpec, viewsOf } from "../../../../engines/gemm/result.js";
import { CPU, hostObstacle, hostOf, hostStreamingCost, narrowTarget, share } from "../../../../engines/host.js";
import { type Algorithm, defineAlgorithm } from "../../../../runtime/plan/algorithm.js";
import { hostFormatOf } from "../../unpack/host-reader.js";
import { planeArguments } from "../../unpack/planes.js";
import { type LayerProblem, weightBytes } from "../problem.js";
import { recordSize } from "./activations.js";
import { BLOCK, type Method, multiplierFor } from "./multipliers.js";
import { CHUNK, panelDepth, panelKernel, prepareKernel, TILE } from "./panel-kernel.js";
import type { HostLayerSpec } from "./tile.js";
import { MAX_VECTOR_DEPTH, vectorKernel } from "./vector-kernel.js";

/** Preparing the row takes as long as a dozen lines do, so a chunk should have many more. */
const MIN_VECTOR_LINES = 64;
/** Rough costs in cycles for a vector of weights: to unpack it, and to multiply it by one row in each way. */
const CYCLES = { unpack: 1, bytes: 0.17, split_bytes: 0.28, shorts: 0.28, levels: 0.4, floats: 0.6 } as const;

function describe(problem: LayerProblem, hardware: Hardware, isPanel: boolean) {
  const { matrices, globalScale, gate, result, m, n, k, isExact, allowI8 } = problem;
  const { target, threads } = hostOf(hardware);
  const method: Method = { activations: isExact ? "f32" : allowI8 ? "i8" : "i16", isPanel };
  const format = hostFormatOf(matrices[0].format);
  const x = simplifyOperand(denseOperand(problem.x, 0));
  const spec: HostLayerSpec = {
    x: operandSpec(x),
    result: resultSpec(result),
    matrices: matrices.length,
    gate,
    method,
    hasGlobalScale: globalScale !== undefined,
  };
  const args = {
    x: operandArguments(x),
    matrices: matrices.map(planeArguments),
    globalScale,
    result: resultArguments(result),
    m,
    n,
    k,
  };
  return {
    format,
    multiplier: multiplierFor(format, method, target),
    spec,
    args,
    target,
    threads,
    lanes: lanesOf(target, "f32"),
  };
}

function obstacle({ x, result }: LayerProblem, hardware: Hardware): string | undefined {
  return hostObstacle(
    hardware,
    "f32",
    [x, ...viewsOf(result)].map(({ dtype }) => dtype),
  );
}

function cost(problem: LayerProblem, hardware: Hardware, rows: number): number {
  const { multiplier, lanes, threads } = describe(problem, hardware, rows > 1);
  const vectors = (problem.matrices.length * problem.n * problem.k) / lanes;
  const cycles = (vectors * (CYCLES.unpack + rows * CYCLES[multiplier.name])) / threads;
  return Math.max(cycles / CPU.cyclesPerSecond, hostStreamingCost(hardware, weightBytes(problem)));
}

const hostVector: Algorithm<LayerProblem> = defineAlgorithm("quant/host-unpacking-gemv", "cpu", {
  name: "host-unpacking-gemv",
  obstacle: (problem, hardware) =>
    obstacle(problem, hardware) ??
    (problem.m > 1 || problem.k > MAX_VECTOR_DEPTH ? `it takes one row of up to ${MAX_VECTOR_DEPTH}` : undefined),
  cost: (problem, hardware) => cost(problem, hardware, 1),
  plan(problem, planner) {
    const { format, spec, args, threads } = describe(problem, planner.hardware, false);
    // It prepares its own activations, which takes at most eight lanes.
    const target = narrowTarget(planner.hardware);
    const { n, k, matrices } = problem;
    const { chunks } = share(planner.hardware, n, (matrices.length * k) / 4);
    // Each thread gets as many chunks as the others, since there are too few to even out by chance.
    const rounds = clamp(Math.floor(Math.min(chunks, n / MIN_VECTOR_LINES) / threads), 1, Infinity);
    const tileLines = roundUp(ceilDiv(n, Math.min(rounds * threads, chunks)), lanesOf(target, "f32"));
    planner.launchHost(vectorKernel(format, spec, target), ceilDiv(n, tileLines), { ...args, tileLines });
  },
});

/** The size of the fewest equal parts, each a multiple of `step` and at most `most`, that cover `length`. */
const evenPart = (length: number, most: number, step: number): number =>
  roundUp(ceilDiv(length, ceilDiv(length, most)), step);

const hostPanels: Algorithm<LayerProblem> = defineAlgorithm("quant/host-unpacking-product", "cpu", {
  name: "host-unpacking-product",
  obstacle,
  cost: (problem, hardware) => cost(problem, hardware, roundUp(problem.m, TILE.rows)),
  plan(problem, planner) {
    const { hardware } = planner;
    const { format, multiplier, spec, args, target, lanes } = describe(problem, hardware, true);
    const { m, n, k } = problem;
    const items = roundUp(m, TILE.rows);
    const records = planner.scratch({ shape: [items, k / BLOCK, recordSize(multiplier)] });
    const { chunks, perChunk } = share(hardware, items, 2 * k);
    // Each lane takes four of a block's 32 activations.
    const prepare = prepareKernel(format, spec.x, spec.method, narrowTarget(hardware));
    planner.launchHost(prepare, chunks, { ...args, records, items, perChunk });

    const blockRows = evenPart(m, CHUNK.rows, TILE.rows);
    const panelLines = TILE.vectors * lanes;
    const bands = ceilDiv(m, blockRows);
    const wanted = ceilDiv(share(hardware, bands * n, (blockRows * k) / 16).chunks, bands);
    const tileLines = evenPart(n, Math.min(ceilDiv(n, wanted), CHUNK.lines), panelLines);
    const blockDepth = evenPart(k, panelDepth(format, multiplier, target), format.blockSize);
    const tiles = ceilDiv(n, tileLines);
    const cut = { tileLines, tiles, blockRows, blockDepth };
    planner.launchHost(panelKernel(format, spec, target), bands * tiles, { ...args, records, ...cut });
  },
});

export const HOST_ALGORITHMS: readonly Algorithm<LayerProblem>[] = [hostVector, hostPanels];
