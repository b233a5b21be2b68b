import { setImmediate } from "node:timers/promises";
import type { Backend, MemoryStatistics } from "../backends/backend.js";
import type { Kernel } from "../compiler/dsl/kernel.js";
import type { ArgumentsOf, Schema } from "../compiler/dsl/params.js";
import type { TargetName } from "../compiler/ptx/targets.js";
import { limitArguments } from "../core/arity.js";
import { checkFunction, checkInteger } from "../core/check.js";
import { sizeOf, type Values } from "../core/dtypes.js";
import { fail, show, within, withinAsync } from "../core/errors.js";
import { product } from "../core/integers.js";
import { loadEntry } from "../core/package.js";
import { showShape } from "../core/shapes.js";
import { Capture } from "./capture/capture.js";
import { Graph } from "./capture/graph.js";
import { LAUNCH, type LaunchOptions } from "./launch/custom-launch.js";
import { Kernels, type Launch } from "./launch/kernels.js";
import { type KernelProfile, Profile, profileUntilExit } from "./launch/profile.js";
import { PtxModule } from "./launch/ptx-module.js";
import { TensorMap, type TensorMapOptions } from "./launch/tensor-map.js";
import { checkBytes, DeviceBuffer } from "./memory/buffer.js";
import { callSynchronous, Scopes } from "./memory/scope.js";
import { EMPTY, TENSOR, TENSOR_FROM_BYTES, ZEROS } from "./operator/creation.js";
import type { CachedPlan, Inference } from "./operator/define.js";
import { checkNotTracing, dispatch, type Operation, recording } from "./operator/dispatch.js";
import { PlanCache } from "./plan/cache.js";
import { RangeFlag } from "./plan/range-checks.js";
import { bytesOfPlan } from "./plan/size.js";
import { encodeAll, type Tensor } from "./tensor.js";
import { checkSpec, type TensorSpec } from "./tensor-spec.js";
import { TuningRecords } from "./tuning/records.js";
import type * as Tuner from "./tuning/tune.js";
import type { TuneOptions, TuneReport } from "./tuning/tune.js";

/** For each of the cache's two generations. */
const MAX_PLANS = { plans: 2048, bytes: 32 * 2 ** 20 };

export interface DeviceInfo {
  readonly kind: "cuda" | "cpu" | "emulator";
  readonly name: string;
  /** What kernels are traced for. */
  readonly target: TargetName;
  /** Why `"auto"` passed over CUDA. */
  readonly whyNotCuda?: string;
  /** Facts that depend on the kind: `threads` and `emitter` on the CPU, `memoryBytes` on a GPU, and others. */
  readonly [detail: string]: string | number | boolean | undefined;
}

/** A GPU, the CPU or the emulator. It owns tensors, and runs operators and kernels in the order of their calls. */
export class Device implements Disposable {
  readonly kind: DeviceInfo["kind"];
  /** @internal */
  readonly kernels: Kernels;
  /** @internal */
  readonly plans = new PlanCache<CachedPlan>(MAX_PLANS, ({ plan }, counted) => bytesOfPlan(plan, counted));
  /** @internal */
  readonly inferences = new PlanCache<Inference>(MAX_PLANS, () => 0);
  /** @internal */
  readonly tuning: TuningRecords;
  /** @internal */
  readonly rangeFlag: RangeFlag;
  private readonly scopes = new Scopes(this);
  private disposed = false;

  /** @internal */
  constructor(
    /** @internal */
    readonly backend: Backend,
    private readonly whyNotCuda?: string,
    tuningFile?: string,
  ) {
    this.kind = backend.kind;
    this.kernels = new Kernels(backend);
    this.rangeFlag = new RangeFlag(backend);
    if (process.env.WARPSMITH_PROFILE === "1") this.kernels.profile = profileUntilExit(backend);
    this.tuning = new TuningRecords(backend, tuningFile);
  }

  get info(): DeviceInfo {
    const { backend, whyNotCuda } = this;
    const { kind, name, hardware, details } = backend;
    return { kind, name, target: hardware.target.name, ...details, ...(whyNotCuda && { whyNotCuda }) };
  }

  /** A tensor of `values`, a flat list in logical row-major order, rounded to the dtype. */
  tensor(values: Values, spec: TensorSpec): Tensor {
    return this.create(TENSOR, spec, ({ shape, dtype }) => encodeAll(values, shape, dtype));
  }

  /** A tensor from its stored bits in logical row-major order, as a weight file holds them. */
  tensorFromBytes(bytes: Uint8Array, spec: TensorSpec): Tensor {
    return this.create(TENSOR_FROM_BYTES, spec, ({ shape, dtype }) => {
      const data = checkBytes("bytes", bytes);
      const needed = product(shape) * sizeOf(dtype);
      if (data.length !== needed)
        fail("INVALID_SHAPE", `${dtype}${showShape(shape)} takes ${needed} bytes, got ${data.length}`);
      return data;
    });
  }

