import assert from "node:assert/strict";
import { test } from "node:test";
import { attention, attentionBackward } from "warpsmith";
import { attentionCase, checkGradients } from "../support/attention.js";
import { onMostDevices } from "../support/devices.js";
import { maybe } from "../support/epilogue.js";
import { assertThrows, checkProperty, placed, placement } from "../support/tensors.js";

onMostDevices("attentionBackward", (device) => {
  test("any pattern, on any view", () => {
    checkProperty(device, 3, { ...attentionCase, gradient: placement, out: maybe(placement) }, (it) =>
      checkGradients(device, it),
    );
  });

  test("through a softcap, in the tiles and past a hidden NaN", () => {
    const it = { queries: 9, keys: 20, softcap: 1.5, causal: "top-left" };
    checkGradients(device, it);
    checkGradients(device, { ...it, edits: { v: (value, [, , j]) => (j === 8 && value > 0 ? Number.NaN : value) } });
  });

  test("keys that no query sees get zeros, and so do queries without keys", () => {
    const [some, none] = [3, 0].map((length) => device.zeros({ shape: [1, 1, length, 4] }));
    for (const [q, k, name] of [
      [none, some, "gradKey"],
      [some, none, "gradQuery"],
    ]) {
      const saved = attention(q, k, k, { returnLogSumExp: true });
      const out = { [name]: placed(device, some.shape, "f32") };
      assert.deepEqual([...attentionBackward(q, k, k, q, { ...saved, out })[name].readSync()], new Array(12).fill(0));
    }
  });

  test("bad arguments are refused", () => {
    const [q, other, logSumExp] = [
      [1, 2, 3, 8],
      [1, 2, 4, 8],
      [1, 2, 3],
    ].map((shape) => device.zeros({ shape }));
    const call = (gradOutput, options) => () =>
      attentionBackward(q, other, other, gradOutput, { output: q, logSumExp, ...options });
    assertThrows(call(other), "INVALID_SHAPE", /^attentionBackward: gradOutput must be \[1, 2, 3, 8\]/);
    assertThrows(call(q, { output: undefined }), "INVALID_ARGUMENT", /output must be a tensor/);
    assertThrows(call(q, { logSumExp: q }), "INVALID_SHAPE", /logSumExp must be \[1, 2, 3\]/);
    assertThrows(call(q, { blockTable: q }), "INVALID_ARGUMENT", /unknown key "blockTable"/);
    assertThrows(call(q, { out: { gradKey: other } }), "INVALID_ARGUMENT", /out.gradKey overlaps k/);
  });
});
