// What the engines' GPU kernels share.

import type { Hardware } from "../backends/backend.js";
import { sizeOf } from "../core/dtypes.js";
import { block, exit, type I32, type I64, i64, thread, type U32 } from "../kernel.js";
import type { Method } from "../runtime/plan/algorithm.js";
import type { Planner } from "../runtime/plan/planner.js";
import { MAX_ALIGNMENT, type View } from "../runtime/plan/view.js";
import { dot } from "./axes.js";

export function offsetOf(coordinates: readonly (U32 | I32)[], strides: readonly (I64 | number)[]): I64 {
  return dot(
    coordinates.map((coordinate) => coordinate.to(i64)),
    strides,
  );
}

/** A block's `threads` work in teams of `team`, on one item each. Gives this thread's item and its rank in the team. */
export function itemAndRank(team: number, threads: number): [item: U32, rank: U32] {
  return [block.x.mul(threads / team).add(thread.x.div(team)), thread.x.rem(team)];
}

/** One item for each thread: gives this thread's, and ends the threads that are left without one. */
export function threadItem(threads: number, items: U32): U32 {
  const item = block.x.mul(threads).add(thread.x);
  exit(item.ge(items));
  return item;
}

/** The most elements that a thread can move at once in each of several views. `steps` are as for `accessWidth`. */
export function commonWidth(tensors: readonly { view: View; stride: number; steps: readonly number[] }[]): number {
  const moving = tensors.filter(({ stride }) => stride !== 0);
  const widths = moving.map(({ view, stride, steps }) => (stride === 1 ? view.accessWidth(steps) : 1));
  // Loads wider than 16 bytes are split, so an f32 weight need not narrow the accesses to f16 rows.
  const allWide = moving.every(({ view }, i) => widths[i] * sizeOf(view.dtype) === MAX_ALIGNMENT);
  return allWide ? Math.max(1, ...widths) : Math.min(...widths);
}

export const LAUNCH_SECONDS = 3e-6;
/** Bandwidth times latency: the bytes that each multiprocessor must have in flight to keep memory busy. */
export const SATURATING_BYTES = 32 * 1024;

/**
 * The time for loads and arithmetic that come in `rounds`. A round's loads overlap only other rounds' arithmetic, and
 * never wholly.
 */
export function overlapped(streaming: number, arithmetic: number, rounds: number): number {
  return Math.max(streaming, arithmetic) + Math.max(0.1, 1 / (rounds + 1)) * Math.min(streaming, arithmetic);
}

/** The cost of a PTX kernel that does little but move `bytes`. */
export function streamingCost({ target }: Hardware, bytes: number): number {
  return LAUNCH_SECONDS + bytes / (target.rates.bytes * target.multiprocessors);
}

/** A kernel's legal tilings for one problem. */
export interface Tilings<Tiling> {
  readonly all: readonly Tiling[];
  seconds(tiling: Tiling): number;
  plan(planner: Planner, tiling: Tiling): void;
}

/** The cost and the plan of an algorithm that takes its fastest tiling. Tuning records know the choice as `what`. */
export function withBestTiling<Problem, Tiling>(
  what: string,
  tilingsOf: (problem: Problem, target: Hardware["target"]) => Tilings<Tiling>,
): Pick<Method<Problem>, "cost" | "plan"> {
  return {
    cost(problem, { target }) {
      const { all, seconds } = tilingsOf(problem, target);
      return LAUNCH_SECONDS + Math.min(...all.map(seconds));
    },
    plan(problem, planner) {
      const { all, seconds, plan } = tilingsOf(problem, planner.hardware.target);
      plan(planner, planner.pick(what, all, seconds));
    },
  };
}