  /** A tensor that holds anything. On the emulator, a kernel that reads it before it is written faults. */
  empty(spec: TensorSpec): Tensor {
    return this.create(EMPTY, spec);
  }

  zeros(spec: TensorSpec): Tensor {
    return this.create(ZEROS, spec);
  }

  /** Untyped memory, for a workspace or a raw kernel. */
  alloc(bytes: number): DeviceBuffer {
    checkNotTracing("device.alloc");
    return this.call("alloc", () => new DeviceBuffer(this, checkInteger("bytes", bytes, 0, Number.MAX_SAFE_INTEGER)));
  }

  /**
   * Describes memory to the tensor memory accelerator of sm_90a and later, as an argument of a raw kernel.
   * @example
   * const map = device.tensorMap({ buffer, dtype: "f16", dims: [256, 128], strideBytes: [512], box: [64, 64], swizzle: 128 });
   */
  tensorMap(options: TensorMapOptions): TensorMap {
    checkNotTracing("device.tensorMap");
    return this.call("tensorMap", () => new TensorMap(this, options));
  }

  /** Calls `fn`, and then frees the tensors made in it, except those it returns, alone or in arrays, Maps, Sets and objects. */
  scope<T>(fn: () => T): T {
    return this.scopes.run(fn);
  }

  /** Launches a kernel of your own. A tensor passes the address of its first element, whatever its strides. */
  launch<S extends Schema>(
    kernel: Kernel<S>,
    options: LaunchOptions,
    args: NoInfer<ArgumentsOf<S, Tensor | DeviceBuffer>>,
  ): void {
    dispatch(LAUNCH, [this, kernel, options, args]);
  }

  /** Compiles PTX text from any source. */
  loadPtx(text: string): PtxModule {
    return this.call("loadPtx", () => new PtxModule(this, text));
  }

  /** Calls `fn`, and gives the launches that this device made until it was done. */
  async record(fn: () => unknown): Promise<Launch[]> {
    this.call("record", () => checkFunction("fn", fn));
    const launches: Launch[] = [];
    this.kernels.recordings.add(launches);
    try {
      const result = fn();
      // Awaiting a function that is already done would also record what the caller launches next.
      if (result instanceof Promise) await result;
      return launches;
    } finally {
      this.kernels.recordings.delete(launches);
    }
  }

  /**
   * Calls `fn`, and gives the time that each kernel took until it was done, the slowest first.
   *
   * @example
   * console.table(await device.profile(() => model(image)));
   */
  async profile(fn: () => unknown): Promise<KernelProfile[]> {
    this.call("profile", () => checkFunction("fn", fn));
    const outer = this.kernels.profile;
    const profile = new Profile(this.backend);
    this.kernels.profile = profile;
    try {
      const result = fn();
      if (result instanceof Promise) await result;
    } finally {
      this.kernels.profile = outer;
    }
    await Promise.all([this.synchronize(), profile.settled()]);
    return profile.kernels;
  }

  /**
   * Calls `fn` once, and keeps its launches instead of running them. `replay()` then runs them all at the host cost
   * of one: as a CUDA graph on a GPU. To give a replay new inputs, `write` to the tensors that `fn` used.
   *
   * @example
   * using step = device.capture(() => linear(rmsNorm(x), weight));
   * x.write(values);
   * const y = await step.replay().read();
   */
  capture<T>(fn: () => T): Graph<T> {
    const [capture, result] = this.divert("capture", fn);
    try {
      return this.call("capture", () => new Graph(this, capture, result));
    } catch (error) {
      capture.release();
      throw error;
    }
  }

  /**
   * Plans the calls of `fn` and compiles their kernels, so that they run at full speed the first time. It launches
   * nothing, and frees the tensors that `fn` makes.
   *
   * @example
   * device.compile(() => model(image));
   */
  compile(fn: () => unknown): void {
    this.scope(() => this.divert("compile", fn)[0].release());
  }

  /**
   * Times the algorithms and kernel configurations for each operator call in `fn`, and keeps the fastest that is right:
   * for this device, and in the tuning file for later processes. `fn` is only looked at, as by `compile`, and the
   * candidates run on tensors of their own.
   *
   * @example
   * const { tuned } = await device.tune(() => model(image), { seconds: 30 });
   */
  tune(fn: () => unknown, options: TuneOptions = {}): Promise<TuneReport> {
    const { tune } = loadEntry<typeof Tuner>("runtime/tuning/tune");
    return this.wait("tune", () =>
      withinAsync("tune", () => {
        // The tuner's own reads must not take the error of an earlier call.
        this.rangeFlag.throwIfRaised();
        return tune(this, fn, options);
      }),
    );
  }

