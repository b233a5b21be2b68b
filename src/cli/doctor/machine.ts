// What this machine has, and what Warpsmith makes of it.

import { nativeTargets } from "../../backends/cpu/detect.js";
import { intFrom, loadDriver } from "../../backends/cuda/driver.js";
import { messageOf } from "../../core/errors.js";
import { formatBytes, range } from "../../core/integers.js";
import { type Device, type DeviceName, openDevice } from "../../index.js";
import { findTool } from "../../inspect/static/tools.js";
import { unknownExclusions } from "../../runtime/plan/algorithm.js";

export interface Survey {
  readonly facts: (readonly [label: string, text: string])[];
  /** The devices that can be checked. */
  readonly usable: DeviceName[];
  /** Whether something is wrong beyond the lack of a usable GPU. */
  broken: boolean;
}

/** What `use` says of a device, or else why the device does not open. */
function withDevice(name: DeviceName, use: (device: Device) => string): { text: string; opens: boolean } {
  let device: Device | undefined;
  try {
    device = openDevice(name);
    return { text: use(device), opens: true };
  } catch (error) {
    return { text: messageOf(error).replace(/^openDevice: /, ""), opens: false };
  } finally {
    device?.dispose();
  }
}

function describeGpu({ info }: Device): string {
  const { name, capability, multiprocessors, memoryBytes, target } = info;
  const size = `${multiprocessors} multiprocessors, ${formatBytes(Number(memoryBytes))}`;
  return `${name}: compute capability ${capability}, ${size}; it gets the kernels for ${target}`;
}

function describeCpu({ info: { name, threads, emitter, whyNotAvx2 } }: Device): string {
  const native = (): string => (emitter === "avx512" ? "AVX-512" : `AVX2, since ${nativeTargets().avx512}`);
  const code = emitter === "wasm" ? `Wasm SIMD, since ${whyNotAvx2}` : native();
  return `${name}, ${threads} thread${threads === 1 ? "" : "s"}; its kernels are ${code}`;
}

function describeDefault({ info: { kind, name, whyNotCuda } }: Device): string {
  return kind === "cuda" ? `GPU 0, the ${name}` : `the ${kind === "cpu" ? "CPU" : kind}, since ${whyNotCuda}`;
}

function surveyGpus({ facts, usable }: Survey): void {
  let count = 0;
  try {
    const { call } = loadDriver();
    const version = intFrom(call.cuDriverGetVersion);
    facts.push(["Driver", `for CUDA ${Math.floor(version / 1000)}.${(version % 1000) / 10}`]);
    count = intFrom(call.cuDeviceGetCount);
  } catch (error) {
    facts.push(["Driver", messageOf(error)]);
  }
  const { CUDA_VISIBLE_DEVICES: visible } = process.env;
  if (count === 0) facts.push(["GPU", "none"]);
  for (const ordinal of range(count)) {
    const { text, opens } = withDevice(`cuda:${ordinal}`, describeGpu);
    const advice = ordinal > 0 && usable.length === 0 ? `; choose it with WARPSMITH_DEVICE=cuda:${ordinal}` : "";
    facts.push([`GPU ${ordinal}`, opens ? text + advice : `passed over: ${text}`]);
    if (opens) usable.push(`cuda:${ordinal}`);
  }
  if (visible !== undefined)
    facts.push(["", `CUDA_VISIBLE_DEVICES is ${JSON.stringify(visible)}, and hides any other GPU`]);
}

export function surveyMachine(): Survey {
  const survey: Survey = { facts: [], usable: [], broken: false };
  const { facts, usable } = survey;
  facts.push(["Node", `${process.versions.node} on ${process.platform} ${process.arch}`]);
  surveyGpus(survey);
  const cpu = withDevice("cpu", describeCpu);
  const auto = withDevice("auto", describeDefault);
  if (cpu.opens) usable.push("cpu");
  facts.push(["CPU", cpu.text], ["Default", auto.opens ? auto.text : `none: ${auto.text}`]);
  for (const tool of ["ptxas", "nvdisasm"] as const)
    facts.push([tool, findTool(tool) ?? "not found; only `warpsmith inspect` would use it"]);
  const unknown = unknownExclusions().join(", ");
  if (unknown) facts.push(["Excluded", `WARPSMITH_EXCLUDE_ALGORITHMS has words that name no algorithm: ${unknown}`]);
  survey.broken = !cpu.opens || !auto.opens;
  return survey;
}
