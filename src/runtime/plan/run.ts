import { type Allocation, MAIN_STREAM } from "../../backends/backend.js";
import { fail } from "../../core/errors.js";
import { coincide, overlaps } from "../../core/overlap.js";
import { uninterrupted } from "../background.js";
import type { Device } from "../device.js";
import { writeAddress } from "../launch/arguments.js";
import { DeviceBuffer } from "../memory/buffer.js";
import type { Resource } from "../memory/resource.js";
import { type Allocator, type Derived, Storage } from "../memory/storage.js";
import { Tensor } from "../tensor.js";
import type { CopyStep, Derivation, LaunchStep, Loop, Output, Plan, Step } from "./plan.js";

function checkOverlap({ name, view, inPlace }: Output, args: readonly Resource[], names: readonly string[]): void {
  const out = args[view.origin.slot] as Tensor;
  const { storage } = out;
  for (let slot = 0; slot < args.length; slot++) {
    const other = args[slot];
    if (slot === view.origin.slot || other.storage !== storage || !(other instanceof Tensor)) continue;
    const allowed = inPlace.includes(slot);
    if ((allowed && (other === out || coincide(out, other))) || !overlaps(out, other)) continue;
    const rule = allowed ? "it must be exactly that tensor, or apart from it" : "this operator cannot write over it";
    fail("INVALID_ARGUMENT", `${name} overlaps ${names[slot]}: ${rule}`);
  }
}

function checkWorkspace(given: Resource, bytes: number): void {
  if (given instanceof DeviceBuffer && given.bytes < bytes)
    fail("WORKSPACE_REQUIRED", `workspace has ${given.bytes} bytes, and this problem needs ${bytes}`, { bytes });
}

function runLaunch(device: Device, step: LaunchStep, addresses: Float64Array): void {
  const { kernel, algorithm, shape, params, paramsView, pointers, maps } = step;
  for (const { at, slot, byteOffset } of pointers) writeAddress(paramsView, at, addresses[slot] + byteOffset);
  for (const map of maps) map.bind(device.backend, addresses);
  device.kernels.launch(kernel, algorithm, shape, params, step.algorithmIds, step.stream);
}

function runCopy(device: Device, { to, from, bytes, stream }: CopyStep, addresses: Float64Array): void {
  const target = addresses[to.slot] + to.byteOffset;
  const source = addresses[from.slot] + from.byteOffset;
  if (target !== source) device.kernels.copy(target, source, bytes, stream);
}

function runLoop(device: Device, { count, cursors, steps }: Loop, addresses: Float64Array): void {
  for (let iteration = 0; iteration < count; iteration++) {
    for (const { slot, start, stride } of cursors)
      addresses[slot] = addresses[start.slot] + start.byteOffset + iteration * stride;
    runSteps(device, steps, addresses);
  }
}

function runSteps(device: Device, steps: readonly Step[], addresses: Float64Array): void {
  for (const step of steps) {
    if (step.kind === "launch") runLaunch(device, step, addresses);
    else if (step.kind === "loop") runLoop(device, step, addresses);
    else if (step.kind === "copy") runCopy(device, step, addresses);
    else if (step.kind === "wait") device.kernels.wait(step.stream, step.on);
    else if (!device.kernels.capture) {
      device.rangeFlag.watch(step.checks);
      device.rangeFlag.checkpoint();
    }
  }
}

/** The memory of a derivation, which is allocated the first time. */
export function derivedStorage({ source, key, bytes }: Derivation, args: readonly Resource[]): Derived {
  const { storage, offset } = args[source] as Tensor;
  return storage.derived(offset === 0 ? key : `${key} at ${offset}`, bytes);
}