  /** The milliseconds that the device takes over what `fn` launches: by events on a GPU, by the clock elsewhere. */
  time(fn: () => void): Promise<number> {
    // An error in `fn` names its own call, so it must pass `wait` as a rejection, which gets no second name.
    const measure = async (work: () => void): Promise<number> => this.settle("time", this.backend.time(work));
    return this.wait("time", () => measure(checkFunction("fn", fn)));
  }

  /**
   * How much memory its tensors take, and how much it holds from the system.
   *
   * @example
   * console.log(device.memory());
   */
  memory(): MemoryStatistics {
    return this.call("memory", () => this.backend.memory());
  }

  /** Resolves when everything launched so far is done. */
  synchronize(): Promise<void> {
    return this.wait("synchronize", () => this.settle("synchronize", this.backend.synchronize()));
  }

  /** Frees all the device's tensors, and stops its threads. Doing so twice is safe. */
  dispose(): void {
    if (this.disposed) return;
    this.disposed = true;
    this.plans.clear();
    this.inferences.clear();
    this.backend.dispose();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  [Symbol.for("nodejs.util.inspect.custom")](): string {
    return `<${this.kind} device: ${this.backend.name}${this.disposed ? ", disposed" : ""}>`;
  }

  /** @internal */
  get isOpen(): boolean {
    return !this.disposed;
  }

  /** @internal */
  checkOpen(): void {
    if (this.disposed) fail("DISPOSED", `the ${this.kind} device has been disposed`);
  }

  /** @internal Refuses what needs values, in a function that is only captured or traced. */
  checkNotCapturing(what: string): void {
    checkNotTracing(what);
    const { capture } = this.kernels;
    if (capture)
      fail(
        "INVALID_ARGUMENT",
        `${what} cannot be part of device.${capture.purpose}, whose fn only describes launches; move it out of fn`,
      );
  }

  /** @internal Calls `fn` with its launches going to a capture, which the caller must release. */
  divert<T>(purpose: string, fn: () => T): [Capture, T] {
    this.call(purpose, () => this.checkNotCapturing(`device.${purpose}`));
    const capture = new Capture(this.backend, purpose);
    this.kernels.capture = capture;
    try {
      return [capture, callSynchronous(purpose, fn)];
    } catch (error) {
      capture.release();
      throw error;
    } finally {
      this.kernels.capture = undefined;
      capture.seal();
    }
  }

  /**
   * @internal Gives what `waiting` does, unless a launch before it refused a value. It lets the event loop turn, since
   * otherwise a loop that awaits a device that is never late would keep timers and sockets from running.
   */
  async settle<T>(call: string, waiting: Promise<T>): Promise<T> {
    const checked = withinAsync(call, () => this.rangeFlag.rejectIfRaised());
    const [result] = await Promise.all([waiting, checked, setImmediate()]);
    return result;
  }

  /** @internal For tensors that belong to an object with a `dispose` of its own. They outlast any scope or trace. */
  unscoped<T>(fn: () => T): T {
    return recording(undefined, () => this.scopes.outside(fn));
  }

  /** @internal */
  adopt(tensor: Tensor): void {
    this.scopes.adopt(tensor);
  }

  private call<T>(name: string, action: () => T): T {
    return within(name, () => {
      this.checkOpen();
      return action();
    });
  }

  /** Errors come as a rejection, except in a captured function, which could not await one. */
  private wait<T>(name: string, action: () => Promise<T>): Promise<T> {
    this.checkNotCapturing(`device.${name}`);
    return new Promise((resolve) => resolve(this.call(name, action)));
  }

  private create(
    operation: Operation,
    spec: TensorSpec,
    contents?: (spec: Required<TensorSpec>) => Uint8Array,
  ): Tensor {
    return this.call(operation.name, () => {
      const checked = checkSpec(spec);
      return dispatch(operation, contents ? [this, checked, contents(checked)] : [this, checked]) as Tensor;
    });
  }
}

limitArguments(Device, {
  tensor: 2,
  tensorFromBytes: 2,
  empty: 1,
  zeros: 1,
  alloc: 1,
  tensorMap: 1,
  scope: 1,
  launch: 3,
  loadPtx: 1,
  record: 1,
  profile: 1,
  capture: 1,
  compile: 1,
  tune: 2,
  time: 1,
  memory: 0,
  synchronize: 0,
});

export function checkDevice(device: unknown): Device {
  if (device instanceof Device) return device;
  return fail("INVALID_ARGUMENT", `device must come from openDevice, got ${show(device)}`);
}
