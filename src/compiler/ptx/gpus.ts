// The one table of rates. Each target is represented by its best-known GPU, with the figures that NVIDIA publishes.
// The inspector draws its rooflines from these figures, and the cost models rank algorithms by them.
import type { TargetName } from "./targets.js";

export type Pipe = "f32" | "f64" | "tensor f16" | "tensor tf32" | "tensor 8-bit" | "tensor f64";

export interface Gpu {
  readonly name: string;
  readonly multiprocessors: number;
  /** How many warps and blocks one multiprocessor can hold. */
  readonly maxWarps: number;
  readonly maxBlocks: number;
  /** The boost clock. */
  readonly hertz: number;
  readonly bytesPerSecond: number;
  /** Dense, with f32 accumulators. A pipe that the GPU lacks has the rate of the nearest pipe that it has. */
  readonly flopsPerSecond: Readonly<Record<Pipe, number>>;
  /**
   * An estimate of the share of the tensor cores' peak that `mma.sync` reaches. Its operands pass through registers,
   * so it is taken to do no more in a cycle than on an A100.
   */
  readonly mmaSyncShare: number;
}

function gpu(
  name: string,
  [multiprocessors, maxWarps, maxBlocks]: readonly number[],
  gigahertz: number,
  gigabytesPerSecond: number,
  teraflops: readonly number[],
  mmaSyncShare = 1,
): Gpu {
  const [f32, f64, f16, tf32, eightBit, tensorF64] = teraflops.map((rate) => rate * 1e12);
  const tensor = { "tensor f16": f16, "tensor tf32": tf32, "tensor 8-bit": eightBit, "tensor f64": tensorF64 };
  const flopsPerSecond = { f32, f64, ...tensor };
  const rates = { hertz: gigahertz * 1e9, bytesPerSecond: gigabytesPerSecond * 1e9, flopsPerSecond, mmaSyncShare };
  return { name, multiprocessors, maxWarps, maxBlocks, ...rates };
}

// [multiprocessors, warps, blocks], GHz, GB/s, TFLOP/s in [f32, f64, f16, tf32, 8 bits, f64 on tensor cores]
export const GPUS: Readonly<Record<TargetName, Gpu>> = {
  sm_75: gpu("T4", [40, 32, 16], 1.59, 320, [8.1, 0.25, 65, 8.1, 130, 0.25]),
  sm_80: gpu("A100 SXM 80 GB", [108, 64, 32], 1.41, 2039, [19.5, 9.7, 312, 156, 624, 19.5]),
  sm_86: gpu("A40", [84, 48, 16], 1.74, 696, [37.4, 0.58, 150, 75, 299, 0.58]),
  sm_89: gpu("RTX 4090", [128, 48, 24], 2.52, 1008, [82.6, 1.3, 165, 82.6, 661, 1.3]),
  sm_90a: gpu("H100 SXM", [132, 64, 32], 1.98, 3350, [67, 34, 989, 495, 1979, 67], 0.5),
  sm_100: gpu("B200", [148, 64, 32], 1.97, 8000, [75, 37, 2250, 1100, 4500, 37], 0.25),
  sm_120: gpu("RTX 5090", [170, 48, 24], 2.41, 1792, [105, 1.6, 210, 105, 838, 1.6]),
};

/** What one multiprocessor does in a second. These rates rank algorithms, and predict no timing. */
export interface Rates {
  /** Bytes from device memory while all multiprocessors stream, and bytes from the L2 cache. */
  readonly bytes: number;
  readonly cachedBytes: number;
  /** Instructions issued, counted once for each thread. */
  readonly instructions: number;
  /** Peak operations of each kind of core, by the bytes of an operand's element. */
  readonly fma: Readonly<Record<number, number>>;
  readonly mma: Readonly<Record<number, number>>;
  /** Peak operations on 16-bit operands. */
  readonly wgmma: number;
}

/** The share of the published bandwidth that the cost models count on. */
const BANDWIDTH_SHARE = 0.74;
/** In each cycle a multiprocessor takes one sector from L2, and each of its four schedulers issues for one warp. */
const PER_CYCLE = { cachedBytes: 32, instructions: 128 } as const;
/** Loads and addresses need issue slots too. That limits the GPUs whose peak takes an FMA in every slot. */
const FMA_ISSUE_SHARE = 0.75;

export function ratesOf({ multiprocessors, hertz, bytesPerSecond, flopsPerSecond, mmaSyncShare }: Gpu): Rates {
  const peak = (pipe: Pipe): number => flopsPerSecond[pipe] / multiprocessors;
  const mma = (pipe: Pipe): number => mmaSyncShare * peak(pipe);
  const instructions = PER_CYCLE.instructions * hertz;
  return {
    bytes: (BANDWIDTH_SHARE * bytesPerSecond) / multiprocessors,
    cachedBytes: PER_CYCLE.cachedBytes * hertz,
    instructions,
    fma: { 4: Math.min(peak("f32"), 2 * FMA_ISSUE_SHARE * instructions), 8: peak("f64") },
    mma: { 1: mma("tensor 8-bit"), 2: mma("tensor f16"), 4: mma("tensor tf32") },
    wgmma: peak("tensor f16"),
  };
}