/** Brings the derived tensors up to date, and fills in their addresses. */
function derive(
  device: Device,
  derivations: readonly Derivation[],
  args: readonly Resource[],
  addresses: Float64Array,
): void {
  const { capture } = device.kernels;
  const memories = derivations.map((it) => derivedStorage(it, args));
  let derivedAnew = false;
  for (const [index, { slot, source, steps }] of derivations.entries()) {
    const derived = memories[index];
    const { storage } = args[source];
    addresses[slot] = derived.allocation.address;
    if (capture) capture.derive(storage, derived, () => runSteps(device, steps, addresses));
    if (capture || derived.version === storage.version) continue;
    uninterrupted(device, () => runSteps(device, steps, addresses));
    derived.version = storage.version;
    derivedAnew = true;
  }
  if (derivedAnew) for (const { source } of derivations) args[source].storage.trimDerived(derivations.length);
}

function newResult(device: Device, allocator: Allocator, output: Output): Tensor {
  const { dtype, shape, strides } = output.view;
  const storage = new Storage(allocator, output.bytes);
  storage.allocation.holds = output.view;
  const tensor = new Tensor(device, storage, dtype, { shape, strides, offset: 0 }, output.signature);
  output.signature ??= tensor.signature;
  return tensor;
}

/** A run that fails between a fork and its join must not free memory that a side stream still uses. */
function joinAfterFailure({ kernels }: Device, { streams }: Plan): void {
  try {
    for (let stream = MAIN_STREAM + 1; stream < streams; stream++) {
      // The run may not have reached its own fork, and a join needs one.
      kernels.wait(stream, MAIN_STREAM);
      kernels.wait(MAIN_STREAM, stream);
    }
  } catch {
    // The device has faulted, and the caller reports the first error.
  }
}

/** Refuses results that overlap an input, and a caller's workspace that is too small. */
export function checkCall({ outputs, workspace }: Plan, args: readonly Resource[], names: readonly string[]): void {
  for (const output of outputs) if (output.view.origin.slot < args.length) checkOverlap(output, args, names);
  if (workspace.slot < args.length) checkWorkspace(args[workspace.slot], workspace.bytes);
}

/** Issues the steps of a checked call. Unless the workspace is among `args`, its slot must have its address already. */
export function issuePlan(device: Device, plan: Plan, args: readonly Resource[], results: readonly Tensor[]): void {
  const { outputs, derivations, flagged, addresses } = plan;
  const { capture } = device.kernels;
  for (let slot = 0; slot < args.length; slot++) addresses[slot] = args[slot].address;
  for (let i = 0; i < results.length; i++) addresses[outputs[i].view.origin.slot] = results[i].address;
  try {
    if (flagged) {
      addresses[flagged.slot] = device.rangeFlag.address;
      if (capture) for (const check of flagged.checks) capture.checks.add(check);
      else device.rangeFlag.watch(flagged.checks);
    }
    if (derivations.length > 0) derive(device, derivations, args, addresses);
    capture?.addCall(plan.call, args, results);
    for (const { storage } of results) storage.version++;
    runSteps(device, plan.steps, addresses);
  } catch (error) {
    joinAfterFailure(device, plan);
    throw error;
  }
}

/**
 * Runs a plan on a call's tensors and buffers, and gives its outputs in order. Everything that can be refused is
 * checked or allocated before the first launch.
 */
export function runPlan(device: Device, plan: Plan, args: readonly Resource[], names: readonly string[]): Tensor[] {
  const { workspace, outputs, addresses } = plan;
  checkCall(plan, args, names);
  const allocator = device.kernels.capture?.memory ?? device.backend;
  const results: Tensor[] = [];
  let pooled: Allocation | undefined;
  try {
    for (const output of outputs) {
      const { slot } = output.view.origin;
      results.push(slot < args.length ? (args[slot] as Tensor) : newResult(device, allocator, output));
    }
    if (workspace.slot >= args.length && workspace.bytes > 0) {
      pooled = allocator.allocate(workspace.bytes);
      addresses[workspace.slot] = pooled.address;
    }
    issuePlan(device, plan, args, results);
    return results;
  } catch (error) {
    for (const result of results) if (!args.includes(result)) result.dispose();
    throw error;
  } finally {
    if (pooled) allocator.free(pooled);
  }
}
