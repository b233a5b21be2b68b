// PyTorch's results, from test/fixtures/training.py.
import assert from "node:assert/strict";
import { join } from "node:path";
import { openDevice } from "warpsmith";
import { loadSafetensors } from "warpsmith/io";
import { Dense } from "./arrays.js";
import { DEVICE_NAMES } from "./devices.js";
import { ROOT } from "./tools.js";

const reader = openDevice("cpu", { threads: 1 });
const { tensors } = await loadSafetensors(reader, join(ROOT, "test/fixtures/training.safetensors"));
const saved = new Map(
  Array.from(tensors, ([name, it]) => [name, Object.assign(new Dense(it.shape, it.readSync()), { dtype: it.dtype })]),
);
reader.dispose();

export const pytorch = (name) => saved.get(name) ?? assert.fail(`the fixture has no ${name}`);

export function upload(device, name, dtype = pytorch(name).dtype) {
  return device.tensor(pytorch(name).values, { shape: pytorch(name).shape, dtype });
}

/** Each element on its own: within so much of its size, and with the very same zeros, infinities and NaNs. */
export function assertEach(tensor, want, tolerance, label = "") {
  const got = tensor.readSync();
  assert.equal(got.length, want.length);
  for (const [i, value] of want.entries()) {
    const isClose = value !== 0 && Number.isFinite(value) && Math.abs(got[i] - value) <= tolerance * Math.abs(value);
    if (!isClose && !Object.is(got[i], value))
      assert.fail(`${label}: element ${i} is ${Object.is(got[i], -0) ? "-0" : got[i]}, and should be ${value}`);
  }
}

export const list = (tensor) => [...tensor.readSync()];
/** Makes tensors from nested arrays. */
export const tensorsOn = (device) => (nested, dtype) => {
  const shape = [];
  for (let level = nested; Array.isArray(level); level = level[0]) shape.push(level.length);
  return device.tensor([nested].flat(Infinity), { shape, dtype });
};

const GPUS = DEVICE_NAMES.filter((name) => !name.startsWith("cpu")).length;
const turns = new Map();

/** The wide tests have more GPUs than this, so between them they take every item. */
const SHARES = 6;

/**
 * Each item costs a kernel, and the devices share most of the code behind it. So native code takes every item, as does a GPU
 * that is the only one, and other devices take a share each. Without host kernels the CPU only runs the GPU's again.
 * WARPSMITH_TEST_SCALE gives every device every item.
 */
export function shareOf(device, items, { hasHostKernels = true } = {}) {
  const takesAll = device.kind === "cpu" ? device.info.emitter !== "wasm" && hasHostKernels : GPUS === 1;
  if (takesAll || process.env.WARPSMITH_TEST_SCALE) return items;
  if (device.kind !== "cpu" && !turns.has(device)) turns.set(device, turns.size % SHARES);
  const turn = turns.get(device) ?? Math.min(SHARES, items.length) - 1;
  return items.filter((_, i) => i % SHARES === turn);
}
