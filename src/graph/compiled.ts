// A function that is traced for each signature of its inputs, optimised for each structure, and then only run.
import { fail } from "../core/errors.js";
import { inBackground, uninterrupted } from "../runtime/background.js";
import { Device } from "../runtime/device.js";
import { checkNotTracing, isTracing } from "../runtime/operator/dispatch.js";
import { Tensor } from "../runtime/tensor.js";
import { bindConstants } from "./bind.js";
import type { Compiler } from "./compiler.js";
import { type Bindings, Executor } from "./executor.js";
import { Instance } from "./instance.js";
import { Value } from "./ir.js";
import { schedule } from "./schedule.js";
import { signatureOf } from "./signature.js";
import { traceFunction } from "./tracer.js";
import { leavesOf, mapLeaves } from "./tree.js";
import { type Variant, Variants } from "./variant.js";

/** About how much of the JavaScript heap the signatures of one function may take, and what a node adds to that. */
const MAX_CACHED_BYTES = 64 * 2 ** 20;
const BYTES_PER_NODE = 2048;

/** A function at one signature. */
export interface Specialization {
  readonly device: Device;
  readonly variant: Variant;
  readonly bindings: Bindings;
  /** What the function returned, with values in place of tensors. */
  readonly result: unknown;
  readonly bytes: number;
  /** Made at the first run, and again when tuning has changed the device's plans. */
  planned?: { readonly instance: Instance; readonly epoch: number };
}

/** One call, ready to run. */
interface Call {
  readonly specialization: Specialization;
  readonly inputs: readonly Tensor[];
}

function withTensors(result: unknown, tensors: readonly Tensor[]): unknown {
  let next = 0;
  return mapLeaves(result, (leaf) => (leaf instanceof Value ? tensors[next++] : leaf));
}

/** The call's inputs and then the closed-over tensors, each with its value. */
function externalsOf({ specialization, inputs }: Call): (readonly [Value, Tensor])[] {
  const { graph } = specialization.variant;
  return [...graph.inputs.map((value, i) => [value, inputs[i]] as const), ...graph.closedOver];
}

/** The passes took each input for memory of its own, which matters once any of it is written. */
function writesSharedMemory(call: Call): boolean {
  const { specialization, inputs } = call;
  const { graph } = specialization.variant;
  if (graph.written.size === 0) return false;
  const holders = new Map<unknown, Value>();
  return externalsOf(call).some(([value, { storage }], i) => {
    const other = holders.get(storage);
    if (i < inputs.length && (!other || graph.written.has(value))) holders.set(storage, value);
    return other !== undefined && (graph.written.has(value) || graph.written.has(other));
  });
}

export class CompiledFunction<Inputs extends unknown[], Result> {
  private readonly variants: Variants;
  /** The most recently used comes last. */
  private readonly specializations = new Map<string, Specialization>();
  private cachedBytes = 0;
  private isDisposed = false;

  constructor(
    private readonly fn: (...inputs: Inputs) => Result,
    private readonly compiler: Compiler,
  ) {
    this.variants = new Variants(compiler);
  }

  run(inputs: Inputs): Result {
    // Inside another trace its calls join that graph.
    if (isTracing()) return this.fn(...inputs);
    const call = this.prepare(inputs);
    if (!("specialization" in call)) return call.result;
    const { device, result } = call.specialization;
    if (writesSharedMemory(call)) return device.scope(() => this.fn(...inputs));
    if (device.kernels.capture) return withTensors(result, this.runCaptured(call)) as Result;
    const tensors = device.unscoped(this.launcher(call));
    for (const tensor of this.madeAmong(tensors, call)) device.adopt(tensor);
    return withTensors(result, tensors) as Result;
  }

  /**
   * The work is enqueued before this returns, in order with all other calls. An abort rejects with the signal's reason.
   * Work that writes to the caller's tensors does not stop halfway, unless `mayLoseWrites`.
   */
  async runAsync(inputs: Inputs, signal?: AbortSignal, mayLoseWrites = false): Promise<Result> {
    checkNotTracing("runAsync");
    signal?.throwIfAborted();
    const call = this.prepare(inputs);
    if (!("specialization" in call)) return call.result;
    const { device, variant, result } = call.specialization;
    const { graph, constants } = variant;
    device.checkNotCapturing("runAsync");
    const given = externalsOf(call);
    const writes = given.filter(([value]) => graph.written.has(value)).map(([, { storage }]) => storage);
    const reads = given.map(([, { storage }]) => storage);
    // On this thread, folding would wait for all the runs that are under way.
    const fold = (): unknown => uninterrupted(device, () => constants.current());
    const folding = constants.isStale ? inBackground(device, fold, { reads, writes: [] }) : undefined;
    const launch = writesSharedMemory(call)
      ? () => leavesOf(device.scope(() => this.fn(...inputs))).filter((leaf) => leaf instanceof Tensor)
      : this.launcher(call);
    const { result: tensors, done } = inBackground(device, () => device.unscoped(launch), {
      reads,
      writes,
      signal: writes.length === 0 || mayLoseWrites ? signal : undefined,
    });
    try {
      await Promise.all([folding?.done, done]);
      return withTensors(result, tensors) as Result;
    } catch (error) {
      for (const tensor of this.madeAmong(tensors, call)) tensor.dispose();
      throw error;
    }
  }

