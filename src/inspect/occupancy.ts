// How many blocks of a kernel one multiprocessor holds at once.

import { GPUS } from "../compiler/ptx/gpus.js";
import { blocksBySharedMemory, type Target, WARP_SIZE } from "../compiler/ptx/targets.js";
import { minBy } from "../core/collections.js";
import { ceilDiv, roundUp } from "../core/integers.js";
import type { Occupancy } from "./report.js";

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
