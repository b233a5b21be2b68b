import { createRequire } from "node:module";
import type { Shape, Tensor } from "warpsmith";
import type { Peer, Runner, Workload } from "../workload.js";
import { encodeModel } from "./onnx-model.js";

type Feeds = Record<string, unknown>;

/** The part of onnxruntime in use. It is installed apart, so its own types may be missing. */
interface Runtime {
  readonly env: { readonly versions: { readonly common: string }; readonly wasm: { numThreads?: number } };
  readonly Tensor: new (type: "float32", values: Float32Array, shape: Shape) => unknown;
  readonly InferenceSession: {
    create(
      model: Uint8Array | string,
      options: object,
    ): Promise<{ run(feeds: Feeds): Promise<Record<string, { data: Float32Array }>>; release(): Promise<void> }>;
  };
}

const requirePeer = createRequire(new URL("../../../bench/peer-packages/package.json", import.meta.url));

export function loadOnnxRuntime(name = "onnxruntime-node"): Runtime | undefined {
  try {
    return requirePeer(name);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === "MODULE_NOT_FOUND") return undefined;
    throw error;
  }
}

/** Its threads spin during a run, which is its best setting, and stop when the run ends, which spares ours. */
export function sessionOptions(threads: number): object {
  return {
    intraOpNumThreads: threads,
    graphOptimizationLevel: "all",
    logSeverityLevel: 3,
    extra: { session: { force_spinning_stop: "1" } },
  };
}

export function modelOf({ onnx = [], inputs }: Workload, tensors: Readonly<Record<string, Tensor>>): Uint8Array {
  const described = Object.entries(inputs).map(([name, { shape, isWeight }]) => ({
    name,
    shape,
    values: isWeight ? (tensors[name].readSync() as Float32Array) : undefined,
  }));
  return encodeModel(onnx, described);
}

/** A model and its inputs, as plain data that can go to another process. */
export interface Job {
  readonly model: Uint8Array;
  readonly inputs: readonly { readonly name: string; readonly shape: Shape; readonly values: Float32Array }[];
}

export interface Session extends Runner {
  result(): Promise<Float32Array>;
}

export async function openSession(runtime: Runtime, { model, inputs }: Job, options: object): Promise<Session> {
  const session = await runtime.InferenceSession.create(model, options);
  const feeds: Feeds = {};
  for (const { name, shape, values } of inputs) feeds[name] = new runtime.Tensor("float32", values, shape);
  return {
    result: async () => (await session.run(feeds)).y.data,
    async time(calls) {
      const start = performance.now();
      for (let call = 0; call < calls; call++) await session.run(feeds);
      return performance.now() - start;
    },
    close: () => session.release(),
  };
}

export function preparer(open: (job: Job) => Promise<Session>): Peer["prepare"] {
  return async (workload, tensors) => {
    const inputs = Object.entries(workload.inputs)
      .filter(([, { isWeight }]) => !isWeight)
      .map(([name, { shape }]) => ({ name, shape, values: tensors[name].readSync() as Float32Array }));
    const session = await open({ model: modelOf(workload, tensors), inputs });
    return {
      ...session,
      async errorOf(ours) {
        const got = await ours.read();
        const want = await session.result();
        const typical = Math.sqrt(want.reduce((sum, value) => sum + value * value, 0) / want.length);
        return got.length === want.length
          ? want.reduce((worst, value, i) => Math.max(worst, Math.abs(got[i] - value)), 0) / typical
          : Infinity;
      },
    };
  };
}

export function onnxRuntimePeer(threads: number): Peer | undefined {
  const runtime = loadOnnxRuntime();
  return (
    runtime && {
      name: "onnxruntime-node",
      version: runtime.env.versions.common,
      prepare: preparer((job) => openSession(runtime, job, sessionOptions(threads))),
      close() {},
    }
  );
}
