import { forDriver, isaOfCuda, type Target, targetForArch } from "../../compiler/ptx/targets.js";
import { fail } from "../../core/errors.js";
import type { Backend } from "../backend.js";
import { type Driver, handleFrom, intFrom, loadDriver, textOf } from "./driver.js";

const ATTRIBUTES = { multiprocessors: 16, cacheBytes: 38, major: 75, minor: 76, sharedBytes: 97 } as const;

/** One GPU and its primary context, which other CUDA libraries in the process share. */
export class Context {
  readonly name: string;
  readonly target: Target;
  /** Facts for `device.info`. */
  readonly details: Backend["details"] & { readonly memoryBytes: number };
  /** As `cuDriverGetVersion` gives it: 12040 for 12.4. */
  readonly driverVersion: number;
  readonly driver: Driver = loadDriver();
  private readonly device: number;
  readonly handle: number;

  constructor(ordinal: number) {
    const { call } = this.driver;
    const count = intFrom(call.cuDeviceGetCount);
    if (ordinal >= count) fail("NO_DEVICE", `there is no GPU ${ordinal}: the driver sees ${count}`);
    const device = intFrom((out) => call.cuDeviceGet(out, ordinal));
    const attribute = (name: keyof typeof ATTRIBUTES): number =>
      intFrom((out) => call.cuDeviceGetAttribute(out, ATTRIBUTES[name], device));
    const name = new Uint8Array(256);
    call.cuDeviceGetName(name, name.length, device);
    this.name = textOf(name);

    const major = attribute("major");
    const minor = attribute("minor");
    const multiprocessors = attribute("multiprocessors");
    const version = intFrom(call.cuDriverGetVersion);
    const newestIsa = isaOfCuda(version);
    const target = targetForArch(10 * major + minor, newestIsa);
    if (!target) fail("NO_DEVICE", `the ${this.name} has compute capability ${major}.${minor}; 7.5 or later is needed`);
    this.target = { ...forDriver(target, newestIsa), multiprocessors, sharedBytes: attribute("sharedBytes") };
    this.driverVersion = version;
    this.details = {
      capability: `${major}.${minor}`,
      memoryBytes: handleFrom((out) => call.cuDeviceTotalMem_v2(out, device)),
      cacheBytes: attribute("cacheBytes"),
      multiprocessors,
      cudaVersion: `${Math.floor(version / 1000)}.${(version % 1000) / 10}`,
    };
    this.device = device;
    this.handle = handleFrom((out) => call.cuDevicePrimaryCtxRetain(out, device));
  }

  /** The driver, with this context current. Another device or library may have changed that since the last call. */
  enter(): Driver {
    this.driver.check("cuCtxSetCurrent", this.driver.raw.cuCtxSetCurrent(this.handle));
    return this.driver;
  }

  dispose(): void {
    this.driver.raw.cuDevicePrimaryCtxRelease_v2(this.device);
  }
}
