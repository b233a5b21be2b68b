// Which of Warpsmith's devices transformers.js's `device` stands for.
import type { OnnxSessionOptions } from "../onnx/options.js";

/** transformers.js asks for "cpu" whether or not the program did. This key in the session options says that it did not. */
const IS_DEFAULT = Symbol.for("warpsmith.transformers.isDefaultDevice");

export type SessionOptions = OnnxSessionOptions & { readonly [IS_DEFAULT]?: boolean };

interface LoadOptions {
  readonly device?: unknown;
  readonly session_options?: SessionOptions;
}

interface ModelClass {
  from_pretrained(name: string, options?: LoadOptions): unknown;
}

const marked = new WeakSet<ModelClass>();

/** Every model and pipeline loads through `PreTrainedModel.from_pretrained`, the last place that sees `device`. */
export function markDefaultDevice(transformers: unknown): void {
  const Model = (transformers as { PreTrainedModel?: ModelClass } | undefined)?.PreTrainedModel;
  if (!Model || marked.has(Model)) return;
  marked.add(Model);
  const load = Model.from_pretrained;
  Model.from_pretrained = function (name, options): unknown {
    if (options?.device || options?.session_options?.executionProviders) return load.call(this, name, options);
    return load.call(this, name, { ...options, session_options: { ...options?.session_options, [IS_DEFAULT]: true } });
  };
}

/** The options for `warpsmith/onnx`, in which an empty list of providers means the best device. */
export function translateOptions(given: SessionOptions = {}): OnnxSessionOptions {
  const { [IS_DEFAULT]: isDefault, ...options } = given;
  const providers = options.executionProviders;
  // Only the helper graphs name no provider. Each is one small node between arrays on the host.
  if (providers === undefined) return { executionProviders: ["cpu"], intraOpNumThreads: 1, ...options };
  if (!Array.isArray(providers) || providers.some((it) => typeof it !== "string")) return options;
  // "auto" and "gpu" become lists of what onnxruntime-node has on the platform, which lack "cuda" on Windows and Arm.
  if (providers.indexOf("cpu") > 0 || (isDefault && providers[0] === "cpu"))
    return { ...options, executionProviders: [] };
  return providers.length > 1 && providers[0] !== "cpu" ? { ...options, executionProviders: ["cuda"] } : options;
}
