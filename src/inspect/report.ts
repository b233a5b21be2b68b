// What the inspector finds, as plain data. `--json` prints it, and the text and the page are drawn from it.
import type { Pipe } from "../compiler/ptx/gpus.js";
import type { Dim3 } from "../compiler/ptx/model.js";
import type { TargetName } from "../compiler/ptx/targets.js";

/** Instructions by kind, most frequent first. */
export type Mix = Readonly<Record<string, number>>;

export interface Occupancy {
  /** Resident on one multiprocessor. */
  readonly blocks: number;
  readonly warps: number;
  readonly maxWarps: number;
  readonly limitedBy: "registers" | "shared memory" | "warps" | "blocks";
}

export interface Resources {
  /** An estimate counts the PTX's live values, and knows nothing of spills. */
  readonly source: "ptxas" | "estimate";
  readonly registers: number;
  readonly spillBytes?: number;
  readonly stackBytes: number;
  /** Static and dynamic shared memory together. */
  readonly sharedBytes: number;
  readonly occupancy: Occupancy;
}

export interface Listing {
  readonly instructions: number;
  readonly mix: Mix;
}

export interface MachineCode extends Listing {
  /** The loop that is densest in tensor-core instructions, or else the longest innermost one. */
  readonly mainLoop?: Listing;
}

/** Global memory, in bytes. */
export interface Traffic {
  /** What threads asked for. Lanes of one request that name the same bytes count once. */
  readonly usedBytes: number;
  /** The 32-byte sectors of every request, as if no cache held any. */
  readonly movedBytes: number;
  /** The same, with each sector counted once in each block, as if the L1 cache kept all that a block touches. */
  readonly pastL1Bytes: number;
  /** Each byte counted once. */
  readonly distinctBytes: number;
}

export interface OperandTraffic {
  readonly name: string;
  readonly bytes: number;
  /** Whether it is a workspace, or anything else that the operator makes for itself. */
  readonly scratch: boolean;
  readonly read: Traffic;
  readonly written: Traffic;
}

export interface Place {
  /** The first PTX line concerned. */
  readonly ptxLine: number;
  /** `file:line` of the TypeScript that emitted it, for a `kernel()`. */
  readonly source?: string;
  /** The text of that line, or of the instruction. */
  readonly code: string;
}

/** The instructions of one source line that do one thing. */
export interface LineCounters extends Place {
  /** Such as "global load", "shared store", "TMA load" or "branch". */
  readonly kind: string;
  /** Executions by a warp. */
  readonly requests: number;
  /** Whether it is in a loop that uses tensor cores, copies asynchronously, or does a quarter of the work. */
  readonly inMainLoop: boolean;
  /** The bytes that each thread accesses. */
  readonly width?: number;
  readonly usedBytes?: number;
  readonly movedBytes?: number;
  /** Passes through shared memory beyond those that the accesses' size needs. */
  readonly bankConflicts?: number;
  /** Executions in which a warp's threads went both ways. */
  readonly divergent?: number;
}

/** Totals for the whole launch. Where only some blocks ran, their counts are scaled up. */
export interface Counters {
  readonly blocks: number;
  readonly blocksRun: number;
  /** PTX instructions, by warp. */
  readonly executed: Listing;
  /** The mean share of a warp's 32 lanes that are active in an instruction. */
  readonly activeLanes: number;
  readonly flops: Readonly<Partial<Record<Pipe, number>>>;
  readonly operands: readonly OperandTraffic[];
  readonly lines: readonly LineCounters[];
}

export type Rule =
  | "fault"
  | "barrier"
  | "spills"
  | "local-memory"
  | "assembler"
  | "occupancy"
  | "few-blocks"
  | "narrow-access"
  | "sectors"
  | "bank-conflicts"
  | "divergence"
  | "division";

export interface Warning {
  readonly rule: Rule;
  readonly message: string;
  readonly at?: Place;
}

export interface KernelReport {
  readonly name: string;
  readonly algorithm: string;
  readonly grid: Dim3;
  readonly block: Dim3;
  readonly resources: Resources;
  readonly ptx: Listing;
  readonly machineCode?: MachineCode;
  readonly counters?: Counters;
  /** Why there are no counters. */
  readonly whyNotCounted?: string;
  readonly warnings: readonly Warning[];
}

export interface Report {
  readonly version: 1;
  readonly subject: string;
  readonly target: TargetName;
  /** The GPU whose limits and published peaks are used. */
  readonly gpu: string;
  /** What was assumed, sampled or missing. */
  readonly notes: readonly string[];
  readonly kernels: readonly KernelReport[];
}
