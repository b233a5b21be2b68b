// How each skinny GPU kernel is shaped for a problem, how far K is split, and what that is likely to cost.

import type { Hardware } from "../../../../backends/backend.js";
import { type Target, WARP_SIZE } from "../../../../compiler/ptx/targets.js";
import { minBy } from "../../../../core/collections.js";
import { type RealDType, sizeOf } from "../../../../core/dtypes.js";
import { ceilDiv, ceilPowerOfTwo, clamp } from "../../../../core/integers.js";
import { type Kernel, Mma } from "../../../../kernel.js";
import { type Algorithm, defineAlgorithm } from "../../../../runtime/plan/algorithm.js";
import { LAUNCH_SECONDS, SATURATING_BYTES } from "../../../gpu.js";
import { accessWidth, type Operand, operandSpec } from "../../operand.js";
import type { GemmProblem } from "../../problem.js";
import { tensorCoreGemm } from "../../sm80/algorithms.js";
import { planSplitKReduce } from "../../sm80/split-k-reduce.js";
import { matrixBytes, partialBytes, partition, planSlices, type SkinnyParams, type SkinnySpec } from "../problem.js";
import { columnKernel } from "./columns.js";
import { rowKernel } from "./rows.js";
import { THREADS } from "./share.js";
import { CHUNK, LINES, tensorCoreKernel } from "./tensor-core.js";

/** One block for each multiprocessor is enough only if they all finish together. */
const MIN_BLOCKS_PER_MULTIPROCESSOR = 1.25;
/** The registers that a thread has for accumulators. */
const ACCUMULATOR_REGISTERS = 64;
/** Accesses to the matrix that a thread makes before it uses the first. */
const LOADS_IN_FLIGHT = 8;
/** The bytes of widened vectors that a thread of the row kernel loads in one step. More might spill. */
const MOST_VECTOR_BYTES = 512;
const VECTOR_CACHE_BYTES = 16 * 1024;
/** The share of the FMA peak that is left beside loads and addresses. */
const FMA_EFFICIENCY = 0.7;
/**
 * The share of an FMA kernel's arithmetic that does not hide behind its loads, by the number of 16-bit vectors. Many
 * vectors take so many registers that few warps are resident. These are estimates.
 */
const EXPOSED_SHARES: Readonly<Record<number, number>> = { 8: 0.02, 16: 0.5 };

/** One kernel, shaped for one problem. */
interface Design {
  /** What a block covers in one step of its main loop. */
  readonly lines: number;
  readonly depth: number;
  /** Elements of the matrix that a block has in flight. */
  readonly inFlight: number;
  /** What a multiprocessor's arithmetic takes for one element of the matrix. */
  readonly elementSeconds: number;
  readonly exposedShare?: number;
  kernel(spec: SkinnySpec): Kernel<SkinnyParams>;
}

const majorOf = (operand: Required<Operand>) => operandSpec(operand).major;

/** What the two FMA kernels have in common. */
function fmaDesign(problem: GemmProblem, { rates }: Target, lines: number, depth: number): Omit<Design, "kernel"> {
  const { b, m, n, dtype, precision } = problem;
  const vectors = ceilPowerOfTwo(m);
  const conversions = b.view.dtype === precision ? 0 : 1;
  // Loads and conversions take issue slots too, so a GPU that could issue an FMA in every slot gains nothing by that.
  const rate = Math.min(rates.fma[sizeOf(precision)], rates.instructions);
  const elementSeconds = (2 * (vectors + conversions)) / (rate * FMA_EFFICIENCY);
  const exposedShare = sizeOf(dtype) === 2 ? EXPOSED_SHARES[vectors] : 0;
  return { lines, depth, inFlight: Math.min(lines, n) * depth, elementSeconds, exposedShare };
}

function rowDesign(problem: GemmProblem, target: Target): Design {
  const { a, b, m, n, k, precision } = problem;
  const vectors = ceilPowerOfTwo(m);
  const width = accessWidth(b, "k");
  const lanes = clamp(ceilPowerOfTwo(k / width), 8, WARP_SIZE);
  const mostLines = (ACCUMULATOR_REGISTERS * 4) / sizeOf(precision) / vectors;
  const lines = Math.min(vectors === 1 ? 2 : 4, mostLines, ceilPowerOfTwo(n / (THREADS / lanes)));
  const vectorWidth = Math.min(accessWidth(a, "k"), width);
  // Narrow loads need more registers for their addresses.
  const vectorBytes = MOST_VECTOR_BYTES / (vectorWidth < width ? 2 : 1);
  const unroll = Math.min(
    LOADS_IN_FLIGHT / lines,
    Math.max(vectorBytes / sizeOf(precision) / vectors / width, 1),
    ceilPowerOfTwo(k / width / lanes),
  );
  const shape = { vectors, lanes, lines, width, vectorWidth, unroll };
  const design = fmaDesign(problem, target, (THREADS / lanes) * lines, lanes * width * unroll);
  return { ...design, kernel: (spec) => rowKernel(spec, shape) };
}

function columnDesign(problem: GemmProblem, target: Target): Design {
  const { b, m, n, precision } = problem;
  const vectors = ceilPowerOfTwo(m);
  const width = Math.min(accessWidth(b, "mn"), (ACCUMULATOR_REGISTERS * 4) / sizeOf(precision) / vectors);
  // Half a warp reads two whole cache lines, and leaves twice as many tiles as a whole warp would.
  const lanes = Math.min(ceilPowerOfTwo(n / width), width > 1 ? WARP_SIZE / 2 : WARP_SIZE);
  const cachedDepth = Math.min(VECTOR_CACHE_BYTES / sizeOf(precision) / vectors, 1024);
  const unroll = Math.min(LOADS_IN_FLIGHT, (cachedDepth * lanes) / THREADS);
  const design = fmaDesign(problem, target, lanes * width, (THREADS / lanes) * unroll);
  return { ...design, kernel: (spec) => columnKernel(spec, { vectors, lanes, width, unroll, cachedDepth }) };
}

