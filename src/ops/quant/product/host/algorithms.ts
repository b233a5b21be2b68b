import type { Hardware } from "../../../../backends/backend.js";
import { lanesOf } from "../../../../compiler/host/index.js";
import { ceilDiv, clamp, roundUp } from "../../../../core/integers.js";
import { denseOperand, operandArguments, operandSpec, simplifyOperand } from "../../../../engines/gemm/operand.js";
import { CPU, hostOf, hostStreamingCost, launchItems, narrowTarget, share } from "../../../../engines/host.js";
import { type Algorithm, defineAlgorithm } from "../../../../runtime/plan/algorithm.js";
import { hostFormatOf } from "../../unpack/host-reader.js";
import { type LayerProblem, layerArguments, layerSpec, weightBytes } from "../problem.js";
import { bandCount, meanProblem, planRoutes } from "../routing.js";
import { recordSize } from "./activations.js";
import type { HostLayerSpec } from "./layer.js";
import { BLOCK, type Method, multiplierFor } from "./multipliers.js";
import { CHUNK, panelDepth, panelKernel, prepareKernel, TILE } from "./panel-kernel.js";
import { MAX_VECTOR_DEPTH, vectorKernel } from "./vector-kernel.js";

/** Preparing the row takes as long as a dozen lines do, so a chunk should have many more. */
const MIN_VECTOR_LINES = 64;
/** Rough costs in cycles for a vector of weights: to unpack it, and to multiply it by one row in each way. */
const CYCLES = { unpack: 1, bytes: 0.17, split_bytes: 0.28, shorts: 0.28, levels: 0.4, floats: 0.6 } as const;

function describe(problem: LayerProblem, hardware: Hardware, isPanel: boolean) {
  const { matrices, globalScale, precision } = problem;
  const { target, threads } = hostOf(hardware);
  const method: Method = { activations: precision === "f32" || precision === "i8" ? precision : "i16", isPanel };
  const format = hostFormatOf(matrices[0].format);
  const multiplier = multiplierFor(format, method, target);
  const x = simplifyOperand(denseOperand(problem.x, 0));
  const spec: HostLayerSpec = { ...layerSpec(problem), x: operandSpec(x), method, globalScale: globalScale?.dtype };
  const args = { ...layerArguments(problem), x: operandArguments(x), globalScale };
  return { format, multiplier, spec, args, target, threads, lanes: lanesOf(target, "f32") };
}

const obstacle = ({ x }: LayerProblem): string | undefined => (x.dtype === "f64" ? "it multiplies in f32" : undefined);

function cost(routed: LayerProblem, hardware: Hardware, isPanel: boolean): number {
  const problem = meanProblem(routed);
  const { multiplier, lanes, threads } = describe(problem, hardware, isPanel);
  const rows = isPanel ? roundUp(problem.m, TILE.rows) : 1;
  const vectors = (problem.matrices.length * problem.n * problem.k) / lanes;
  const cycles = (vectors * (CYCLES.unpack + rows * CYCLES[multiplier.name])) / threads;
  return Math.max(cycles / CPU.cyclesPerSecond, hostStreamingCost(hardware, weightBytes(problem)));
}

const hostVector: Algorithm<LayerProblem> = defineAlgorithm("quant/host-unpacking-gemv", "cpu", {
  name: "host-unpacking-gemv",
  obstacle(problem) {
    const isOneRow = problem.picks || (problem.m === 1 && !problem.groups);
    return isOneRow && problem.k <= MAX_VECTOR_DEPTH
      ? obstacle(problem)
      : `it takes one row of up to ${MAX_VECTOR_DEPTH}`;
  },
  cost: (problem, hardware) => cost(problem, hardware, false),
  plan(problem, planner) {
    const { format, spec, args, threads } = describe(problem, planner.hardware, false);
    // It prepares its own activations, which takes at most eight lanes.
    const target = narrowTarget(planner.hardware);
    const { m, n, k, matrices, picks } = problem;
    const { chunks } = share(planner.hardware, m * n, (matrices.length * k) / 4);
    // Each thread gets as many chunks as the others, since there are too few for work stealing to balance them.
    const rounds = clamp(Math.floor(Math.min(chunks, (m * n) / MIN_VECTOR_LINES) / threads), 1, Infinity);
    const tileLines = roundUp(ceilDiv(n, ceilDiv(Math.min(rounds * threads, chunks), m)), lanesOf(target, "f32"));
    const tiles = ceilDiv(n, tileLines);
    planner.launchHost(vectorKernel(format, spec, target), m * tiles, { ...args, routes: picks, tileLines, tiles });
  },
});

/** The size of the fewest equal parts, each a multiple of `step` and at most `most`, that cover `length`. */
const evenPart = (length: number, most: number, step: number): number =>
  roundUp(ceilDiv(length, ceilDiv(length, most)), step);

const hostPanels: Algorithm<LayerProblem> = defineAlgorithm("quant/host-unpacking-product", "cpu", {
  name: "host-unpacking-product",
  obstacle,
  cost: (problem, hardware) => cost(problem, hardware, true),
  plan(problem, planner) {
    const { hardware } = planner;
    const { format, multiplier, spec, args, target, lanes } = describe(problem, hardware, true);
    const { m, n, k } = problem;
    const blockRows = problem.picks ? 1 : evenPart(m, CHUNK.rows, TILE.rows);
    const bands = bandCount(problem, blockRows);
    const routes = planRoutes(planner, problem, blockRows);
    const height = roundUp(m, TILE.rows) + (routes ? bands * TILE.rows : 0);
    const records = planner.scratch({ shape: [height, k / BLOCK, recordSize(multiplier)] });
    const common = { ...args, routes, records, blockRows };

    const bandItems = roundUp(blockRows, TILE.rows);
    const items = routes ? bands * bandItems : height;
    // Each lane takes four of a block's 32 activations, so eight lanes are the most that help.
    const { x, method, routing } = spec;
    const prepare = prepareKernel(format, { x, method, routing }, narrowTarget(hardware));
    launchItems(planner, prepare, 2 * k, { ...common, bandItems, items });

    const panelLines = TILE.vectors * lanes;
    const wanted = ceilDiv(share(hardware, bands * n, (blockRows * k) / 16).chunks, bands);
    const tileLines = evenPart(n, Math.min(ceilDiv(n, wanted), CHUNK.lines), panelLines);
    const blockDepth = evenPart(k, panelDepth(format, multiplier, target), format.blockSize);
    const tiles = ceilDiv(n, tileLines);
    planner.launchHost(panelKernel(format, spec, target), bands * tiles, { ...common, tileLines, tiles, blockDepth });
  },
});

export const HOST_ALGORITHMS: readonly Algorithm<LayerProblem>[] = [hostVector, hostPanels];
