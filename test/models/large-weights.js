// More quantized weights than a Wasm memory holds, all alive at once.
import assert from "node:assert/strict";
import { freemem } from "node:os";
import { test } from "node:test";
import { dequantize, linear, openDevice } from "warpsmith";
import { assertValuesClose, randomSource } from "../support/tensors.js";

const ROWS = 14336;
const COLUMNS = 4096;
const LAYERS = 104;
const ROW_BYTES = (COLUMNS / 32) * 34;
const device = openDevice("cpu");
const skip = (device.info.emitter === "wasm" || freemem() < 8e9) && "it needs AVX2 and 8 GB of free memory";

test("linear runs over 6 GB of q8_0 weights", { skip }, () => {
  assert.ok(LAYERS * ROWS * ROW_BYTES > 6 * 2 ** 30);
  const random = randomSource(1);
  // With its upper bits clear, any pair of bytes is a small, finite scale.
  const pattern = Uint8Array.from({ length: 1_000_003 }, () => 16 + 15 * random());
  const bytes = new Uint8Array(ROWS * ROW_BYTES + LAYERS);
  for (let at = 0; at < bytes.length; at += pattern.length) bytes.set(pattern.subarray(0, bytes.length - at), at);
  const weights = Array.from({ length: LAYERS }, (_, layer) =>
    device.tensorFromBytes(bytes.subarray(layer, layer + ROWS * ROW_BYTES), { shape: [ROWS, COLUMNS], dtype: "q8_0" }),
  );
  // Rounding to 8 bits leaves ±1 as it is.
  const values = Array.from({ length: COLUMNS }, () => Math.sign(random()));
  const x = device.tensor(values, { shape: [COLUMNS] });
  for (const [layer, weight] of weights.entries()) {
    const tail = bytes.subarray(layer + (ROWS - 4) * ROW_BYTES, layer + ROWS * ROW_BYTES);
    const rows = dequantize(device.tensorFromBytes(tail, { shape: [4, COLUMNS], dtype: "q8_0" })).readSync();
    const want = [0, 1, 2, 3].map((row) => values.reduce((sum, value, i) => sum + value * rows[row * COLUMNS + i], 0));
    assertValuesClose(linear(x, weight).readSync().slice(-4), want, 1e-4);
  }
  assert.ok(process.memoryUsage().rss < 7.5e9, "the weights are held twice");
  device.dispose();
});
