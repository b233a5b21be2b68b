// Turns a planning function into an operator: one that looks its plan up by the shape of its arguments.
import { lazy, mapValues } from "../core/collections.js";
import { blame, fail, isPlainObject, show, WarpsmithError } from "../core/errors.js";
import type { Device } from "./device.js";
import { DeviceBuffer } from "./memory/buffer.js";
import { checkResident, type Resource } from "./memory/resource.js";
import { resourcesOf } from "./plan/cache.js";
import type { Call, Plan } from "./plan/plan.js";
import { BufferArgument, Planner } from "./plan/planner.js";
import { runPlan } from "./plan/run.js";
import { View } from "./plan/view.js";
import { Tensor } from "./tensor.js";
import { Choices } from "./tuning/choices.js";
import { nameProblem } from "./tuning/problem-name.js";

/** An argument as the planning function sees it: with a view in place of each tensor. */
export type Planned<T> = T extends Tensor
  ? View
  : T extends DeviceBuffer
    ? BufferArgument
    : T extends object
      ? { readonly [K in keyof T]: Planned<T[K]> }
      : T;

/** What an operator's planning function returns: its result, or several by name. */
type Results = View | Readonly<Record<string, View>>;
type Returned<R> = R extends View ? Tensor : { -readonly [K in keyof R]: Tensor };

/** A plan, with what it takes to present its outputs and word its errors. */
export interface CachedPlan {
  readonly plan: Plan;
  readonly names: readonly string[];
  /** The index of the output to return, or of each by name. */
  readonly returns: number | Readonly<Record<string, number>>;
}

export function viewOf(tensor: Tensor, slot: number): View {
  const { dtype, shape, strides, alignment } = tensor;
  return new View(dtype, shape, strides, { slot, byteOffset: 0, alignment });
}

/** Replaces tensors and buffers in the order that `resourcesOf` finds them, and notes the name of each. */
function toPlanned(value: unknown, name: string, names: string[]): unknown {
  if (value instanceof DeviceBuffer) return new BufferArgument(names.push(name) - 1);
  if (value instanceof Tensor) return viewOf(value, names.push(name) - 1);
  if (Array.isArray(value)) return Array.from(value, (item, i) => toPlanned(item, `${name}[${i}]`, names));
  return isPlainObject(value)
    ? mapValues(value, (item, key) => toPlanned(item, name === "options" ? key : `${name}.${key}`, names))
    : value;
}

function checkArguments(device: Device, found: readonly Resource[], names: readonly string[]): void {
  for (let slot = 0; slot < found.length; slot++) checkResident(names[slot], found[slot], device);
}

function deviceOf(parameters: readonly string[], first: unknown): Device {
  // Some operators, such as `concat`, start with a list.
  const tensor: unknown = Array.isArray(first) ? first.find((item) => item instanceof Tensor) : first;
  if (!(tensor instanceof Tensor)) fail("INVALID_ARGUMENT", `${parameters[0]} must be a tensor, got ${show(first)}`);
  return tensor.device;
}

export interface PlannedCall<R> {
  readonly device: Device;
  readonly plan: Plan;
  /** The call's tensors and buffers, and their names, by slot. */
  readonly found: readonly Resource[];
  readonly names: readonly string[];
  readonly result: R;
}

/** Plans one call, past the cache, and runs nothing. Given the operator's name, it follows that one's tuning records. */
export function planCall<A extends readonly unknown[], R>(
  parameters: readonly string[],
  args: readonly unknown[],
  plan: (planner: Planner, ...args: A) => R,
  name?: string,
): PlannedCall<R> {
  const found = resourcesOf(args);
  const names: string[] = [];
  const device = deviceOf(parameters, args[0]);
  const planned = args.map((arg, i) => toPlanned(arg, parameters[i] ?? "options", names));
  checkArguments(device, found, names);
  return { device, found, names, ...planTuned(device, name, planned as readonly unknown[] as A, names, plan) };
}

/** A cached plan keeps this function's closures, so it must never see the caller's tensors. */
function planTuned<A extends readonly unknown[], R>(
  { backend, kernels, tuning }: Device,
  name: string | undefined,
  args: A,
  names: readonly string[],
  plan: (planner: Planner, ...args: A) => R,
): { plan: Plan; result: R } {
  const describe = (choices: Choices): { plan: Plan; result: R } => {
    const planner = new Planner(backend.hardware, kernels, names.length, choices, call);
    const result = plan(planner, ...args);
    planner.checkWorkspace("this problem", planner.workspace.bytes);
    return { plan: planner, result };
  };
  const call: Call | undefined = name
    ? { name, args, names, problem: lazy(() => nameProblem(name, args)), plan: (choices) => describe(choices).plan }
    : undefined;
  const preferences = call ? tuning.choicesFor(call.problem) : [];
  try {
    return describe(new Choices(preferences));
  } catch (error) {
    // A record must never be why a call fails. If the call itself is at fault, it fails again.
    if (preferences.length > 0 && error instanceof WarpsmithError) return describe(new Choices());
    throw error;
  }
}

/** For each operator that has been loaded, what its errors call its leading arguments. */
export const PARAMETER_NAMES = new Map<string, readonly string[]>();

/**
 * `plan` validates the arguments and describes the work. It runs once for each distinct problem, and must not
 * trust its types: a caller may pass anything.
 */
export function operator<A extends readonly unknown[], R extends Results>(
  name: string,
  parameters: readonly string[],
  plan: (planner: Planner, ...args: A) => R,
): (...args: { [K in keyof A]: unknown }) => Returned<R> {
  PARAMETER_NAMES.set(name, parameters);
  const makePlan = (args: readonly unknown[]): CachedPlan => {
    const { plan: made, names, result } = planCall(parameters, args, plan, name);
    const results: Results = result;
    const indexOf = (output: View): number => made.outputs.findIndex(({ view }) => view === output);
    return { plan: made, names, returns: results instanceof View ? indexOf(results) : mapValues(results, indexOf) };
  };

  // This is the host's whole cost of a call, so it builds no strings and no closures.
  return (...args) => {
    try {
      const found: Resource[] = [];
      const device = deviceOf(parameters, args[0]);
      const { plan, names, returns } = device.plans.get(makePlan, args, found);
      checkArguments(device, found, names);
      const outputs = runPlan(device, plan, found, names);
      return (typeof returns === "number" ? outputs[returns] : byName(returns, outputs)) as Returned<R>;
    } catch (error) {
      return blame(name, error);
    }
  };
}

function byName(indices: Readonly<Record<string, number>>, outputs: readonly Tensor[]): Record<string, Tensor> {
  const results: Record<string, Tensor> = {};
  for (const key in indices) results[key] = outputs[indices[key]];
  return results;
}
