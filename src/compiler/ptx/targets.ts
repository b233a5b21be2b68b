import { checkChoice, checkInteger } from "../../core/check.js";
import { fail, show } from "../../core/errors.js";
import { roundUp } from "../../core/integers.js";
import type { Dim3 } from "./model.js";

export type TargetName = "sm_75" | "sm_80" | "sm_86" | "sm_89" | "sm_90a" | "sm_100" | "sm_120";

export interface Target {
  readonly name: TargetName;
  /** Compute capability times ten. */
  readonly arch: number;
  /** The oldest PTX ISA that knows the target, times ten. */
  readonly isa: number;
  /** @internal The newest PTX ISA that the driver compiles, where there is a driver. */
  readonly newestIsa?: number;
  /** The most shared memory that one block can opt into. */
  readonly sharedBytes: number;
  /** Of the best-known GPU of this kind: T4, A100, A40, RTX 4090, H100, B200 and RTX 5090. */
  readonly multiprocessors: number;
}

function target(name: TargetName, isa: number, sharedKiB: number, multiprocessors: number): Target {
  return { name, arch: archOf(name), isa, sharedBytes: sharedKiB * 1024, multiprocessors };
}

export const TARGETS: Readonly<Record<TargetName, Target>> = {
  sm_75: target("sm_75", 63, 64, 40),
  sm_80: target("sm_80", 70, 163, 108),
  sm_86: target("sm_86", 71, 99, 84),
  sm_89: target("sm_89", 78, 99, 128),
  sm_90a: target("sm_90a", 80, 227, 132),
  sm_100: target("sm_100", 86, 227, 148),
  sm_120: target("sm_120", 87, 99, 170),
};

export const WARP_SIZE = 32;

/** Launch limits, the same on every target. */
export const LIMITS = {
  threads: 1024,
  block: [1024, 1024, 64],
  grid: [2 ** 31 - 1, 65535, 65535],
  cluster: 8,
  staticSharedBytes: 48 * 1024,
  paramBytes: 4096,
} as const;

/** How many blocks with this much shared memory a multiprocessor has room for. */
export function blocksBySharedMemory({ arch, sharedBytes }: Target, bytes: number): number {
  // Since Ampere the driver keeps a kibibyte of each block's shared memory for itself.
  const [reserved, unit] = arch >= 80 ? [1024, 128] : [0, 256];
  return Math.floor((sharedBytes + reserved) / roundUp(bytes + reserved, unit));
}

export function archOf(targetName: string): number {
  return Number.parseInt(targetName.slice("sm_".length), 10);
}

export function checkTarget(name: unknown): Target {
  return TARGETS[checkChoice("target", name, Object.keys(TARGETS) as TargetName[])];
}

/** The newest target whose PTX runs on a GPU of this architecture. `sm_90a` code runs on Hopper alone. */
export function targetForArch(arch: number, newestIsa = Infinity): Target | undefined {
  return Object.values(TARGETS).findLast(
    (it) => it.isa <= newestIsa && (it.name.endsWith("a") ? it.arch === arch : it.arch <= arch),
  );
}

/** The PTX ISA of a CUDA release such as 12040, times ten. They count in step, except that 12.6 brought no new one. */
export function isaOfCuda(version: number): number {
  const major = Math.floor(version / 1000);
  const minor = Math.min(Math.floor((version % 1000) / 10), 9);
  return 10 * (major - 4) + (major === 12 && minor >= 6 ? minor - 1 : minor);
}

/** A count, or up to three of them, as `[x, y, z]`. */
export function checkDim3(name: string, value: unknown, limits: readonly number[]): Dim3 {
  const sizes: unknown[] = Array.isArray(value) ? value : [value];
  if (sizes.length < 1 || sizes.length > 3) {
    fail("INVALID_ARGUMENT", `${name} must be a number or [x, y, z], got ${show(value)}`);
  }
  const size = (axis: number): number =>
    axis < sizes.length ? checkInteger(`${name}.${"xyz"[axis]}`, sizes[axis], 1, limits[axis]) : 1;
  return [size(0), size(1), size(2)];
}
