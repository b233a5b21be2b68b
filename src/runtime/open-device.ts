import { isMainThread } from "node:worker_threads";
import type { Backend } from "../backends/backend.js";
import { CpuBackend } from "../backends/cpu/backend.js";
import { cuda, emulator } from "../backends/on-demand.js";
import { preloadNativeCode } from "../backends/preload.js";
import { usableCores } from "../backends/system.js";
import { checkTarget, type TargetName } from "../compiler/ptx/targets.js";
import { publicFunction } from "../core/arity.js";
import { checkBoolean, checkChoice, checkInteger, checkOptions } from "../core/check.js";
import { fail, messageOf, show } from "../core/errors.js";
import { Device } from "./device.js";
import { tuningFile } from "./tuning/records.js";

export type DeviceName = "auto" | "cuda" | `cuda:${number}` | "cpu" | "emulator";

export interface TuningOptions {
  /** The file of tuning records, or `false` for none. Default: `WARPSMITH_TUNING`, else one in the user's cache folder. */
  readonly tuning?: string | false;
}

export interface CpuOptions extends TuningOptions {
  /** Default: every core, or fewer under a cgroup's CPU quota. */
  readonly threads?: number;
  /** What host kernels are emitted as. Default `"auto"`: the first of the three that can run. */
  readonly emitter?: "auto" | "avx512" | "avx2" | "wasm";
}

export interface EmulatorOptions {
  /** Default `"sm_80"`. */
  readonly target?: TargetName;
  /** With `false`, launches of any size are planned and recorded, but nothing is stored or run. */
  readonly execute?: boolean;
  /** The most thread-instructions that one block may run before it counts as a deadlock. Default 2³⁰. */
  readonly stepLimit?: number;
}

export interface DeviceOptions extends CpuOptions, EmulatorOptions {}

if (!isMainThread) preloadNativeCode();

const MAX_THREADS = 1024;

/** Checks the options now, and opens the device later: `"auto"` must refuse bad ones whether or not it needs them. */
function cpuOpener(options: CpuOptions): () => Backend {
  checkOptions("the options", options, ["threads", "emitter", "tuning"]);
  const { threads = Math.min(usableCores(), MAX_THREADS), emitter = "auto" } = options;
  checkInteger("threads", threads, 1, MAX_THREADS);
  checkChoice("emitter", emitter, ["auto", "avx512", "avx2", "wasm"]);
  return () => new CpuBackend(threads, emitter);
}

function openEmulator(options: EmulatorOptions): Backend {
  const { DEFAULT_STEP_LIMIT, EmulatorBackend, PlannerBackend } = emulator();
  checkOptions("the options", options, ["target", "execute", "stepLimit"]);
  const { target = "sm_80", execute = true, stepLimit = DEFAULT_STEP_LIMIT } = options;
  checkInteger("stepLimit", stepLimit, 1, Number.MAX_SAFE_INTEGER);
  return checkBoolean("execute", execute)
    ? new EmulatorBackend(checkTarget(target), stepLimit)
    : new PlannerBackend(checkTarget(target));
}

function openNamed(label: string, name: unknown, options: DeviceOptions): Backend {
  if (name === "cpu") return cpuOpener(options)();
  if (name === "emulator") return openEmulator(options);
  const ordinal = typeof name === "string" ? /^cuda(?::(\d{1,4}))?$/.exec(name) : null;
  if (!ordinal)
    fail("INVALID_ARGUMENT", `${label} must be "auto", "cuda", "cuda:N", "cpu" or "emulator", got ${show(name)}`);
  checkOptions("the options", options, ["tuning"]);
  return new (cuda().CudaBackend)(Number(ordinal[1] ?? 0));
}

/** With the reason, if it passes over CUDA. */
function openAuto(options: CpuOptions): [Backend, string?] {
  const openCpu = cpuOpener(options);
  const chosen = process.env.WARPSMITH_DEVICE?.trim() || "auto";
  if (chosen === "cpu") return [openCpu(), 'WARPSMITH_DEVICE is "cpu"'];
  if (chosen !== "auto") {
    const [, target] = /^emulator:(.*)$/.exec(chosen) ?? [];
    const backend = target ? openEmulator({ target: target as TargetName }) : openNamed("WARPSMITH_DEVICE", chosen, {});
    return [backend, backend.kind === "cuda" ? undefined : `WARPSMITH_DEVICE is ${show(chosen)}`];
  }
  try {
    return [new (cuda().CudaBackend)(0)];
  } catch (error) {
    return [openCpu(), messageOf(error)];
  }
}

/**
 * Opens a device. `"auto"` takes the one that `WARPSMITH_DEVICE` names, else the first NVIDIA GPU, else the CPU,
 * and `device.info.whyNotCuda` then says why. The other names never fall back.
 */
export const openDevice = publicFunction(
  "openDevice",
  2,
  (name: DeviceName = "auto", options: DeviceOptions = {}): Device => {
    const file = tuningFile(options?.tuning);
    const [backend, whyNotCuda] = name === "auto" ? openAuto(options) : [openNamed("name", name, options)];
    return new Device(backend, whyNotCuda, backend.kind === "emulator" ? undefined : file);
  },
);
