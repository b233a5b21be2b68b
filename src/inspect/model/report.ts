// What the inspector finds in a model, as plain data. Names from the file are already short and printable.
import type { TargetName } from "../../compiler/ptx/targets.js";

export interface PortReport {
  readonly name: string;
  /** As the file gives it, with the names of its dynamic axes. */
  readonly declared: string;
  /** In the run that is reported. */
  readonly actual?: string;
  /** What an input was filled with. */
  readonly values?: string;
}

export interface StepReport {
  readonly operator: string;
  /** What the same call does besides: its epilogue, or the functions of its formula. */
  readonly fused: readonly string[];
  readonly result: string;
  readonly algorithms: readonly string[];
  readonly launches: number;
  /** For one run of its segment. */
  readonly milliseconds: number;
  /** The ONNX node that it comes from. Of several that were fused, it is the product, or else the last. */
  readonly node?: { readonly operator: string; readonly name: string };
}

/** A temporary in the arena. Steps count from 0 in its segment. */
export interface BlockReport {
  /** A dtype and a shape, or `"workspace"`. */
  readonly holds: string;
  readonly offset: number;
  readonly bytes: number;
  readonly firstStep: number;
  readonly lastStep: number;
}

/** One compiled graph at one set of sizes. */
export interface SegmentReport {
  /** How often one run of the model runs it. A loop's body has more than one. */
  readonly runs: number;
  readonly steps: readonly StepReport[];
  readonly arenaBytes: number;
  /** The step at which the most bytes are alive. */
  readonly peak: { readonly step: number; readonly bytes: number };
  readonly blocks: readonly BlockReport[];
}

export interface MeasuredTiming {
  readonly source: "measured";
  readonly device: string;
  readonly kind: "cuda" | "cpu" | "emulator";
  /** A whole run after a warm-up, with the host's share. */
  readonly runMilliseconds: number;
}

export interface EstimatedTiming {
  readonly source: "estimate";
  readonly target: TargetName;
  readonly gpu: string;
}

export interface ConstantBytes {
  /** What the graph computed from the weights ahead of its runs. */
  readonly foldedBytes: number;
  /** The copies that operators keep in layouts of their own. */
  readonly packedBytes: number;
}

export interface Execution extends ConstantBytes {
  readonly timing: MeasuredTiming | EstimatedTiming;
  readonly segments: readonly SegmentReport[];
}

export interface ModelReport {
  readonly version: 1;
  readonly subject: string;
  readonly runs: boolean;
  /** All that it needs and Warpsmith lacks. */
  readonly missing: readonly string[];
  /** What was guessed or assumed. */
  readonly notes: readonly string[];
  readonly opsets: readonly { readonly domain: string; readonly version: number }[];
  /** With those of its subgraphs and functions, and without `Constant` nodes. */
  readonly nodes: number;
  readonly weights: { readonly tensors: number; readonly elements: number; readonly bytes: number };
  readonly inputs: readonly PortReport[];
  readonly outputs: readonly PortReport[];
  /** Absent unless it runs. */
  readonly execution?: Execution;
}
