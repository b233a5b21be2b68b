// The options of a session and of a run, as onnxruntime names them.
import { basename } from "node:path";
import { types } from "node:util";
import { checkBoolean, checkInteger, checkOptions, checkString } from "../core/check.js";
import { fail, isPlainObject, show } from "../core/errors.js";
import type { Device } from "../runtime/device.js";
import { bytesOf } from "./element-types.js";
import { type GivenData, normalLocation } from "./file/external.js";
import type { OnnxGraph, ValueInfo } from "./model.js";
import type { OnnxTensor } from "./tensor.js";

type Provider = string | { readonly name: string; readonly deviceId?: number; readonly [option: string]: unknown };
type ExternalFile = string | { readonly path: string; readonly data: string | Blob | Uint8Array | ArrayBufferLike };

export interface OnnxSessionOptions {
  /** An open device, which stays the caller's. It takes the place of the next two options. */
  device?: Device;
  /** The first that can be opened is used: `"cpu"` or `"cuda"`. Default: what `openDevice()` gives. */
  executionProviders?: readonly Provider[];
  /** The CPU device's threads. Default 0, for every core. */
  intraOpNumThreads?: number;
  /** Gives named axes a fixed size. */
  freeDimensionOverrides?: Readonly<Record<string, number>>;
  /** `"gpu-buffer"` leaves outputs on the device: all of them, or by name. */
  preferredOutputLocation?: OnnxTensor.DataLocation | Readonly<Record<string, OnnxTensor.DataLocation>>;
  /** The files that the model's weights are in, by the `path` that the model has for each. */
  externalData?: readonly ExternalFile[];
  /** This and the rest only tune onnxruntime, and have no effect. */
  graphOptimizationLevel?: "disabled" | "basic" | "extended" | "layout" | "all";
  interOpNumThreads?: number;
  executionMode?: "sequential" | "parallel";
  enableCpuMemArena?: boolean;
  enableMemPattern?: boolean;
  enableGraphCapture?: boolean;
  enableProfiling?: boolean;
  profileFilePrefix?: string;
  logId?: string;
  logSeverityLevel?: 0 | 1 | 2 | 3 | 4;
  logVerbosityLevel?: number;
  extra?: Record<string, unknown>;
}

export interface OnnxRunOptions {
  /** Aborts the run, which then rejects with the signal's reason. */
  signal?: AbortSignal;
  /** With `true`, the run is refused. */
  terminate?: boolean;
  /** This and the rest only tune onnxruntime, and have no effect. */
  tag?: string;
  logSeverityLevel?: 0 | 1 | 2 | 3 | 4;
  logVerbosityLevel?: number;
  extra?: Record<string, unknown>;
}

const LOGGING = ["logSeverityLevel", "logVerbosityLevel", "extra"] as const;
const RUN_OPTIONS = ["signal", "terminate", "tag", ...LOGGING] as const;
const SESSION_OPTIONS = [
  "device",
  "executionProviders",
  "intraOpNumThreads",
  "freeDimensionOverrides",
  "preferredOutputLocation",
  "externalData",
  "graphOptimizationLevel",
  "interOpNumThreads",
  "executionMode",
  "enableCpuMemArena",
  "enableMemPattern",
  "enableGraphCapture",
  "enableProfiling",
  "profileFilePrefix",
  "logId",
  ...LOGGING,
] as const;

/** The entries of `extra` that ask for other numbers or other files, unless they are off. */
const REFUSED_EXTRAS = [
  "session.set_denormal_as_zero",
  "session.model_external_initializers_file_folder_path",
  "optimization.enable_gelu_approximation",
  "mlas.enable_gemm_fastmath_arm64_bfloat16",
  "ep.context_enable",
];

function refuse(name: string, value: unknown): void {
  const isOff = !value || value === "0" || (Array.isArray(value) && value.length === 0);
  if (!isOff) fail("UNSUPPORTED", `the option ${name} is not supported`);
}