function tensorCoreDesign({ a, b, n, dtype }: GemmProblem, { hasAsyncCopy, rates }: Target): Design {
  const [vectorWidth, width] = [a, b].map((operand) => Math.min(accessWidth(operand, majorOf(operand)), CHUNK));
  // Data that waits in registers is only one step ahead, however many stages there are, so it takes deeper ones.
  const stages = hasAsyncCopy && b.view.dtype === dtype && width > 1 ? 4 : 2;
  const depth = stages === 2 && width === CHUNK && vectorWidth === CHUNK ? 128 : 64;
  return {
    lines: LINES,
    depth,
    inFlight: Math.min(LINES, n) * depth * (stages - 1),
    // With one fragment of rows, reading shared memory takes as long as multiplying.
    elementSeconds: (2 * Mma.ROWS) / (rates.mma[2] / 2),
    kernel: (spec) => tensorCoreKernel(spec, { element: dtype as RealDType, width, vectorWidth, stages, depth }),
  };
}

function memorySeconds(bytes: number, blocks: number, bytesInFlight: number, target: Target): number {
  const saturated = Math.min(target.multiprocessors, blocks * Math.min(bytesInFlight / SATURATING_BYTES, 1));
  return bytes / (target.rates.bytes * saturated);
}

/** Splits K until the blocks fill the GPU, unless the second launch would cost more than that gains. */
function schedule(problem: GemmProblem, design: Design, target: Target): { slices: number; seconds: number } {
  const bytesInFlight = design.inFlight * sizeOf(problem.b.view.dtype);
  const wanted = target.multiprocessors * Math.max(SATURATING_BYTES / bytesInFlight, MIN_BLOCKS_PER_MULTIPROCESSOR);
  const tiles = problem.batches * ceilDiv(problem.n, design.lines);
  const candidates = [1, ceilDiv(wanted, tiles)].map((slices) => {
    const cut = partition(problem, design.lines, slices, design.depth);
    const rounds = Math.max(cut.parts / target.multiprocessors, 1);
    const arithmetic = rounds * design.lines * cut.sliceDepth * design.elementSeconds;
    const memory = memorySeconds(matrixBytes(problem) + partialBytes(problem, cut), cut.parts, bytesInFlight, target);
    const seconds = Math.max(arithmetic, memory + (design.exposedShare ?? 0) * arithmetic);
    return { slices, seconds: seconds + (cut.slices > 1 ? LAUNCH_SECONDS : 0) };
  });
  return minBy(candidates, ({ seconds }) => seconds);
}

function skinnyAlgorithm(
  name: string,
  designFor: (problem: GemmProblem, target: Target) => Design,
  obstacle: Algorithm<GemmProblem>["obstacle"],
): Algorithm<GemmProblem> {
  return defineAlgorithm(`gemm/${name}`, "gpu", {
    name,
    obstacle,
    cost: (problem, hardware) =>
      LAUNCH_SECONDS + schedule(problem, designFor(problem, hardware.target), hardware.target).seconds,
    plan(problem, planner) {
      const design = designFor(problem, planner.hardware.target);
      const { slices } = schedule(problem, design, planner.hardware.target);
      const cutInto = (most: number) => partition(problem, design.lines, most, design.depth);
      const cut = planner.prefer(`${name} cut`, cutInto(slices), () =>
        [2 * slices, ceilDiv(slices, 2), 4 * slices, 1].map(cutInto),
      );
      const { spec, args, partials } = planSlices(problem, cut, planner);
      planner.launch(design.kernel(spec), cut.parts, args);
      if (partials) planSplitKReduce(problem, partials, planner);
    },
  });
}

export const GPU_ALGORITHMS: readonly Algorithm<GemmProblem>[] = [
  skinnyAlgorithm("gemv-rows", rowDesign, ({ b }) =>
    majorOf(b) === "k" ? undefined : "the matrix does not lie along the depth",
  ),
  skinnyAlgorithm("gemv-columns", columnDesign, ({ b }) =>
    majorOf(b) === "mn" ? undefined : "the matrix lies along the depth",
  ),
  skinnyAlgorithm("skinny-tensor-core", tensorCoreDesign, (problem, hardware) => {
    if (problem.m <= 2) return "the FMA units keep up with memory for one or two vectors";
    return sizeOf(problem.dtype) === 2 ? tensorCoreGemm.obstacle(problem, hardware) : "it takes only f16 and bf16";
  }),
];

/** A tiled kernel at its narrowest: 64 lines a block, with three stages of 64 bytes of each in flight. */
const TILED = { lines: 64, bytesInFlight: 64 * 3 * 64, efficiency: 0.8 } as const;

/** A tiled kernel reads the matrix in pieces of half a cache line and with no split. */
export function tiledGpuCost(problem: GemmProblem, hardware: Hardware, arithmetic: number): number {
  const blocks = problem.batches * ceilDiv(problem.n, TILED.lines);
  const seconds = memorySeconds(matrixBytes(problem), blocks, TILED.bytesInFlight, hardware.target);
  return Math.max(arithmetic, LAUNCH_SECONDS + seconds / TILED.efficiency);
}
