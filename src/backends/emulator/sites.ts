// A site is an instruction that compiled code hands to JavaScript, with its operands in the mailbox.

import type { Instruction } from "../../compiler/ptx/model.js";
import type { AsyncCopies } from "./async-copies.js";
import type { ClusterBarrier } from "./cluster.js";
import type { Views } from "./frame.js";
import type { BulkCopies } from "./hopper/bulk-copies.js";
import type { RegisterPool } from "./hopper/register-pool.js";
import type { Warpgroups } from "./hopper/warpgroups.js";
import type { Mbarriers } from "./mbarriers.js";
import type { Memory } from "./memory.js";
import type { Observer } from "./observer.js";
import type { Threads } from "./threads.js";

/** What a site can reach while a block runs. */
export interface Context {
  readonly wasmMemory: WebAssembly.Memory;
  readonly views: Views;
  readonly memory: Memory;
  readonly copies: AsyncCopies;
  readonly mbarriers: Mbarriers;
  /** Words from one thread's mailbox to the next thread's. */
  readonly stride: number;
  readonly threads: Threads;
  readonly observer?: Observer;
  readonly cluster: ClusterBarrier;
  /** Hopper's own units, which exist only with the checks on. They are made afresh for each cluster that needs them. */
  hopper: () => { readonly copies: BulkCopies; readonly warpgroups: Warpgroups; registers(): RegisterPool };
  /** Whether this is a checked `kernel()`, which is held to rules that other compilers bend without harm. */
  readonly ownKernel: boolean;
}

/** Runs at once, for one thread. `box` is the word index of its mailbox. */
export type ThreadAction = (context: Context, box: number, thread: number) => void;

/** Runs when the lanes have met. `box` is the mailbox of lane 0, and `lanes` has a bit for each that takes part. */
export type WarpAction = (context: Context, box: number, warp: number, lanes: number) => void;

export type Meeting =
  /**
   * `whole`: all 32 lanes, at this very instruction. `masked`: those named in the first word of the mailbox, at
   * any instruction with this opcode. `present`: whichever are here. `warpgroup`: four whole warps, for the first of
   * which it runs. `awaits` names what else they must wait for, if anything.
   */
  | {
      readonly kind: "whole" | "masked" | "present" | "warpgroup";
      readonly run: WarpAction;
      readonly awaits?: (context: Context, warp: number) => string | undefined;
    }
  /** The mailbox holds the barrier's number, its thread count or zero, and a predicate to reduce. */
  | {
      readonly kind: "barrier";
      readonly aligned: boolean;
      readonly waits: boolean;
      readonly reduce?: (trueCount: number, count: number) => number;
    };

export interface Site {
  readonly instruction: Instruction;
  readonly action?: ThreadAction;
  readonly meeting?: Meeting;
}
