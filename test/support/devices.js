// One suite runs on every device. WARPSMITH_TEST_DEVICES lists which, with commas between.
import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, describe } from "node:test";
import { openDevice } from "warpsmith";
import { EmulatorBackend } from "#internal/backends";
import { Kernel, TARGETS } from "#internal/compiler";
import { Device } from "#internal/runtime";
import { installTestDriver } from "../driver/index.js";
import { whyNotEmitter } from "./emitters.js";
import { guardedDevice, whyNotGuarded } from "./guarded.js";
import { halvedDevice } from "./halved.js";
import "./no-tuning.js";

const DEFAULT = "cpu:auto,cpu:wasm,emulator:sm_80,test-driver";
export const DEVICE_NAMES = (process.env.WARPSMITH_TEST_DEVICES || DEFAULT).split(",");

// CI assembles every kernel that the tests trace.
const ptxFolder = process.env.WARPSMITH_TEST_PTX;
if (ptxFolder) {
  mkdirSync(ptxFolder, { recursive: true });
  const { trace } = Kernel.prototype;
  Kernel.prototype.trace = function (...args) {
    const traced = trace.apply(this, args);
    writeFileSync(
      join(ptxFolder, `${this.name}-${createHash("sha1").update(traced.ptx).digest("hex").slice(0, 12)}.ptx`),
      traced.ptx,
    );
    return traced;
  };
}

/** An emulated GPU with few multiprocessors, on which even small problems get the largest tiles. */
export function smallGpu(target, multiprocessors = 1) {
  return new Device(new EmulatorBackend({ ...TARGETS[target], multiprocessors }));
}

function open(name) {
  const [kind, variant] = name.split(":");
  if (kind === "emulator") return { device: openDevice(kind, { target: variant }) };
  if (kind === "cuda") return { device: openDevice(name) };
  if (kind === "test-driver") {
    const driver = installTestDriver();
    return driver.skip ? driver : { device: openDevice("cuda"), driver };
  }
  if (kind === "halved")
    return whyNotEmitter("avx2") ? { skip: whyNotEmitter("avx2") } : { device: halvedDevice({ threads: 3 }) };
  if (whyNotEmitter(variant)) return { skip: whyNotEmitter(variant) };
  // Three threads, so that chunks never divide evenly.
  const options = { emitter: variant, threads: 3 };
  if (kind === "guarded") return whyNotGuarded ? { skip: whyNotGuarded } : { device: guardedDevice(options) };
  return { device: openDevice("cpu", options) };
}

/** Defines the tests of `suite` once for each device. */
export function onEachDevice(title, suite, names = DEVICE_NAMES) {
  for (const name of names) {
    const { device, driver, skip } = open(name);
    describe(`${title} on ${name}`, { skip }, () => {
      after(() => {
        device.dispose();
        if (driver) assert.equal(driver.misuse(), "");
      });
      suite(device);
    });
  }
}

/**
 * As `onEachDevice`, but the default list has sm_80 as its only GPU. It is for files of test/operators, which the wide
 * suite runs on sm_90a, and the rehearsal of the GPU pack on the test driver.
 */
export function onMostDevices(title, suite) {
  const isWanted = (name) => name !== "test-driver" || process.env.WARPSMITH_TEST_DEVICES;
  onEachDevice(title, suite, DEVICE_NAMES.filter(isWanted));
}
