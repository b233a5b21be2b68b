// A tiny model of each kind, as the exporters and quantizers write it, against onnxruntime's stored outputs.
import assert from "node:assert/strict";
import { before, test } from "node:test";
import { embedding } from "warpsmith";
import * as onnx from "warpsmith/onnx";
import { DEVICE_NAMES, onEachDevice } from "../support/devices.js";
import { assertOutputsClose, FIXTURE_NAMES, feedsFor, readFixture } from "../support/onnx-models.js";

/** Roundings in f32 add up to about 1e-6 in these. */
const F32_TOLERANCE = 2e-5;
const TOLERANCES = {
  // One rounding can move a quantized activation to the next step, which is about 2% of the activations' deviation.
  "resnet-qdq": 2e-2,
  "bert-int8": 2e-2,
  // Against quantized weights the CPU rounds the activations to 16 bits.
  "llama-nbits": 5e-4,
};

/** Compiling takes the time. So by default only native code runs them all, and of many targets only two do. */
function namesFor({ kind, info }) {
  const takesAll = process.env.WARPSMITH_TEST_DEVICES
    ? kind !== "emulator" || DEVICE_NAMES.length <= 2 || ["sm_80", "sm_90a"].includes(info.target)
    : kind === "cpu" && info.emitter !== "wasm";
  return takesAll ? FIXTURE_NAMES : ["bert-dynamo", "resnet-dynamo"];
}

onEachDevice("ONNX models", (device) => {
  // The device allocates its flag for ids out of range on first use, and keeps it.
  before(() =>
    device.scope(() => void embedding(device.zeros({ shape: [1, 1] }), device.zeros({ shape: [1], dtype: "i32" }))),
  );

  for (const name of namesFor(device)) {
    test(name, async () => {
      const { path, runs } = await readFixture(name);
      const liveBytes = device.memory().liveBytes;
      const session = await onnx.InferenceSession.create(path, { device });
      try {
        for (const { feeds, outputs } of [...runs, runs[0]])
          assertOutputsClose(await session.run(feedsFor(onnx, feeds)), outputs, TOLERANCES[name] ?? F32_TOLERANCE);
      } finally {
        await session.release();
      }
      assert.equal(device.memory().liveBytes, liveBytes);
    });
  }
});
