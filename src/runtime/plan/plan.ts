// What planning a call leaves behind: everything about its launches but the addresses.
import type { LaunchShape } from "../../backends/backend.js";
import type { Loaded } from "../launch/kernels.js";
import type { Choices } from "../tuning/choices.js";
import type { PlannedMap } from "./planned-map.js";
import type { RangeCheck } from "./range-checks.js";
import type { Origin, View } from "./view.js";

/** Which address goes where among a step's parameters. */
export interface PlannedPointer extends Pick<Origin, "slot" | "byteOffset"> {
  readonly at: number;
}

export interface LaunchStep {
  readonly kind: "launch";
  readonly kernel: Loaded;
  readonly algorithm: string;
  readonly algorithmIds: readonly string[];
  readonly shape: LaunchShape;
  readonly params: Uint8Array;
  readonly paramsView: DataView;
  readonly pointers: readonly PlannedPointer[];
  readonly maps: readonly PlannedMap[];
}

/** An address that moves on by `stride` bytes with each round of a loop. */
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

/** On the CPU: the call ends here if a launch before it has refused a value. */
export interface Checkpoint {
  readonly kind: "checkpoint";
  /** All those of the plan. */
  readonly checks: readonly RangeCheck[];
}

export type Step = LaunchStep | Loop | Checkpoint;

export interface Derivation {
  readonly slot: number;
  /** The slot of the argument that it is made from. */
  readonly source: number;
  readonly key: string;
  readonly bytes: number;
  readonly steps: readonly Step[];
}

export interface Output {
  readonly name: string;
  readonly view: View;
  /** The slots of the inputs that it may be the very same elements as. */
  readonly inPlace: readonly number[];
  /** That of the tensors that are made for it, once there has been one. It saves the next call from spelling it out. */
  signature?: string;
}

/** An operator's call apart from its tensors' memory, so that the tuner can plan it again. */
export interface Call {
  readonly name: string;
  /** With views in place of tensors. */
  readonly args: readonly unknown[];
  /** Of its tensors and buffers, by slot. */
  readonly names: readonly string[];
  /** What its tuning record is filed under. */
  readonly problem: () => string;
  readonly plan: (choices: Choices) => Plan;
}

/** What is recorded while planning. Slots number the arguments first, then whatever the plan adds. */
export interface Plan {
  readonly steps: readonly Step[];
  readonly derivations: readonly Derivation[];
  readonly outputs: readonly Output[];
  readonly workspace: { readonly slot: number; readonly bytes: number };
  /** Absent if no launch can refuse a value. `slot` is that of the device's flag. */
  readonly flagged?: { readonly slot: number; readonly checks: readonly RangeCheck[] };
  /** Each slot's, during a run; no run starts inside another. A plain array would be converted to doubles every time. */
  readonly addresses: Float64Array;
  /** Absent if the plan is not open to tuning. */
  readonly call?: Call;
}
