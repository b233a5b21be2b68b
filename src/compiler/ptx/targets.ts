import { checkChoice, checkInteger } from "../../core/check.js";
import { fail, show } from "../../core/errors.js";
import { roundUp } from "../../core/integers.js";
import { GPUS, type Rates, ratesOf } from "./gpus.js";
import type { Dim3 } from "./model.js";
import { requirementOf } from "./requirements.js";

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
  /** The device's own count, else that of the target's best-known GPU. */
  readonly multiprocessors: number;
  /** Whether `cp.async` copies from global to shared memory. */
  readonly hasAsyncCopy: boolean;
  /** Whether tensor cores take bf16, and `cvt` converts to it. */
  readonly hasBf16: boolean;
  /** Whether tensor cores take tf32. */
  readonly hasTf32: boolean;
  /** Whether `mma.sync` takes e4m3 and e5m2. */
  readonly hasFp8Mma: boolean;
  /** Whether `mma.sync` has the shapes m16n8k16 and m16n8k32. */
  readonly hasDeepMma: boolean;
  /** Whether one `cvt` narrows two f32 into a pair. */
  readonly hasPairConversion: boolean;
  /** Whether there are tensor maps and bulk copies. */
  readonly hasTma: boolean;
  readonly hasClusters: boolean;
  readonly hasWgmma: boolean;
  /** @internal The driver keeps `reserved` bytes of each block's shared memory, and allocates it in `unit`s. */
  readonly sharedAllocation: { readonly reserved: number; readonly unit: number };
  /** @internal */
  readonly rates: Rates;
}

const TURING = {
  hasAsyncCopy: false,
  hasBf16: false,
  hasTf32: false,
  hasFp8Mma: false,
  hasDeepMma: false,
  hasPairConversion: false,
  hasTma: false,
  hasClusters: false,
  hasWgmma: false,
  sharedAllocation: { reserved: 0, unit: 256 },
};
const AMPERE = {
  ...TURING,
  hasAsyncCopy: true,
  hasBf16: true,
  hasTf32: true,
  hasDeepMma: true,
  hasPairConversion: true,
  sharedAllocation: { reserved: 1024, unit: 128 },
};
const ADA = { ...AMPERE, hasFp8Mma: true };
const BLACKWELL = { ...ADA, hasTma: true, hasClusters: true };
const HOPPER = { ...BLACKWELL, hasWgmma: true };

function target(name: TargetName, isa: number, sharedKiB: number, capabilities: typeof TURING): Target {
  const gpu = GPUS[name];
  const sizes = { sharedBytes: sharedKiB * 1024, multiprocessors: gpu.multiprocessors };
  return { name, arch: archOf(name), isa, ...sizes, ...capabilities, rates: ratesOf(gpu) };
}

export const TARGETS: Readonly<Record<TargetName, Target>> = {
  sm_75: target("sm_75", 63, 64, TURING),
  sm_80: target("sm_80", 70, 163, AMPERE),
  sm_86: target("sm_86", 71, 99, AMPERE),
  sm_89: target("sm_89", 78, 99, ADA),
  sm_90a: target("sm_90a", 80, 227, HOPPER),
  sm_100: target("sm_100", 86, 227, BLACKWELL),
  sm_120: target("sm_120", 87, 99, BLACKWELL),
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
export function blocksBySharedMemory({ sharedAllocation, sharedBytes }: Target, bytes: number): number {
  const { reserved, unit } = sharedAllocation;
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

/** The target without the capabilities that need a newer PTX ISA than the driver compiles. */
export function forDriver(target: Target, newestIsa: number): Target {
  return { ...target, newestIsa, hasFp8Mma: target.hasFp8Mma && requirementOf("mma.e4m3").isa <= newestIsa };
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
