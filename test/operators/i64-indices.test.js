// Every operator that takes i32 ids, indices or lengths takes i64 ones, and never reads just their low 32 bits.
import assert from "node:assert/strict";
import { test } from "node:test";
import * as W from "warpsmith";
import { onMostDevices } from "../support/devices.js";
import { assertThrows } from "../support/tensors.js";

/** Each has the low word of zero. */
const SHIFTS = [2n ** 32n, -(2n ** 32n), 2n ** 62n, -(2n ** 63n)];

onMostDevices("i64 indices", (device) => {
  const floats = (...shape) => {
    const values = Array.from({ length: shape.reduce((a, b) => a * b) }, (_, i) => Math.sin(i + 1));
    return device.tensor(values, { shape });
  };
  /** A view with a step, whose gaps hold a value that no range takes. */
  const ints = (values, dtype) => {
    const spaced = values.flatMap((value) => [-99, value]);
    return device.tensor(spaced, { shape: [spaced.length], dtype }).slice(0, 1, spaced.length, 2);
  };
  const contents = (result) => (result.readSync ? [...result.readSync()] : Object.values(result).map(contents));
  const table = floats(3, 2);
  const heads = (batch, length) => floats(batch, 1, length, 4);
  const lengths = ints([1, 4], "i32");
  const saved = W.attention(heads(2, 1), heads(2, 5), heads(2, 5), { kvLengths: lengths, returnLogSumExp: true });

  /** For each call: valid values, and how to make it. A value out of range is an error. */
  const REFUSING = {
    embedding: [[2, 0, 1], (ids) => W.embedding(table, ids)],
    embeddingBackward: [[1, 0, 1], (ids) => W.embeddingBackward(table, ids, { tableShape: [4, 2] })],
    gather: [[1, 0, 1], (ids) => W.gather(table, ids.reshape([3, 1]), { axis: 1 })],
    crossEntropy: [[0, -100, 1], (ids) => W.crossEntropy(table, ids)],
    "crossEntropyBackward, ignoreIndex": [[0, 1, -100], (ids) => W.crossEntropyBackward(table, ids)],
    rope: [[-5, 70000, 1], (positions) => W.rope(heads(2, 3), positions)],
    "attention, kvLengths": [[5, 1], (kvLengths) => W.attention(heads(2, 1), heads(2, 5), heads(2, 5), { kvLengths })],
    "attention, blockTable": [
      [0, -1, 2, 1],
      (pages) =>
        W.attention(heads(2, 1), heads(3, 2), heads(3, 2), {
          kvLengths: ints([1, 4], pages.dtype),
          blockTable: pages.reshape([2, 2]),
        }),
    ],
    attentionBackward: [
      [1, 4],
      (kvLengths) => W.attentionBackward(heads(2, 1), heads(2, 5), heads(2, 5), heads(2, 1), { kvLengths, ...saved }),
    ],
    lstm: [
      [2, 1],
      (steps) =>
        W.lstm(floats(2, 2, 2), { weight_ih_l0: floats(8, 2), weight_hh_l0: floats(8, 2) }, { lengths: steps }),
    ],
    groupedMatmul: [[1, 1, 3], (ends) => W.groupedMatmul(floats(4, 2), floats(3, 2, 2), ends)],
    unpermuteTokens: [[2, -1, 0, 1], (slots) => W.unpermuteTokens(table, slots.reshape([2, 2]))],
    maxPoolBackward: [
      [1, 2],
      (cells) => W.maxPoolBackward(floats(1, 1, 4), floats(1, 1, 2), { size: 2, indices: cells.reshape([1, 1, 2]) }),
    ],
    adjustCapacities: [[30, -1, 9], (counts) => W.adjustCapacities(counts, { base: 10, tokens: 39 })],
  };

  for (const [name, [values, call]] of Object.entries(REFUSING))
    test(`${name} gives what it does for i32, and names a value past 32 bits`, () => {
      assert.deepEqual(contents(call(ints(values, "i64"))), contents(call(ints(values, "i32"))));
      for (const shift of SHIFTS) {
        const stray = BigInt.asIntN(64, BigInt(values.at(-1)) + shift);
        const run = () => contents(call(ints(values.with(-1, stray), "i64")));
        assertThrows(run, "INVALID_ARGUMENT", new RegExp(`each element of \\w+ must be .*, got ${stray}$`));
      }
    });

  const zero = { outOfRange: "zero" };
  const routed = { experts: 2, capacity: 2 };
  const assignments = ints([0, 1, 1, 1], "i32");
  /** These give a meaning to every value, so one past 32 bits acts as the end of i32's range does. */
  const TOLERANT = {
    embedding: [[2, 1], (ids) => W.embedding(table, ids, zero)],
    embeddingBackward: [[1, 0, 1], (ids) => W.embeddingBackward(table, ids, { tableShape: [4, 2], ...zero })],
    gather: [[2, 1], (ids) => W.gather(table, ids, zero)],
    "attention, a page that no length reaches": [
      [2, 1],
      (pages) =>
        W.attention(heads(1, 1), heads(3, 2), heads(3, 2), {
          kvLengths: ints([2], "i64"),
          blockTable: pages.reshape([1, 2]),
        }),
    ],
    overflowMask: [[0, 1, 1], (ids) => W.overflowMask(ids, routed)],
    "overflowMask, capacity": [[1, 1], (capacity) => W.overflowMask(assignments, { experts: 2, capacity })],
    loadStatistics: [[0, 1, 1], (ids) => W.loadStatistics(ids, routed)],
    "loadStatistics, capacity": [[1, 1], (capacity) => W.loadStatistics(assignments, { experts: 2, capacity })],
    loadBalanceLoss: [[0, 1, 1], (ids) => W.loadBalanceLoss(table, ids.reshape([3, 1]))],
    permuteTokens: [[1, 0, 1], (ids) => W.permuteTokens(table, ids.reshape([3, 1]), routed)],
    "permuteTokens, capacity": [
      [1, 1],
      (capacity) => W.permuteTokens(floats(2, 2), assignments.reshape([2, 2]), { experts: 2, capacity }),
    ],
  };

  for (const [name, [values, call]] of Object.entries(TOLERANT))
    test(`${name} gives what it does for i32, and takes a value past 32 bits as far out of range`, () => {
      const resultOf = (last, dtype) => contents(call(ints(values.with(-1, last), dtype)));
      assert.deepEqual(resultOf(1, "i64"), resultOf(1, "i32"));
      for (const shift of SHIFTS)
        assert.deepEqual(resultOf(1n + shift, "i64"), resultOf(shift > 0 ? 2 ** 31 - 1 : -(2 ** 31), "i32"));
    });

  test("ignoreIndex is compared with all 64 bits", () => {
    const loss = (target, ignoreIndex) => contents(W.crossEntropy(table, ints([0, 1, target], "i64"), { ignoreIndex }));
    for (const ignored of [2 ** 32 - 1, -(2 ** 31)]) assert.deepEqual(loss(ignored, ignored), loss(-100, -100));
    assertThrows(() => loss(-1, 2 ** 32 - 1), "INVALID_ARGUMENT", /got -1$/);
    assertThrows(() => loss(2 ** 40, -(2 ** 31)), "INVALID_ARGUMENT", /got 1099511627776$/);
  });

  test("argmax and sample write i64 tokens on request", () => {
    for (const pick of [W.argmax, W.sample]) {
      const out = ints([-1, -1, -1], "i64");
      assert.deepEqual(contents(pick(table, { out })), contents(pick(table)).map(BigInt));
    }
  });
});
