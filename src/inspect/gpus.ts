// For each target, its best-known GPU: what a multiprocessor holds, and the peaks that NVIDIA publishes.

import { blocksBySharedMemory, type Target, type TargetName, WARP_SIZE } from "../compiler/ptx/targets.js";
import { minBy } from "../core/collections.js";
import { ceilDiv, roundUp } from "../core/integers.js";
import type { Occupancy, Pipe } from "./report.js";

export interface Gpu {
  readonly name: string;
  readonly maxWarps: number;
  readonly maxBlocks: number;
  readonly bytesPerSecond: number;
  /** Dense, with f32 sums. A pipe that the GPU lacks runs at the rate of the nearest that it has. */
  readonly flopsPerSecond: Readonly<Record<Pipe, number>>;
}

type Teraflops = readonly [f32: number, f64: number, f16: number, tf32: number, eightBit: number, tensorF64: number];

function gpu(name: string, maxWarps: number, maxBlocks: number, gigabytes: number, teraflops: Teraflops): Gpu {
  const [f32, f64, f16, tf32, eightBit, tensorF64] = teraflops.map((rate) => rate * 1e12);
  const tensor = { "tensor f16": f16, "tensor tf32": tf32, "tensor 8-bit": eightBit, "tensor f64": tensorF64 };
  return { name, maxWarps, maxBlocks, bytesPerSecond: gigabytes * 1e9, flopsPerSecond: { f32, f64, ...tensor } };
}

export const GPUS: Readonly<Record<TargetName, Gpu>> = {
  sm_75: gpu("T4", 32, 16, 320, [8.1, 0.25, 65, 8.1, 130, 0.25]),
  sm_80: gpu("A100 SXM 80 GB", 64, 32, 2039, [19.5, 9.7, 312, 156, 624, 19.5]),
  sm_86: gpu("A40", 48, 16, 696, [37.4, 0.58, 150, 75, 299, 0.58]),
  sm_89: gpu("RTX 4090", 48, 24, 1008, [82.6, 1.3, 165, 82.6, 661, 1.3]),
  sm_90a: gpu("H100 SXM", 64, 32, 3350, [67, 34, 989, 495, 1979, 67]),
  sm_100: gpu("B200", 64, 32, 8000, [75, 37, 2250, 1100, 4500, 37]),
  sm_120: gpu("RTX 5090", 48, 24, 1792, [105, 1.6, 210, 105, 838, 1.6]),
};

/** Each of a multiprocessor's four quarters has its own registers, and hands them to warps 256 at a time. */
const REGISTERS = { quarters: 4, perQuarter: 16384, unit: 256 } as const;

/** The most that each thread can have if so many blocks are to be resident. */
export function mostRegisters(threads: number, blocks: number): number {
  const { quarters, perQuarter, unit } = REGISTERS;
  const warps = ceilDiv(blocks * ceilDiv(threads, WARP_SIZE), quarters);
  return (Math.floor(perQuarter / warps / unit) * unit) / WARP_SIZE;
}

export function occupancyOf(target: Target, threads: number, registers: number, sharedBytes: number): Occupancy {
  const { maxWarps, maxBlocks } = GPUS[target.name];
  const warps = ceilDiv(threads, WARP_SIZE);
  const perWarp = roundUp(Math.max(registers, 1) * WARP_SIZE, REGISTERS.unit);
  const limits: [Occupancy["limitedBy"], number][] = [
    ["warps", maxWarps / warps],
    ["blocks", maxBlocks],
    ["registers", (REGISTERS.quarters * Math.floor(REGISTERS.perQuarter / perWarp)) / warps],
    ["shared memory", blocksBySharedMemory(target, sharedBytes)],
  ];
  const [limitedBy, limit] = minBy(limits, ([, blocks]) => Math.floor(blocks));
  const blocks = Math.floor(limit);
  return { blocks, warps: blocks * warps, maxWarps, limitedBy };
}
