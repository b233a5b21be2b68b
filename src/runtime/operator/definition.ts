// An operator as data. The command line, the graph and the tests know operators only by their definitions.
import type { Shape } from "../../core/shapes.js";
import type { DeviceBuffer } from "../memory/buffer.js";
import type { Planner } from "../plan/planner.js";
import type { BufferArgument, View } from "../plan/view.js";
import type { Tensor } from "../tensor.js";
import type { Results } from "./results.js";

/** An argument as a definition sees it, with a view in place of each tensor. */
export type Planned<T> = T extends Tensor
  ? View
  : T extends DeviceBuffer
    ? BufferArgument
    : T extends object
      ? { readonly [K in keyof T]: Planned<T[K]> }
      : T;

/** The type of an operator's public function. Of several overloads, the last must cover the others. */
export type Signature = (...args: never[]) => unknown;

type Arguments<F extends Signature> = Required<Parameters<F>>;
type PlannedArguments<A extends readonly unknown[]> = { [K in keyof A]: Planned<A[K]> };
type OptionName<F extends Signature> = Arguments<F> extends [...unknown[], infer Options] ? KeyOf<Options> : never;
type KeyOf<Union> = Union extends unknown ? keyof Union & string : never;

/** What `infer` finds out about a call. Each operator adds what its `plan` needs. */
export interface Problem {
  /** What the call returns: a view, or arrays and plain objects of views and plain data. */
  readonly result: unknown;
}

/** A property of GPU code that can be judged without a GPU. `docs/inspecting.md` defines each. */
export type CodeRule = "tensor-cores" | "async-copies" | "dense-main-loop" | "wide-accesses" | "fewest-bytes";

/** A row of `warpsmith demo`. Its workload should take some milliseconds on a CPU. */
export interface Demo {
  /** Default: the operator's name. */
  readonly title?: string;
  /** The call for `--small` and for the emulator. */
  readonly small: string;
  /** The error to allow, where the call is by design less exact than its dtype. */
  readonly tolerance?: number;
  /** The work of a call that arithmetic limits, from the shapes of its tensors and then of its results. */
  flops?(...shapes: Shape[]): number;
}

/** A call at the size of a real model. */
export interface Workload {
  /** The arguments, in the words of the command line. */
  readonly call: string;
  /** The kind of device that its size suits. Default: both. */
  readonly on?: "gpu" | "cpu";
  /** The suite of `warpsmith tune` that it belongs to. */
  readonly suite?: string;
  readonly demo?: Demo;
  /** The rules that its GPU code keeps, and its name in their table. `sampling` says how many blocks to count. */
  readonly code?: { readonly title: string; readonly rules: readonly CodeRule[]; readonly sampling?: number | "all" };
}

export interface Definition<F extends Signature = (...args: unknown[]) => unknown, P extends Problem = Problem> {
  readonly name: string;
  /** The names of the arguments before the options. The first holds a tensor, whose device runs the call. */
  readonly parameters: readonly string[];
  /**
   * The keys of the options object, if the operator takes one. Any other key is refused before `infer` is called.
   * `workspace` and `maxWorkspaceBytes` mean the same for every operator, and the runtime applies them.
   */
  readonly options?: readonly OptionName<F>[];
  /**
   * Checks the arguments and declares the results, from shapes and dtypes alone. It knows no device. It must not trust
   * its types, since a caller may pass anything.
   */
  infer(results: Results, ...args: PlannedArguments<Arguments<F>>): P;
  /** Describes the work for the planner's hardware. It runs once for each distinct problem. */
  plan(planner: Planner, problem: NoInfer<P>): void;
  /** Small, ragged calls in the words of the command line. Between them they reach every algorithm. */
  readonly examples: readonly string[];
  /** The first is what the command line takes when it is given no tensors. */
  readonly workloads?: readonly Workload[];
}
