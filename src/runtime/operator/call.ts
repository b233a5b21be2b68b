// From a call's arguments to its plan: views in place of tensors, then shape inference, then planning.
import { checkInteger, checkOptions } from "../../core/check.js";
import { lazy, mapValues } from "../../core/collections.js";
import { fail, isPlainObject, show, WarpsmithError } from "../../core/errors.js";
import type { Device } from "../device.js";
import { DeviceBuffer } from "../memory/buffer.js";
import { checkResident, type Resource } from "../memory/resource.js";
import { PlanBuilder, type WorkspaceOptions } from "../plan/builder.js";
import { resourcesOf } from "../plan/cache.js";
import type { Call, Plan } from "../plan/plan.js";
import { BufferArgument, View } from "../plan/view.js";
import { Tensor } from "../tensor.js";
import { Choices } from "../tuning/choices.js";
import { nameProblem } from "../tuning/problem-name.js";
import type { Definition, Problem } from "./definition.js";
import { Results } from "./results.js";

export function viewOf(tensor: Tensor, slot: number): View {
  const { dtype, shape, strides, alignment } = tensor;
  return new View(dtype, shape, strides, { slot, byteOffset: 0, alignment });
}

/** Replaces tensors and buffers in the order that `resourcesOf` finds them, and notes the name of each. */
function toPlanned(value: unknown, name: string, names: string[]): unknown {
  if (value instanceof DeviceBuffer) return new BufferArgument(names.push(name) - 1);
  if (value instanceof Tensor) return viewOf(value, names.push(name) - 1);
  if (Array.isArray(value)) return Array.from(value, (item, i) => toPlanned(item, `${name}[${i}]`, names));
  if (value instanceof Map)
    return new Map(Array.from(value, ([key, item]) => [key, toPlanned(item, `${name}.${key}`, names)]));
  return isPlainObject(value)
    ? mapValues(value, (item, key) => toPlanned(item, name === "options" ? key : `${name}.${key}`, names))
    : value;
}

export function checkArguments(device: Device, found: readonly Resource[], names: readonly string[]): void {
  for (let slot = 0; slot < found.length; slot++) checkResident(names[slot], found[slot], device);
}

/** The device of the first argument, which is a tensor or holds one, as the list of `concat` does. */
export function deviceOf(parameters: readonly string[], first: unknown): Device {
  if (first instanceof Tensor) return first.device;
  // Most lists start with a tensor, which saves every call a search.
  const tensor = Array.isArray(first) && first[0] instanceof Tensor ? first[0] : resourcesOf([first])[0];
  if (tensor instanceof Tensor) return tensor.device;
  const wanted =
    Array.isArray(first) || isPlainObject(first) || first instanceof Map ? "a tensor or hold one" : "a tensor";
  return fail("INVALID_ARGUMENT", `${parameters[0]} must be ${wanted}, got ${show(first)}`);
}

export interface BoundCall {
  readonly device: Device;
  /** The call's tensors and buffers, and their names, by slot. */
  readonly found: readonly Resource[];
  readonly names: readonly string[];
  /** The arguments, with views in place of tensors. */
  readonly planned: readonly unknown[];
}

export function bindCall(parameters: readonly string[], args: readonly unknown[]): BoundCall {
  const found = resourcesOf(args);
  const names: string[] = [];
  const device = deviceOf(parameters, args[0]);
  const planned = args.map((arg, i) => toPlanned(arg, parameters[i] ?? "options", names));
  checkArguments(device, found, names);
  return { device, found, names, planned };
}

export interface Inferred<P extends Problem = Problem> {
  readonly problem: P;
  readonly results: Results;
  readonly workspace: WorkspaceOptions;
}

function checkWorkspaceOptions({ workspace, maxWorkspaceBytes }: Record<string, unknown>): WorkspaceOptions {
  if (workspace !== undefined && !(workspace instanceof BufferArgument)) {
    const got = workspace instanceof View ? "a tensor" : show(workspace);
    fail("INVALID_ARGUMENT", `workspace must be a buffer from device.alloc, got ${got}`);
  }
  if (maxWorkspaceBytes === undefined) return { buffer: workspace };
  return { buffer: workspace, limit: checkInteger("maxWorkspaceBytes", maxWorkspaceBytes, 0, Number.MAX_SAFE_INTEGER) };
}

/** Shape inference. It needs no device: `planned` has views in place of its `slots` tensors and buffers. */
export function inferCall(definition: Definition, planned: readonly unknown[], slots: number): Inferred {
  const { parameters, options } = definition;
  const given = options ? checkOptions("the options", planned[parameters.length] as object, options) : {};
  const workspace = checkWorkspaceOptions({ ...given });
  const results = new Results(slots);
  return { problem: definition.infer(results, ...planned), results, workspace };
}

/** A cached plan keeps this function's closures, so it must never see the caller's tensors. */
function planTuned(
  definition: Definition,
  { backend, kernels, tuning }: Device,
  args: readonly unknown[],
  names: readonly string[],
): { plan: Plan; problem: Problem } {
  const { name } = definition;
  const describe = (choices: Choices): { plan: Plan; problem: Problem } => {
    const { problem, results, workspace } = inferCall(definition, args, names.length);
    const planner = new PlanBuilder(backend.hardware, kernels, results, workspace, choices, call);
    definition.plan(planner, problem);
    return { plan: planner.finish(), problem };
  };
  const call: Call = {
    name,
    args,
    names,
    problem: lazy(() => nameProblem(name, args)),
    plan: (it) => describe(it).plan,
  };
  const preferences = tuning.choicesFor(call.problem);
  try {
    return describe(new Choices(preferences));
  } catch (error) {
    // A record must never be why a call fails. If the call itself is at fault, it fails again.
    if (preferences.length > 0 && error instanceof WarpsmithError) return describe(new Choices());
    throw error;
  }
}

export interface PlannedCall extends BoundCall {
  readonly plan: Plan;
  readonly problem: Problem;
}

/** Plans one call, following its tuning record. It neither uses the cache nor runs anything. */
export function planCall(definition: Definition, args: readonly unknown[]): PlannedCall {
  const bound = bindCall(definition.parameters, args);
  return { ...bound, ...planTuned(definition, bound.device, bound.planned, bound.names) };
}
