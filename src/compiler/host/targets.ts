import { type Precision, sizeOf } from "../../core/dtypes.js";

/** An instruction set that host kernels can be emitted for. */
export interface HostTarget {
  readonly emitter: "avx512" | "avx2" | "wasm";
  readonly vectorBytes: number;
  /** The block of a matrix product that the vector registers can hold beside the operands. */
  readonly tile: { readonly rows: number; readonly vectors: number };
  /** How many depths of that block one turn of its loop should take. */
  readonly unroll: number;
  /** Of the second-level cache of one core. */
  readonly cacheBytes: number;
  /** Whether AVX-512's VNNI instructions may be used, which also come in eight lanes. */
  readonly hasVnni?: boolean;
}

export const CACHE_LINE_BYTES = 64;
const SMALLEST_COMMON_CACHE = 256 * 1024;

export function avx2Target(cacheBytes: number): HostTarget {
  return {
    emitter: "avx2",
    vectorBytes: 32,
    tile: { rows: 6, vectors: 2 },
    unroll: 4,
    cacheBytes: Math.max(cacheBytes, SMALLEST_COMMON_CACHE),
  };
}

export function avx512Target(cacheBytes: number): HostTarget {
  // Six rows of four vectors are as fast on large products, and waste half their work on 32 columns.
  return { ...avx2Target(cacheBytes), emitter: "avx512", vectorBytes: 64, tile: { rows: 12, vectors: 2 }, unroll: 2 };
}

/** A processor with AVX-512 runs AVX2 kernels too. */
export function atMostEightLanes(target: HostTarget): HostTarget {
  return target.emitter === "avx512" ? { ...avx2Target(target.cacheBytes), hasVnni: target.hasVnni } : target;
}

// V8 keeps two of x86's sixteen vector registers for itself.
export const WASM_TARGET: HostTarget = {
  emitter: "wasm",
  vectorBytes: 16,
  tile: { rows: 4, vectors: 2 },
  // V8 moves all of a turn's loads ahead of its arithmetic, so a second depth spills, and halves the speed.
  unroll: 1,
  cacheBytes: 2 * SMALLEST_COMMON_CACHE,
};

export function lanesOf({ vectorBytes }: HostTarget, precision: Precision): number {
  return vectorBytes / sizeOf(precision);
}
