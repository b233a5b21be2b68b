// The legal ways to tile a product on a GPU, and what each is likely to cost.

import { type Target, WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { type Precision, sizeOf } from "../../../core/dtypes.js";
import { ceilDiv, roundUp } from "../../../core/integers.js";
import { tileCount } from "../groups.js";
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

/** The last tiling of each list needs so few registers that it is always legal. */
const TILINGS: Readonly<Record<GemmSpec["core"], readonly Tiling[]>> = {
  mma: [
    { rows: 128, columns: 256, depthBytes: 128, warpsDown: 2, warpsAcross: 4, stages: 3, efficiency: 0.92 },
    { rows: 128, columns: 256, depthBytes: 64, warpsDown: 2, warpsAcross: 4, stages: 4, efficiency: 0.88 },
    { rows: 128, columns: 128, depthBytes: 64, warpsDown: 2, warpsAcross: 2, stages: 4, efficiency: 0.85 },
    { rows: 128, columns: 128, depthBytes: 64, warpsDown: 2, warpsAcross: 4, stages: 4, efficiency: 0.72 },
    { rows: 128, columns: 64, depthBytes: 64, warpsDown: 2, warpsAcross: 2, stages: 4, efficiency: 0.66 },
    { rows: 64, columns: 128, depthBytes: 64, warpsDown: 2, warpsAcross: 2, stages: 4, efficiency: 0.66 },
    { rows: 64, columns: 64, depthBytes: 64, warpsDown: 2, warpsAcross: 2, stages: 4, efficiency: 0.5 },
  ],
  fma: [
    { rows: 128, columns: 128, depthBytes: 64, warpsDown: 4, warpsAcross: 2, stages: 3, efficiency: 0.85 },
    { rows: 128, columns: 64, depthBytes: 64, warpsDown: 4, warpsAcross: 1, stages: 3, efficiency: 0.8 },
    { rows: 64, columns: 64, depthBytes: 64, warpsDown: 2, warpsAcross: 2, stages: 3, efficiency: 0.65 },
  ],
};

/** How many of a thread's 255 registers the estimate may use. The rest are for addresses, counters and the compiler. */
const REGISTER_BUDGET = 228;

type Untiled = Omit<GemmSpec, "tiling">;

function usesAsyncCopy({ dtype, width }: LoaderSpec, { element }: Untiled, target: Target): boolean {
  return target.hasAsyncCopy && dtype === element && width * sizeOf(element) >= 4;
}

function estimateRegisters(spec: Untiled, tiling: Tiling, target: Target): number {
  const { rows, columns, depthBytes, warpsDown, warpsAcross } = tiling;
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
export function sharedLayout(tiling: Tiling, precision: Precision): { patch: Patch; bytes: number } {
  const { rows, columns, depthBytes, warpsDown, warpsAcross, stages } = tiling;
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
  const size = sizeOf(spec.element);
  const peak = target.rates[spec.core][size];
  const waves = ceilDiv(tileCount(problem, it), target.multiprocessors);
  const depth = roundUp(problem.partDepth, it.depthBytes / size) + OVERHEAD_BYTES / size;
  return (waves * 2 * it.rows * it.columns * depth) / (peak * it.efficiency);
}
