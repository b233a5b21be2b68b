// What the engines' host kernels share.

import type { Hardware } from "../backends/backend.js";
import {
  atMostEightLanes,
  type HostInt,
  type HostKernel,
  type HostPointer,
  type HostTarget,
  type HostVector,
  type LaneKind,
  loop,
  reduceLanes,
} from "../compiler/host/index.js";
import type { Precision } from "../core/dtypes.js";
import { ceilDiv, clamp } from "../core/integers.js";
import type { ArgumentsOf, Schema } from "../kernel.js";
import type { Method } from "../runtime/plan/algorithm.js";
import type { Planner } from "../runtime/plan/planner.js";
import type { View } from "../runtime/plan/view.js";
import type { Spacing } from "./axes.js";

/** Rough figures of one core. They rank algorithms; they predict no timing. */
export const CPU = { bytesPerSecond: 15e9, cyclesPerSecond: 3e9 } as const;
/** What it costs to bring sleeping threads into a launch. */
export const WAKE_CYCLES = 20000;
const LAUNCH_CYCLES = 4000;
/** Less work than this is not worth handing to another thread. */
const MIN_CHUNK_ELEMENTS = 16384;
/** More chunks than threads, so that a thread that starts late or runs slowly holds nobody up. */
const CHUNKS_PER_THREAD = 4;

/** What a kernel computes in. */
export type WorkingDType = Precision | "i32" | "u32" | "i64";

/** What a host kernel's vectors hold. `precision` gives the width of a lane. */
export interface LaneType {
  readonly precision: Precision;
  readonly kind: LaneKind;
}

/** Integer lanes are signed, so a u32 takes 64 bits. */
export function laneTypeOf(dtype: WorkingDType): LaneType {
  if (dtype === "f32" || dtype === "f64") return { precision: dtype, kind: "floats" };
  return { precision: dtype === "i32" ? "f32" : "f64", kind: "integers" };
}

/** The host target, without the thread count, which no kernel may depend on. */
export function hostOf({ host }: Hardware): { target: HostTarget; threads: number } {
  if (!host) throw new RangeError("a host kernel was planned for a device that has none");
  const { threads, ...target } = host;
  return { target, threads };
}

/** The target of the kernels that gain nothing from AVX-512's sixteen lanes, and would lose on short rows. */
export const narrowTarget = (hardware: Hardware): HostTarget => atMostEightLanes(hostOf(hardware).target);

/** The hardware to plan for where vectors run along `extent` elements. Too few leave AVX-512's lanes half empty. */
export function suitedTo(extent: number, hardware: Hardware): Hardware {
  const { host } = hardware;
  if (!host || extent === 16 || extent >= 32) return hardware;
  return { ...hardware, host: { ...narrowTarget(hardware), threads: host.threads } };
}

/** Applies `suitedTo` to all the kernels of an algorithm, since its buffers are laid out by the width of a vector. */
export function withSuitedVectors<Problem>(
  extentOf: (problem: Problem) => number,
  { name, obstacle, cost, plan }: Method<Problem>,
): Method<Problem> {
  return {
    name,
    obstacle: (problem, hardware) => obstacle?.(problem, suitedTo(extentOf(problem), hardware)),
    cost: (problem, hardware) => cost?.(problem, suitedTo(extentOf(problem), hardware)) ?? 0,
    plan: (problem, planner) => planner.on(suitedTo(extentOf(problem), planner.hardware), () => plan(problem, planner)),
  };
}

export function hostStreamingCost(hardware: Hardware, bytes: number): number {
  return bytes / (CPU.bytesPerSecond * hostOf(hardware).threads);
}

/** The cost of a launch of `cycles` of work, which is shared out only if that repays waking the threads. */
export function hostComputeCost(hardware: Hardware, cycles: number): number {
  const shared = cycles / hostOf(hardware).threads + WAKE_CYCLES;
  return (LAUNCH_CYCLES + Math.min(cycles, shared)) / CPU.cyclesPerSecond;
}

/** Divides `items` into chunks for the threads. One item costs about as much as streaming `weight` elements. */
export function share(hardware: Hardware, items: number, weight: number): { chunks: number; perChunk: number } {
  const { threads } = hostOf(hardware);
  const wanted =
    threads === 1 ? 1 : clamp(Math.floor((items * weight) / MIN_CHUNK_ELEMENTS), 1, threads * CHUNKS_PER_THREAD);
  const perChunk = Math.max(ceilDiv(items, wanted), 1);
  return { chunks: ceilDiv(items, perChunk), perChunk };
}

/** Launches a kernel that uses `forEachItem`, with `args.items` divided as by `share`. */
export function launchItems<S extends Schema & { readonly perChunk: unknown }>(
  planner: Planner,
  kernel: HostKernel<S>,
  weight: number,
  args: NoInfer<Omit<ArgumentsOf<S, View>, "perChunk">> & { readonly items: number },
): void {
  const { chunks, perChunk } = share(planner.hardware, args.items, weight);
  planner.launchHost(kernel, chunks, { ...(args as object), perChunk } as ArgumentsOf<S, View>);
}

/** Loops over the items that `share` put in one chunk. */
export function forEachItem(
  chunk: HostInt,
  { items, perChunk }: { items: HostInt; perChunk: HostInt },
  body: (item: HostInt) => void,
): void {
  const from = chunk.mul(perChunk);
  loop({ from, to: from.add(items.sub(from).min(perChunk)) }, body);
}

export const sumLanes = (value: HostVector): HostVector => reduceLanes(value, (a, b) => a.add(b));

/** Elements of one tensor along the axis that vectors run along. `count` marks a partial vector. */
export interface Line {
  load(index: HostInt, count?: HostInt): HostVector;
  store(index: HostInt, value: HostVector, count?: HostInt): void;
}

export function lineAt(start: HostPointer, spacing: Spacing, step: HostInt): Line {
  const stride = spacing === "contiguous" ? undefined : step;
  const repeated = spacing === "repeated" ? start.splat() : undefined;
  const at = (index: HostInt): HostPointer => start.at(index.mul(stride ?? 1));
  return {
    load: (index, count) => repeated ?? at(index).load({ count, stride }),
    store: (index, value, count) => at(index).store(value, { count, stride }),
  };
}
