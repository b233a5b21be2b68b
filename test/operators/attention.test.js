import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { attention, mergeAttention, openDevice } from "warpsmith";
import { Dense } from "../support/arrays.js";
import { assertResults, attentionCase, checkForward, makeAttention, referenceAttention } from "../support/attention.js";
import { onEachDevice } from "../support/devices.js";
import { maybe } from "../support/epilogue.js";
import { assertClose, assertThrows, checkProperty, placed, placement } from "../support/tensors.js";

onEachDevice("attention", (device) => {
  const check = (it) => checkForward(device, it);

  test("any pattern, on any view or pages", () => {
    const more = {
      out: maybe(placement),
      returnLogSumExp: fc.boolean(),
      pageSize: fc.constantFrom(undefined, undefined, 3, 16),
    };
    checkProperty(device, 6, { ...attentionCase, ...more }, check);
  });

  test("softcap comes before the mask, and takes scores that overflow", () => {
    const mask = { dtype: "f32" };
    check({ queries: 20, keys: 40, softcap: 1.5, mask });
    check({ queries: 1, keys: 70, softcap: 1.5, mask });
    const huge = (value) => value * 1e25;
    check({ queries: 20, keys: 40, softcap: 1.5, mask, edits: { q: huge, k: huge } });
    const q = device.zeros({ shape: [1, 1, 1, 4] });
    assertThrows(() => attention(q, q, q, { softcap: 0 }), "INVALID_ARGUMENT", /softcap must be positive/);
  });

  test("decoding a long paged cache splits the keys", () => {
    check({ dtype: "f16", sharers: 3, queries: 1, keys: 1100, lengths: [1030], pageSize: 16, returnLogSumExp: true });
  });

  test("blocks that are hidden, or outside the window, are not even read", () => {
    const { tensors, arrays } = makeAttention(device, { queries: 1, keys: 384 });
    tensors[2].write(arrays[2].map((value, [, , j]) => (j < 256 ? Number.NaN : value)).values);
    const want = referenceAttention(...arrays, { window: [127, 0] });
    for (const options of [
      { window: [127, 0] },
      { blockMask: device.tensor([0, 0, 1], { shape: [3], dtype: "bool" }) },
    ])
      assertResults({ output: attention(...tensors, options) }, want, "f32");
  });

  test("a row masked with the lowest float is still a softmax, and NaN spreads", () => {
    const { tensors, arrays } = makeAttention(device, { queries: 2, keys: 3 });
    const mask = device.tensor([...new Array(3).fill(-3.4028234663852886e38), 0, Number.NaN, 0], { shape: [2, 3] });
    const mean = ([, , i, d]) =>
      i === 0 ? [0, 1, 2].reduce((sum, j) => sum + arrays[2].at([0, 0, j, d]) / 3, 0) : Number.NaN;
    assertClose(attention(...tensors, { mask }), Dense.from([1, 1, 2, 16], mean));
  });

  test("split keys keep their weights where a mask dwarfs the logarithms of their sums", () => {
    const keys = 1030;
    const [q, k] = [1, keys].map((length) => device.zeros({ shape: [2, 1, length, 16] }));
    const v = Dense.from([2, 1, keys, 16], ([, , j]) => j * j);
    const mask = device.tensor([-1e9, -3.4028234663852886e38], { shape: [2, 1, 1, 1] });
    const values = device.tensor(v.values, { shape: v.shape });
    const mean = ((keys - 1) * (2 * keys - 1)) / 6;
    for (const b of [0, 1]) {
      const one = (tensor) => tensor.slice(0, b, b + 1);
      const want = Dense.from([1, 1, 1, 16], () => mean);
      assertClose(attention(one(q), one(k), one(values), { mask: one(mask) }), want);
    }
  });

  test("no keys, and no queries", () => {
    const [q, none] = [1, 0].map((length) => device.zeros({ shape: [1, 1, length, 16] }));
    const { output, logSumExp } = attention(q, none, none, { returnLogSumExp: true });
    assert.deepEqual([...output.readSync(), ...logSumExp.readSync()], [...new Array(16).fill(0), -Infinity]);
    assert.deepEqual(attention(none, q, q).shape, [1, 1, 0, 16]);
  });

  test("parts merge into the whole, even where one saw no key", () => {
    const { tensors, arrays } = makeAttention(device, { queries: 2, keys: 30, sharers: 2 });
    const [q, k, v] = tensors;
    const parts = [
      [0, 9],
      [9, 9],
      [9, 30],
    ].map((keys) => attention(q, k.slice(2, ...keys), v.slice(2, ...keys), { returnLogSumExp: true }));
    parts[1].output.write(new Array(64).fill(Number.NaN));
    const out = { output: placed(device, q.shape, "f32", "offset") };
    assertResults(mergeAttention(parts, { out }), referenceAttention(...arrays), "f32");
  });

  test("bad arguments are refused", () => {
    const zeros = (shape, dtype) => device.zeros({ shape, dtype });
    const q = zeros([2, 4, 3, 8]);
    const kv = zeros([2, 2, 5, 8]);
    const ids = zeros([2, 1], "i32");
    for (const [call, code, message] of [
      [() => attention(zeros([3, 8]), kv, kv), "INVALID_SHAPE", /^attention: q must be \[batch, heads, length, dim\]/],
      [() => attention(q, zeros([2, 2, 5, 9]), kv), "INVALID_SHAPE", /k must be \[2, heads, length, 8\]/],
      [() => attention(q, kv, zeros([2, 2, 6, 8])), "INVALID_SHAPE", /v must be \[2, 2, 5, dim\]/],
      [() => attention(kv, q, q), "INVALID_SHAPE", /2 heads, which must be a multiple of the 4/],
      [() => attention(q, zeros(kv.shape, "f64"), kv), "INVALID_ARGUMENT", /k is f64/],
      [() => attention(q, kv, kv, { causal: "yes" }), "INVALID_ARGUMENT", /causal must be one of/],
      [() => attention(q, kv, kv, { window: [-1, 0] }), "INVALID_ARGUMENT", /window\[0\] must be an integer/],
      [() => attention(q, kv, kv, { mask: zeros([3, 4]) }), "INVALID_SHAPE", /mask is \[3, 4\]/],
      [() => attention(q, kv, kv, { kvLengths: ids }), "INVALID_SHAPE", /kvLengths must be \[2\]/],
      [() => attention(q, kv, kv, { blockTable: ids }), "INVALID_ARGUMENT", /blockTable needs kvLengths/],
      [() => attention(q, kv, kv, { blockSize: 4 }), "INVALID_ARGUMENT", /blockSize needs a blockMask/],
      [() => attention(q, kv, kv, { scale: 1e39 }), "INVALID_ARGUMENT", /scale × keyScale must be finite in f32/],
      [() => attention(q, kv, kv, { valueScale: 0 }), "INVALID_ARGUMENT", /valueScale must be positive/],
      [() => attention(q, kv, kv, { out: q }), "INVALID_ARGUMENT", /out overlaps q/],
      [() => mergeAttention([]), "INVALID_ARGUMENT", /^mergeAttention: parts must be a tensor or hold one/],
      [() => mergeAttention(new Array(17).fill({ output: q, logSumExp: q })), "INVALID_ARGUMENT", /array of 1 to 16/],
      [() => mergeAttention([{ output: q, logSumExp: q }]), "INVALID_SHAPE", /logSumExp must be \[2, 4, 3\]/],
    ])
      assertThrows(call, code, message);
  });
});

test("a longer cache decodes with the same kernels", async () => {
  const device = openDevice("emulator", { execute: false });
  const kernelsFor = async (keys) => {
    const [q, kv] = [
      [1, 32, 1, 128],
      [1, 8, keys, 128],
    ].map((shape) => device.empty({ shape, dtype: "bf16" }));
    return (await device.record(() => attention(q, kv, kv))).map(({ ptx }) => ptx);
  };
  const first = await kernelsFor(3);
  for (const keys of [100, 4097, 2 ** 20]) assert.deepEqual(await kernelsFor(keys), first);
});
