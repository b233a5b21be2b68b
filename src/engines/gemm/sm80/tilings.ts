// The legal ways to tile a product on a GPU, and what each is likely to cost.

import { type Target, WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { type Precision, sizeOf } from "../../../core/dtypes.js";
import { ceilDiv, roundUp } from "../../../core/integers.js";
import { rowTileCount } from "../groups.js";
import type { GemmProblem } from "../problem.js";
import type { GemmSpec } from "./kernel.js";
import type { LoaderSpec } from "./loader.js";
import { type Patch, patchFor } from "./store.js";

export interface Tiling {
  readonly rows: number;
  readonly columns: number;
  /** How many bytes along K one stage holds. */
  readonly depthBytes: number;
  readonly warpsDown: number;
  readonly warpsAcross: number;
  readonly stages: number;
  /** The share of the core's peak that it can reach. Smaller tiles read more operands for each multiplication. */
  readonly efficiency: number;
}

function tiling(
  rows: number,
  columns: number,
  depthBytes: number,
  [warpsDown, warpsAcross]: readonly number[],
  stages: number,
  efficiency: number,
): Tiling {
  return { rows, columns, depthBytes, warpsDown, warpsAcross, stages, efficiency };
}

/** The last tiling of each list needs so few registers that it is always legal. */
const TILINGS: Readonly<Record<GemmSpec["core"], readonly Tiling[]>> = {
  mma: [
    tiling(128, 256, 128, [2, 4], 3, 0.92),
    tiling(128, 256, 64, [2, 4], 4, 0.88),
    tiling(128, 128, 64, [2, 2], 4, 0.85),
    tiling(128, 128, 64, [2, 4], 4, 0.72),
    tiling(128, 64, 64, [2, 2], 4, 0.66),
    tiling(64, 128, 64, [2, 2], 4, 0.66),
    tiling(64, 64, 64, [2, 2], 4, 0.5),
  ],
  fma: [
    tiling(128, 128, 64, [4, 2], 3, 0.85),
    tiling(128, 64, 64, [4, 1], 3, 0.8),
    tiling(64, 64, 64, [2, 2], 3, 0.65),
  ],
};

/** How many of a thread's 255 registers the estimate may use. The rest are for addresses, counters and the compiler. */
const REGISTER_BUDGET = 228;

type Untiled = Omit<GemmSpec, "tiling">;

function usesAsyncCopy({ dtype, width }: LoaderSpec, { element }: Untiled, target: Target): boolean {
  return target.hasAsyncCopy && dtype === element && width * sizeOf(element) >= 4;
}

function estimateRegisters(
  spec: Untiled,
  { rows, columns, depthBytes, warpsDown, warpsAcross }: Tiling,
  target: Target,
): number {
  const threads = warpsDown * warpsAcross * WARP_SIZE;
  const down = rows / warpsDown;
  const across = columns / warpsAcross;
  const accumulators = ((down * across) / WARP_SIZE) * (sizeOf(spec.precision) / 4);
  const operands = spec.core === "mma" ? (down + across) / 2 : down + across / 2;
  // With its columns contiguous along the depth, an f64 lane holds both depths of each while it reads the next.
  const readAhead = spec.precision === "f64" && spec.b.major === "k" ? across / 2 : 0;
  const loader = (operand: LoaderSpec, extent: number): number => {
    const chunks = (extent * depthBytes) / 16 / threads;
    const pieces = 16 / sizeOf(spec.element) / operand.width;
    const [outers, depths] = operand.major === "k" ? [chunks, pieces] : [pieces, chunks];
    const waiting = usesAsyncCopy(operand, spec, target) ? 0 : chunks * Math.max(pieces, 4);
    return (outers + depths - 1) * (2 + operand.windows) + waiting;
  };
  return accumulators + operands + readAhead + loader(spec.a, rows) + loader(spec.b, columns);
}

/** A block's shared memory, which holds the ring of stages and afterwards each warp's patch. */
export function sharedLayout(
  { rows, columns, depthBytes, warpsDown, warpsAcross, stages }: Tiling,
  precision: Precision,
): { patch: Patch; bytes: number } {
  const ringBytes = stages * (rows + columns) * depthBytes;
  const patchScale = warpsDown * warpsAcross * sizeOf(precision);
  const patch = patchFor(rows / warpsDown, columns / warpsAcross, ringBytes / patchScale);
  return { patch, bytes: Math.max(ringBytes, patch.elements * patchScale) };
}

export function legalTilings(spec: Untiled, target: Target): Tiling[] {
  // Data that waits in registers is only one step ahead, however many stages there are.
  const isAsync = [spec.a, spec.b].some((operand) => usesAsyncCopy(operand, spec, target));
  const all = TILINGS[spec.core].map((it) => (isAsync ? it : { ...it, stages: 2 }));
  const fits = (it: Tiling): boolean =>
    sharedLayout(it, spec.precision).bytes <= target.sharedBytes &&
    estimateRegisters(spec, it, target) <= REGISTER_BUDGET;
  return all.filter((it, index) => index === all.length - 1 || fits(it));
}

/** Filling the pipeline and storing the result cost about as much as this many more bytes along K. */
const OVERHEAD_BYTES = 256;

export function tilingSeconds(problem: GemmProblem, spec: Untiled, it: Tiling, target: Target): number {
  const { batches, n, parts, partDepth } = problem;
  const size = sizeOf(spec.element);
  const peak = target.rates[spec.core][size];
  const waves = ceilDiv(
    parts * batches * rowTileCount(problem, it.rows) * ceilDiv(n, it.columns),
    target.multiprocessors,
  );
  const depth = roundUp(partDepth, it.depthBytes / size) + OVERHEAD_BYTES / size;
  return (waves * 2 * it.rows * it.columns * depth) / (peak * it.efficiency);
}