  /** What a call with these inputs would run. Undefined if the function touches no tensor. */
  explain(inputs: Inputs): { specialization: Specialization; instance: Instance } | undefined {
    checkNotTracing("explain");
    const call = this.prepare(inputs);
    if (!("specialization" in call)) return undefined;
    const { specialization } = call;
    specialization.device.checkNotCapturing("explain");
    return {
      specialization,
      instance: this.instanceOf(specialization, this.givenTo(call, specialization.variant.constants.current())),
    };
  }

  dispose(): void {
    this.isDisposed = true;
    this.evict(0, 0);
  }

  private prepare(args: Inputs): Call | { result: Result } {
    if (this.isDisposed) fail("DISPOSED", "the compiled function has been disposed");
    const inputs: Tensor[] = [];
    const signature = signatureOf(args, inputs);
    let specialization = this.specializations.get(signature);
    if (!specialization) {
      const traced = traceFunction("jit", this.fn as (...inputs: unknown[]) => unknown, args);
      const device = traced.values[0]?.device ?? traced.nodes[0]?.args.find((arg) => arg instanceof Device);
      if (!device) return { result: traced.result as Result };
      if (traced.values.some((value) => value.device !== device))
        fail("UNSUPPORTED", "a compiled function must work on one device");
      const { variant, bindings } = this.variants.acquire(traced, device);
      const contents = bindings.unknowns.reduce<number>(
        (sum, it) => sum + (it instanceof Uint8Array ? it.length : 0),
        0,
      );
      const bytes = signature.length + contents + BYTES_PER_NODE * (variant.graph.nodes.length + 16);
      specialization = { device, variant, bindings, result: traced.result, bytes };
      this.cachedBytes += bytes;
    }
    this.specializations.delete(signature);
    this.specializations.set(signature, specialization);
    this.evict(MAX_CACHED_BYTES, 1);
    specialization.device.checkOpen();
    bindConstants(specialization.variant.graph.closedOver, []);
    return { specialization, inputs };
  }

  /** Folds and plans now, and gives the function that launches. */
  private launcher(call: Call): () => Tensor[] {
    const constants = call.specialization.variant.constants.current();
    const given = this.givenTo(call, constants);
    const instance = this.instanceOf(call.specialization, given);
    this.compiler.observer?.(instance, given);
    return () => instance.run(given, constants);
  }

  /** A capture runs nothing, so it gets the nodes that make constants too, and brings its own memory. */
  private runCaptured(call: Call): Tensor[] {
    const { variant, bindings } = call.specialization;
    const { setup, nodes, results, closedOver } = variant.graph;
    return new Executor([...setup, ...nodes], results).run(
      this.givenTo(call, bindConstants(closedOver, [])),
      bindings,
    ) as Tensor[];
  }

  private givenTo({ specialization, inputs }: Call, constants: readonly Tensor[]): Tensor[] {
    const given = constants.slice();
    for (const [i, { id }] of specialization.variant.graph.inputs.entries()) given[id] = inputs[i];
    return given;
  }

  private instanceOf(specialization: Specialization, given: readonly Tensor[]): Instance {
    const { device, variant, bindings, planned } = specialization;
    const { epoch } = device.plans;
    if (planned?.epoch === epoch) return planned.instance;
    planned?.instance.dispose();
    const instance = new Instance(
      schedule(variant.graph, device, given, bindings),
      variant.graph,
      this.compiler.workspaceOn(device),
    );
    specialization.planned = { instance, epoch };
    return instance;
  }

  /** The results that are neither inputs nor closed over. */
  private madeAmong(results: readonly Tensor[], { specialization, inputs }: Call): Tensor[] {
    const { results: values, closedOver } = specialization.variant.graph;
    return results.filter((tensor, i) => !inputs.includes(tensor) && closedOver.get(values[i]) !== tensor);
  }

  private evict(bytes: number, keep: number): void {
    for (const [signature, specialization] of this.specializations) {
      if (this.cachedBytes <= bytes || this.specializations.size <= keep) return;
      this.specializations.delete(signature);
      this.cachedBytes -= specialization.bytes;
      specialization.planned?.instance.dispose();
      this.variants.release(specialization.variant);
    }
  }
}
