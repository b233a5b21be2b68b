// The devices that sessions open. Those with the same settings share one, and so its threads, kernels and memory pool.
import { checkInteger } from "../core/check.js";
import { fail, isPlainObject, messageOf, show } from "../core/errors.js";
import { checkDevice, type Device } from "../runtime/device.js";
import { type DeviceName, openDevice } from "../runtime/open-device.js";
import type { OnnxSessionOptions } from "./options.js";

interface Shared {
  readonly device: Device;
  users: number;
}

const opened = new Map<string, Shared>();

/** Keeps a device open, and gives the function that lets go of it. A device that the caller opened is left alone. */
export function retain(device: Device): () => void {
  const [key, shared] = [...opened].find(([, it]) => it.device === device) ?? [];
  if (!key || !shared) return () => {};
  shared.users++;
  return () => {
    if (--shared.users > 0) return;
    if (opened.get(key) === shared) opened.delete(key);
    device.dispose();
  };
}

function open(name: DeviceName, threads?: number): Device {
  const key = `${name} ${threads} ${name === "auto" ? process.env.WARPSMITH_DEVICE : ""}`;
  const shared = opened.get(key)?.device;
  if (shared?.isOpen) return shared;
  const device = openDevice(name, threads ? { threads } : {});
  opened.set(key, { device, users: 0 });
  return device;
}

function providerOf(given: unknown): { name: string; deviceId: number } {
  const { name, deviceId = 0 } = isPlainObject(given) ? given : { name: given, deviceId: 0 };
  if (typeof name !== "string")
    fail("INVALID_ARGUMENT", `an execution provider must be a name, or an object with one, got ${show(given)}`);
  return { name, deviceId: checkInteger("deviceId", deviceId, 0, 9999) };
}

/** The caller must `retain` it at once. */
export function deviceFor({ device, executionProviders = [], intraOpNumThreads = 0 }: OnnxSessionOptions): Device {
  const threads = checkInteger("intraOpNumThreads", intraOpNumThreads, 0, 1024) || undefined;
  if (!Array.isArray(executionProviders))
    fail("INVALID_ARGUMENT", `executionProviders must be an array, got ${show(executionProviders)}`);
  const providers = executionProviders.map(providerOf);
  if (device !== undefined) return checkDevice(device);
  if (providers.length === 0) return open("auto", threads);
  const reasons: string[] = [];
  for (const { name, deviceId } of providers) {
    if (name === "cpu") return open("cpu", threads);
    try {
      if (name === "cuda") return open(`cuda:${deviceId}`);
      reasons.push(`${show(name)} is not supported, only "cpu" and "cuda"`);
    } catch (error) {
      reasons.push(`"cuda": ${messageOf(error)}`);
    }
  }
  const code = providers.some(({ name }) => name === "cuda") ? "NO_DEVICE" : "UNSUPPORTED";
  return fail(code, `none of executionProviders can run: ${reasons.join("; ")}`);
}

/** The execution providers that there are. `"cuda"` also needs a GPU and its driver. */
export function listSupportedBackends(): { name: string; bundled: boolean }[] {
  return ["cpu", "cuda"].map((name) => ({ name, bundled: true }));
}
