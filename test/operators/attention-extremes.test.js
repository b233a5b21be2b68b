import assert from "node:assert/strict";
import { test } from "node:test";
import { attention, attentionBackward, mergeAttention } from "warpsmith";
import { Dense } from "../support/arrays.js";
import { checkForward, checkGradients, makeAttention } from "../support/attention.js";
import { hiddenKeys, largeScores, largeValues } from "../support/attention-extremes.js";
import { onMostDevices } from "../support/devices.js";
import { assertClose, assertThrows } from "../support/tensors.js";

onMostDevices("attention on extreme data", (device) => {
  const size = { dtype: "bf16", queries: 6, keys: 7 };
  const cases = { ...largeScores("bf16"), ...hiddenKeys(size.keys) };

  // The other cases, dtypes and kernels are in test/models.
  for (const name of [
    "large scores",
    "scores near the lowest number",
    "scores beyond f32",
    "rows of a large finite mask",
    "a NaN in the future",
    "a NaN beside queries that see no key",
  ]) {
    test(name, () => {
      checkForward(device, { ...size, ...cases[name], returnLogSumExp: true });
      checkGradients(device, { ...size, ...cases[name] });
    });
  }

  if (device.kind === "cpu")
    test("the slow paths leave room for very large heads", () => {
      const it = {
        dtype: "f16",
        queries: 9,
        keys: 3,
        dim: 1027,
        valueDim: 1027,
        ...hiddenKeys(3)["a NaN in the future"],
      };
      checkForward(device, it);
      checkGradients(device, it);
    });

  test("a mean of the largest values is finite", () => {
    checkForward(device, { ...size, ...largeValues("bf16"), returnLogSumExp: true });
    const part = {
      output: device.tensor([3e38], { shape: [1, 1, 1, 1] }),
      logSumExp: device.zeros({ shape: [1, 1, 1] }),
    };
    assertClose(
      mergeAttention([part, part]).output,
      Dense.from([1, 1, 1, 1], () => 3e38),
    );
  });

  test("a large log-sum-exp over more keys than are given is kept", () => {
    const edits = { q: () => 32, k: () => 32 };
    const { tensors, sample } = makeAttention(device, { ...size, edits });
    const [q, k, v] = tensors;
    const gradOutput = sample(q.shape, q.dtype).tensor;
    const saved = attention(q, k, v, { returnLogSumExp: true });
    const whole = attentionBackward(q, k, v, gradOutput, saved).gradValue.slice(2, 0, 3);
    const part = attentionBackward(q, k.slice(2, 0, 3), v.slice(2, 0, 3), gradOutput, saved).gradValue;
    assertClose(part, new Dense(whole.shape, whole.readSync()));
  });

  test("lengths and pages that are out of range are refused", () => {
    const { tensors, options } = makeAttention(device, { batch: 2, queries: 1, keys: 8, lengths: [8, 4], pageSize: 4 });
    const out = device.zeros({ shape: [2, 1, 1, 16] });
    const refused = (call, message) => {
      if (device.kind !== "cpu") call();
      assertThrows(device.kind === "cpu" ? call : () => out.readSync(), "INVALID_ARGUMENT", message);
    };
    for (const [lengths, table, message] of [
      [[9, 4], [0, 1, 2, 3], /attention: each element of kvLengths must be a number of keys, from 0 to 8, got 9/],
      [[8, -(2 ** 31)], [0, 1, 2, 3], /kvLengths .* got -2147483648/],
      [[8, 5], [0, 1, 2, 5], /each element of blockTable must be a page of the pool, from 0 to 4, got 5/],
      [[8, 4], [-7, 1, 2, 3], /blockTable .* got -7/],
    ]) {
      options.kvLengths.write(lengths);
      options.blockTable.write(table);
      refused(() => attention(...tensors, { ...options, window: [0, 0], out }), message);
    }
    if (device.kind === "cpu") assert.ok(out.readSync().every((value) => value === 0));

    const kvLengths = device.tensor([1, 2], { shape: [2], dtype: "i32" });
    const saved = { output: out, logSumExp: device.zeros({ shape: [2, 1, 1] }), kvLengths };
    refused(
      () => attentionBackward(out, out, out, out, saved),
      /attentionBackward: each element of kvLengths .* got 2/,
    );
    refused(() => attention(out.slice(2, 0, 0), out, out, { kvLengths }), /kvLengths .* got 2/);
  });
});
