// Builds a graph by calling a function on placeholders: tensors that have a dtype, a shape and strides, but no memory.
import { fail, show, within } from "../core/errors.js";
import type { Placed } from "../core/overlap.js";
import type { Device } from "../runtime/device.js";
import { checkBytes } from "../runtime/memory/buffer.js";
import { checkResident, type Resource } from "../runtime/memory/resource.js";
import { callSynchronous } from "../runtime/memory/scope.js";
import { NOWHERE, Storage } from "../runtime/memory/storage.js";
import { checkNotTracing, type Operation, type Recorder, recording } from "../runtime/operator/dispatch.js";
import { Tensor } from "../runtime/tensor.js";
import { type Dataflow, type Node, Value } from "./ir.js";
import { leavesOf, mapLeaves, mapTree } from "./tree.js";

type Like = Pick<Tensor, "dtype" | "shape" | "strides"> & Partial<Placed>;

export function placeholderFor(device: Device, like: Like, signature?: string): Tensor {
  const { dtype, shape, strides, offset = 0 } = like;
  return new Tensor(device, new Storage(NOWHERE, 0), dtype, { shape, strides, offset }, signature);
}

let origin: Node["origin"];

/** Gives the later calls of the trace that is under way their origin. */
export function noteOrigin(next: Node["origin"]): void {
  origin = next;
}

class Tracer implements Recorder {
  readonly values: Value[] = [];
  readonly constants = new Map<Value, Tensor>();
  readonly nodes: Node[] = [];
  private readonly known = new Map<Tensor, Value>();
  private readonly bases = new Map<Storage, Value>();

  /** Gives a tensor its value. */
  define(tensor: Tensor): Value {
    const { storage } = tensor;
    const value = new Value(this.values.length, tensor.device, tensor, this.bases.get(storage), tensor.strides);
    if (!value.base) this.bases.set(storage, value);
    this.values.push(value);
    this.known.set(tensor, value);
    return value;
  }

  /** A tensor that the trace has not seen is one that the function closed over. */
  valueFor(tensor: Tensor): Value {
    const known = this.known.get(tensor);
    if (known) return known;
    const value = this.define(tensor);
    this.constants.set(value, tensor);
    return value;
  }

  owns(resource: Resource): boolean {
    const value = this.known.get(resource as Tensor);
    return value !== undefined && !this.constants.has(value);
  }

  record(operation: Operation, given: readonly unknown[]): unknown {
    const effects = operation.effects(given, placeholderFor);
    const inputs: Value[] = [];
    // The caller may change its arrays and objects afterwards, so the node keeps copies.
    const args = mapLeaves(given, (leaf) => {
      if (leaf instanceof Tensor) return inputs[inputs.push(this.valueFor(leaf)) - 1];
      return ArrayBuffer.isView(leaf) ? new Uint8Array(checkBytes("bytes", leaf)) : leaf;
    }) as unknown[];
    const written = effects.written.filter((it) => it instanceof Tensor).map((it) => this.valueFor(it));
    const outputs = leavesOf(effects.result).flatMap((tensor, leaf) =>
      tensor instanceof Tensor && !this.known.has(tensor) ? [{ value: this.define(tensor), leaf }] : [],
    );
    this.nodes.push({ operation, args, inputs, written, outputs, origin });
    return effects.result;
  }

  /** A placeholder that outlived its trace would give a kernel address zero, and a constant's view would hold memory. */
  end(): void {
    for (const tensor of this.known.keys())
      if (this.owns(tensor)) tensor.endWith(", since it stood for a value in a trace that has ended");
  }
}

/** `call` is what errors name. */
export function traceFunction(
  call: string,
  fn: (...inputs: unknown[]) => unknown,
  inputs: readonly unknown[],
): Dataflow {
  checkNotTracing("another trace");
  const tracer = new Tracer();
  noteOrigin(undefined);
  const toValue = (leaf: unknown, path: string): unknown => {
    if (leaf instanceof Tensor) {
      checkResident(path, leaf, leaf.device);
      return tracer.valueFor(leaf);
    }
    // A tensor inside anything else would be missed, and the graph would be wrong.
    if (Object(leaf) !== leaf) return leaf;
    return fail(
      "INVALID_ARGUMENT",
      `${path} is ${show(leaf)}; use tensors and plain data, in arrays, Maps and plain objects`,
    );
  };
  const toPlaceholder = (leaf: unknown, path: string): unknown => {
    if (!(leaf instanceof Tensor)) return leaf;
    checkResident(path, leaf, leaf.device);
    const placeholder = placeholderFor(leaf.device, leaf);
    tracer.define(placeholder);
    return placeholder;
  };
  try {
    const placeholders = within(call, () => mapTree(inputs, "inputs", toPlaceholder)) as unknown[];
    const parameters = within(call, () => mapTree(placeholders, "inputs", toValue)) as unknown[];
    const before = leavesOf(placeholders);
    const returned = recording(tracer, () => callSynchronous(call, fn, placeholders));
    // `fn` may have made a cycle of them, which only `mapTree` refuses.
    const after = leavesOf(mapTree(placeholders, "", (leaf) => leaf));
    if (after.length !== before.length || after.some((leaf, i) => !Object.is(leaf, before[i])))
      fail(
        "INVALID_ARGUMENT",
        `${call}: fn changed an array, Map or object among its inputs, which a run cannot repeat; return the new values`,
      );
    const result = within(call, () => mapTree(returned, "the result", toValue));
    return { values: tracer.values, parameters, constants: tracer.constants, nodes: tracer.nodes, result };
  } finally {
    tracer.end();
  }
}
