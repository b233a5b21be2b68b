import { type Precision, sizeOf } from "../../core/dtypes.js";

/** An instruction set that host kernels can be emitted for. */
export interface HostTarget {
  readonly emitter: "avx512" | "avx2" | "wasm";
  /**
   * Whether kernels are machine code, whose order and registers we choose. Otherwise V8 compiles them, and reorders.
   */
  readonly isNative: boolean;
  readonly vectorBytes: number;
  readonly vectorRegisters: number;
  /** Whether an access can leave lanes out, and then touches no memory for them. */
  readonly hasMasks: boolean;
  readonly hasF16Conversion: boolean;
  /** Whether a multiply-add is always rounded once. In Wasm that depends on relaxed SIMD. */
  readonly hasFma: boolean;
  /** Whether one instruction multiplies bytes and adds the products in pairs. */
  readonly hasByteDot: boolean;
  /** Whether 64-bit integer lanes have a multiplication. */
  readonly hasMul64: boolean;
  /** Whether they have a minimum, a maximum, and conversions to and from f64. */
  readonly hasFullInt64: boolean;
  /** Whether each lane can be shifted by a count of its own. */
  readonly hasShiftsByLane: boolean;
  readonly hasPrefetch: boolean;
  /** The block of a matrix product that the vector registers can hold beside the operands. */
  readonly tile: { readonly rows: number; readonly vectors: number };
  /** How many steps along K one iteration of the microkernel's loop takes. */
  readonly unroll: number;
  /** The size of one core's L2 cache. */
  readonly cacheBytes: number;
  /** Whether AVX-512's VNNI instructions may be used, which also come in eight lanes. */
  readonly hasVnni?: boolean;
}

export const CACHE_LINE_BYTES = 64;
const SMALLEST_COMMON_CACHE = 256 * 1024;

export function avx2Target(cacheBytes: number): HostTarget {
  return {
    emitter: "avx2",
    isNative: true,
    vectorBytes: 32,
    vectorRegisters: 16,
    hasMasks: false,
    hasF16Conversion: true,
    hasFma: true,
    hasByteDot: true,
    hasMul64: false,
    hasFullInt64: false,
    hasShiftsByLane: true,
    hasPrefetch: true,
    tile: { rows: 6, vectors: 2 },
    unroll: 4,
    cacheBytes: Math.max(cacheBytes, SMALLEST_COMMON_CACHE),
  };
}

export function avx512Target(cacheBytes: number): HostTarget {
  return {
    ...avx2Target(cacheBytes),
    emitter: "avx512",
    vectorBytes: 64,
    vectorRegisters: 32,
    hasMasks: true,
    hasMul64: true,
    hasFullInt64: true,
    // Six rows of four vectors are as fast on large products, and waste half their work on 32 columns.
    tile: { rows: 12, vectors: 2 },
    unroll: 2,
  };
}

/** A processor with AVX-512 runs AVX2 kernels too. */
export function atMostEightLanes(target: HostTarget): HostTarget {
  return target.vectorBytes > 32 ? { ...avx2Target(target.cacheBytes), hasVnni: target.hasVnni } : target;
}

export const WASM_TARGET: HostTarget = {
  emitter: "wasm",
  isNative: false,
  vectorBytes: 16,
  // V8 keeps two of x86's sixteen for itself.
  vectorRegisters: 14,
  hasMasks: false,
  hasF16Conversion: false,
  hasFma: false,
  hasByteDot: false,
  hasMul64: true,
  hasFullInt64: false,
  hasShiftsByLane: false,
  hasPrefetch: false,
  tile: { rows: 4, vectors: 2 },
  // V8 moves all of an iteration's loads ahead of its arithmetic, so a second step spills, and halves the speed.
  unroll: 1,
  cacheBytes: 2 * SMALLEST_COMMON_CACHE,
};

export function lanesOf({ vectorBytes }: HostTarget, precision: Precision): number {
  return vectorBytes / sizeOf(precision);
}
