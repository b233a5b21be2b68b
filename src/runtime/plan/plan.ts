// A plan says everything about a call's work except the addresses. It refers to memory by slot: the arguments come
// first, then the workspace, then whatever the plan adds. Each run fills in the address of every slot.
import type { LaunchShape } from "../../backends/backend.js";
import type { Loaded } from "../launch/kernels.js";
import type { Choices } from "../tuning/choices.js";
import type { PlannedMap } from "./planned-map.js";
import type { RangeCheck } from "./range-checks.js";
import type { Origin, View } from "./view.js";

/** A pointer among a launch's parameters, at byte `at`. */
export interface PlannedPointer extends Pick<Origin, "slot" | "byteOffset"> {
  readonly at: number;
}

export interface LaunchStep {
  readonly kind: "launch";
  readonly stream: number;
  readonly kernel: Loaded;
  readonly algorithm: string;
  readonly algorithmIds: readonly string[];
  readonly shape: LaunchShape;
  /** The packed parameters. Each run writes its pointers and tensor maps into them. */
  readonly params: Uint8Array;
  readonly paramsView: DataView;
  readonly pointers: readonly PlannedPointer[];
  readonly maps: readonly PlannedMap[];
}

export interface CopyStep {
  readonly kind: "copy";
  readonly stream: number;
  readonly to: Origin;
  readonly from: Origin;
  readonly bytes: number;
}

/** Later steps on `stream` wait for all earlier steps on the stream `on`. */
export interface WaitStep {
  readonly kind: "wait";
  readonly stream: number;
  readonly on: number;
}

/** A slot whose address moves on by `stride` bytes in each iteration of a loop. */
export interface Cursor {
  readonly slot: number;
  readonly start: Origin;
  readonly stride: number;
}

export interface Loop {
  readonly kind: "loop";
  readonly count: number;
  readonly cursors: readonly Cursor[];
  readonly steps: readonly Step[];
}

/** On the CPU, the call ends here if an earlier launch has refused a value. */
export interface Checkpoint {
  readonly kind: "checkpoint";
  /** All the range checks of the plan. */
  readonly checks: readonly RangeCheck[];
}

export type Step = LaunchStep | CopyStep | WaitStep | Loop | Checkpoint;

/** A tensor that is computed from an argument and cached with that argument's storage, such as packed weights. */
export interface Derivation {
  readonly slot: number;
  /** The slot of the argument. */
  readonly source: number;
  readonly key: string;
  readonly bytes: number;
  readonly steps: readonly Step[];
}

export interface Output {
  readonly name: string;
  readonly view: View;
  /** What a new tensor for it takes. */
  readonly bytes: number;
  /** The slots of the inputs that this output may overwrite, if it has exactly their elements. */
  readonly inPlace: readonly number[];
  /** The signature of the tensors that are allocated for this output. The first run caches it here. */
  signature?: string;
}

/** An operator's call without its tensors' memory, so that the tuner can plan it again. */
export interface Call {
  readonly name: string;
  /** The arguments, with views in place of tensors. */
  readonly args: readonly unknown[];
  /** The names of the call's tensors and buffers, by slot. */
  readonly names: readonly string[];
  /** The key of the call's tuning record. */
  readonly problem: () => string;
  readonly plan: (choices: Choices) => Plan;
}

export interface Plan {
  /** Listed in an order in which they may also run on a single stream. */
  readonly steps: readonly Step[];
  readonly derivations: readonly Derivation[];
  readonly outputs: readonly Output[];
  readonly workspace: { readonly slot: number; readonly bytes: number };
  /** Absent if no launch can refuse a value. `slot` holds the address of the device's flag. */
  readonly flagged?: { readonly slot: number; readonly checks: readonly RangeCheck[] };
  /**
   * How many streams the steps use. The main stream waits for the others before the end, so freed memory can be reused.
   */
  readonly streams: number;
  /**
   * The address of each slot during a run. Runs never nest, so one array serves them all. It is typed because V8 would
   * convert a plain array to doubles on every run.
   */
  readonly addresses: Float64Array;
  readonly call: Call;
}
