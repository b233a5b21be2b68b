// onnxruntime's InferenceSession.
import { fileURLToPath } from "node:url";
import { types } from "node:util";
import { checkInteger } from "../core/check.js";
import { blame, fail, isPlainObject, messageOf, show, withinAsync } from "../core/errors.js";
import { prepareBackground } from "../runtime/background.js";
import type { Device } from "../runtime/device.js";
import { deviceFor, retain } from "./devices.js";
import { bytesOf } from "./element-types.js";
import { ExternalData } from "./file/external.js";
import { readModel } from "./file/read.js";
import type { ValueInfo } from "./model.js";
import {
  checkRunOptions,
  checkSessionOptions,
  givenDataOf,
  type OnnxRunOptions,
  type OnnxSessionOptions,
  overrideDimensions,
  residentOutputs,
} from "./options.js";
import { type Fetches, Runner } from "./runner.js";
import { Store } from "./store.js";
import { findUnsupported, findUntranslatable, refuseIfAny } from "./support.js";
import type { OnnxTensor } from "./tensor.js";
import { nameOfType } from "./tensor-types.js";

export declare namespace InferenceSession {
  interface SessionOptions extends OnnxSessionOptions {}
  interface RunOptions extends OnnxRunOptions {}
  type ExecutionProviderConfig = NonNullable<SessionOptions["executionProviders"]>[number];
  type OnnxValueMapType = { readonly [name: string]: OnnxTensor };
  type NullableOnnxValueMapType = { readonly [name: string]: OnnxTensor | null };
  /** onnxruntime's own tensors will do as well. */
  type FeedsType = { readonly [name: string]: Pick<OnnxTensor, "type" | "dims" | "data"> };
  /** The names of outputs; or for each, null or a tensor to write it into. */
  type FetchesType = readonly string[] | NullableOnnxValueMapType;
  type ReturnType = OnnxValueMapType;
  interface TensorValueMetadata {
    readonly name: string;
    readonly isTensor: true;
    readonly type: OnnxTensor.Type;
    /** A string is a dynamic axis. */
    readonly shape: readonly (number | string)[];
  }
  /** A value whose type the file does not give. */
  interface NonTensorValueMetadata {
    readonly name: string;
    readonly isTensor: false;
  }
  type ValueMetadata = TensorValueMetadata | NonTensorValueMetadata;
}

function metadataOf(name: string, { type, shape = [] }: ValueInfo): InferenceSession.ValueMetadata {
  return type
    ? { name, isTensor: true, type: nameOfType(type) as OnnxTensor.Type, shape: [...shape] }
    : { name, isTensor: false };
}

function pathOf(url: URL): string {
  try {
    return fileURLToPath(url);
  } catch (error) {
    return fail("INVALID_ARGUMENT", `${url} names no file: ${messageOf(error)}`);
  }
}

/** The source and the options, from any form of `create`'s arguments. */
function sourceOf([source, ...rest]: readonly unknown[]): [string | Uint8Array, unknown] {
  if (typeof source === "string") return [source, rest[0]];
  if (source instanceof URL) return [pathOf(source), rest[0]];
  if (types.isUint8Array(source)) return [bytesOf(source), rest[0]];
  if (!types.isAnyArrayBuffer(source))
    fail("INVALID_ARGUMENT", `the model must be a path, a Uint8Array or an ArrayBuffer, got ${show(source)}`);
  if (typeof rest[0] !== "number") return [new Uint8Array(source), rest[0]];
  const offset = checkInteger("byteOffset", rest[0], 0, source.byteLength);
  const left = source.byteLength - offset;
  return [new Uint8Array(source, offset, checkInteger("byteLength", rest[1] ?? left, 0, left)), rest[2]];
}

/** A loaded model. Any number of runs may be under way at once, and they share its weights. */
export class InferenceSession implements AsyncDisposable {
  readonly inputNames: readonly string[];
  readonly outputNames: readonly string[];
  readonly inputMetadata: readonly InferenceSession.ValueMetadata[];
  readonly outputMetadata: readonly InferenceSession.ValueMetadata[];
  /** Where it runs. Unless it came as an option, it is closed with the last session and output that use it. */
  readonly device: Device;
  #runner: Runner | undefined;
  readonly #running = new Set<Promise<unknown>>();
  readonly #leaveDevice: () => void;
  #released: Promise<void> | undefined;