function checkObject(name: string, value: unknown): Record<string, unknown> {
  return isPlainObject(value) ? value : fail("INVALID_ARGUMENT", `${name} must be a plain object, got ${show(value)}`);
}

export function checkSessionOptions(given: unknown = {}): OnnxSessionOptions {
  const { optimizedModelFilePath, epContextDataRead, ...options } = checkObject("the options", given);
  refuse("optimizedModelFilePath", optimizedModelFilePath);
  refuse("epContextDataRead", epContextDataRead);
  const extra = checkObject("extra", checkOptions("the options", options, SESSION_OPTIONS).extra ?? {});
  for (const path of REFUSED_EXTRAS) {
    const [group, key] = path.split(".");
    refuse(`extra.${path}`, extra[path] ?? Object(extra[group])[key]);
  }
  return options;
}

/** Gives the run's signal. */
export function checkRunOptions(given: unknown): AbortSignal | undefined {
  if (given === undefined) return undefined;
  const { activeLoraAdapters, ...options } = checkObject("the options", given);
  refuse("activeLoraAdapters", activeLoraAdapters);
  const { signal, terminate = false } = checkOptions("the options", options, RUN_OPTIONS);
  if (checkBoolean("terminate", terminate)) fail("INVALID_ARGUMENT", "it was terminated, by the option terminate");
  if (signal === undefined || signal instanceof AbortSignal) return signal;
  return fail("INVALID_ARGUMENT", `signal must be an AbortSignal, got ${show(signal)}`);
}

export function givenDataOf({ externalData = [] }: OnnxSessionOptions): GivenData {
  if (!Array.isArray(externalData))
    fail("INVALID_ARGUMENT", `externalData must be an array, got ${show(externalData)}`);
  const entries = externalData.flatMap((file: unknown): [string, Uint8Array | Blob | string][] => {
    // A model mostly knows a file by its name alone.
    if (typeof file === "string") return [file, basename(file)].map((path) => [normalLocation(path), file]);
    const { path, data } = checkObject("an item of externalData", file);
    const location = normalLocation(checkString("the path in externalData", path));
    if (typeof data === "string" || data instanceof Blob) return [[location, data]];
    if (ArrayBuffer.isView(data)) return [[location, bytesOf(data)]];
    if (types.isAnyArrayBuffer(data)) return [[location, new Uint8Array(data)]];
    return fail("INVALID_ARGUMENT", `the data in externalData must be bytes, a Blob or a path, got ${show(data)}`);
  });
  return new Map(entries);
}

export function overrideDimensions(graph: OnnxGraph, { freeDimensionOverrides = {} }: OnnxSessionOptions): OnnxGraph {
  const entries = Object.entries(checkObject("freeDimensionOverrides", freeDimensionOverrides));
  const sizes = new Map<unknown, number>(
    entries.map(([name, size]) => [name, checkInteger(`freeDimensionOverrides[${show(name)}]`, size, 0)]),
  );
  const fix = (info: ValueInfo): ValueInfo => ({ ...info, shape: info.shape?.map((axis) => sizes.get(axis) ?? axis) });
  return { nodes: graph.nodes, inputs: graph.inputs.map(fix), outputs: graph.outputs.map(fix) };
}

/** The outputs that stay on the device. */
export function residentOutputs(names: readonly string[], options: OnnxSessionOptions): Set<string> {
  const { preferredOutputLocation: preferred = "cpu" } = options;
  const isResident = ([name, location]: readonly [string, unknown]): boolean => {
    if (!names.includes(name))
      fail("INVALID_ARGUMENT", `preferredOutputLocation names ${show(name)}, which is no output`);
    if (location !== "gpu-buffer" && location !== "cpu" && location !== "cpu-pinned")
      fail("UNSUPPORTED", `preferredOutputLocation takes "cpu" and "gpu-buffer", got ${show(location)}`);
    return location === "gpu-buffer";
  };
  if (!isPlainObject(preferred)) return new Set(isResident([names[0], preferred]) ? names : []);
  return new Set(Object.entries(preferred).flatMap((entry) => (isResident(entry) ? [entry[0]] : [])));
}
