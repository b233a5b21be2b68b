// The one way in. Every call that makes, views or writes a tensor comes here, and either runs or joins a graph.
import { blame, fail } from "../../core/errors.js";
import type { Device } from "../device.js";
import type { Resource } from "../memory/resource.js";
import type { View } from "../plan/view.js";
import type { Tensor } from "../tensor.js";

/** Makes a dense tensor that has a shape and a dtype, but no memory. */
export type MakePlaceholder = (
  device: Device,
  like: Pick<View, "dtype" | "shape" | "strides">,
  signature?: string,
) => Tensor;

export interface Effects {
  /** What the call would return, with placeholders for its new tensors. */
  readonly result: unknown;
  /** The arguments that it would write. */
  readonly written: readonly Resource[];
}

/** Anything that can be a node of a graph: a defined operator, a view, a new tensor, or a user's kernel. */
export interface Operation {
  readonly name: string;
  run(args: readonly unknown[]): unknown;
  /** Checks a call and says what it would do, without planning or running anything. */
  effects(args: readonly unknown[], placeholder: MakePlaceholder): Effects;
}

export interface Recorder {
  record(operation: Operation, args: readonly unknown[]): unknown;
  /** Whether the resource stands for a value that the traced function made or was given. */
  owns(resource: Resource): boolean;
}

let recorder: Recorder | undefined;

export function dispatch(operation: Operation, args: readonly unknown[]): unknown {
  try {
    return recorder ? recorder.record(operation, args) : operation.run(args);
  } catch (error) {
    return blame(operation.name, error);
  }
}

export const isTracing = (): boolean => recorder !== undefined;

export function checkNotTracing(what: string, advice = "move it out of fn"): void {
  if (recorder) fail("INVALID_ARGUMENT", `${what} cannot be part of a trace, whose fn only describes calls; ${advice}`);
}

/** A trace runs nothing, so it must not free what exists outside it. */
export function checkMayDispose(resource: Resource): void {
  if (recorder && !resource.isDisposed && !recorder.owns(resource))
    checkNotTracing(`disposing a ${resource} from outside fn`);
}

/** Calls `fn`, whose calls go to `inner` instead of running. With no recorder they run, even inside a trace. */
export function recording<T>(inner: Recorder | undefined, fn: () => T): T {
  const outer = recorder;
  recorder = inner;
  try {
    return fn();
  } finally {
    recorder = outer;
  }
}