  private constructor(runner: Runner, outputNames: readonly string[], leaveDevice: () => void) {
    const { inputs, outputs } = runner.whole;
    this.inputNames = inputs.map(({ name }) => name);
    this.outputNames = [...outputNames];
    this.inputMetadata = inputs.map((input) => metadataOf(input.name, input));
    this.outputMetadata = outputs.map((output, i) => metadataOf(outputNames[i], output));
    this.device = runner.store.device;
    this.#runner = runner;
    this.#leaveDevice = leaveDevice;
  }

  /**
   * Loads a model. One that needs what Warpsmith lacks is `UNSUPPORTED`, with all of it listed.
   *
   * @example
   * const session = await InferenceSession.create("model.onnx", { executionProviders: ["cuda", "cpu"] });
   */
  static create(
    model: string | URL | Uint8Array | ArrayBufferLike,
    options?: InferenceSession.SessionOptions,
  ): Promise<InferenceSession>;
  static create(
    buffer: ArrayBufferLike,
    byteOffset: number,
    byteLength?: number,
    options?: InferenceSession.SessionOptions,
  ): Promise<InferenceSession>;
  static create(...args: unknown[]): Promise<InferenceSession> {
    return withinAsync("InferenceSession.create", async () => {
      const [source, given] = sourceOf(args);
      const options = checkSessionOptions(given);
      const external = new ExternalData(typeof source === "string" ? source : undefined, givenDataOf(options));
      const model = await readModel(source, external);
      refuseIfAny(findUnsupported(model));
      const graph = overrideDimensions(model.graph, options);
      const resident = residentOutputs(model.outputNames, options);
      const store = new Store(deviceFor(options));
      const leaveDevice = retain(store.device);
      try {
        prepareBackground(store.device);
        await store.load(model, external);
        const runner = new Runner(graph, model.outputNames, resident, store);
        refuseIfAny(findUntranslatable(runner.whole));
        return new InferenceSession(runner, model.outputNames, leaveDevice);
      } catch (error) {
        store.dispose();
        leaveDevice();
        throw error;
      }
    });
  }

  /**
   * Runs the model. Feeds on the host may be changed as soon as this returns its promise.
   *
   * @example
   * const { logits } = await session.run({ pixels }, ["logits"], { signal: AbortSignal.timeout(1000) });
   */
  run(feeds: InferenceSession.FeedsType, options?: InferenceSession.RunOptions): Promise<InferenceSession.ReturnType>;
  run(
    feeds: InferenceSession.FeedsType,
    fetches: InferenceSession.FetchesType,
    options?: InferenceSession.RunOptions,
  ): Promise<InferenceSession.ReturnType>;
  async run(feeds: unknown, second?: unknown, third?: unknown): Promise<InferenceSession.ReturnType> {
    let signal: AbortSignal | undefined;
    try {
      const runner = this.#runner ?? fail("DISPOSED", "the session has been released");
      const fetches = this.#fetchesOf(second);
      if (!fetches && second !== undefined && third !== undefined)
        fail("INVALID_ARGUMENT", `fetches must name an output, of ${show(this.outputNames)}`);
      signal = checkRunOptions(fetches ? third : second === undefined ? third : second);
      signal?.throwIfAborted();
      // The run outlasts any `device.scope` that it is started in.
      const running = this.device.unscoped(() => runner.run(feeds, fetches, signal));
      this.#running.add(running);
      return await running.finally(() => this.#running.delete(running));
    } catch (error) {
      signal?.throwIfAborted();
      return blame("run", error);
    }
  }

  /** Refuses new runs, lets those under way finish, and then frees the weights. Doing so twice is safe. */
  release(): Promise<void> {
    const store = this.#runner?.store;
    this.#runner = undefined;
    this.#released ??= Promise.allSettled(this.#running).then(() => {
      store?.dispose();
      this.#leaveDevice();
    });
    return this.#released;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.release();
  }

  /** Does nothing, as in onnxruntime-node. `session.device.profile` times kernels. */
  startProfiling(): void {}

  /** Writes no file. */
  endProfiling(): void {}

  /** An object is taken for fetches, and not for options, if it has null or a tensor under an output's name. */
  #fetchesOf(given: unknown): Fetches | undefined {
    if (Array.isArray(given)) return new Map(Array.from(given, (name) => [name, null]));
    if (!isPlainObject(given)) return undefined;
    const entries = Object.entries(given).filter(([, value]) => value !== undefined);
    const isFetch = ([name, value]: [string, unknown]): boolean =>
      this.outputNames.includes(name) && (value === null || "dims" in Object(value));
    return entries.some(isFetch) ? (new Map(entries) as Fetches) : undefined;
  }
}
