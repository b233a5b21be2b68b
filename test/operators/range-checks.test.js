// An id, length or other integer out of range is an error: at the call on the CPU, and at the next read elsewhere.
import assert from "node:assert/strict";
import { test } from "node:test";
import { inspect } from "node:util";
import fc from "fast-check";
import * as W from "warpsmith";
import { onEachDevice } from "../support/devices.js";
import { assertRejects, assertThrows, checkProperty, seed, size } from "../support/tensors.js";

const LOWEST = -(2 ** 31);
const HIGHEST = 2 ** 31 - 1;

onEachDevice("values out of range", (device) => {
  const ints = (values, dtype = "i32", shape = [values.length]) => device.tensor(values, { shape, dtype });
  const ones = (...shape) => device.tensor(new Array(shape.reduce((a, b) => a * b)).fill(1), { shape });
  const firstOf = (result) => (result.readSync ? result : Object.values(result)[0]);
  const table = device.tensor([1, 2, 3, 4, 5, 6], { shape: [3, 2] });

  function assertRefused(call, pattern) {
    if (device.kind === "cpu") assertThrows(call, "INVALID_ARGUMENT", pattern);
    else {
      const result = firstOf(call());
      assertThrows(() => result.readSync(), "INVALID_ARGUMENT", pattern);
    }
    // The error is reported once, and the device goes on.
    assert.equal(table.readSync()[0], 1);
  }

  const recurrent = (gates) => ({ weight_ih_l0: ones(gates * 2, 2), weight_hh_l0: ones(gates * 2, 2) });
  const quantized = () => W.quantize(ones(2, 32), { format: "int8", block: 32 });
  const order = (last) => ints([...new Array(31).keys(), last]);
  /** For each operator: a call with one value in it, the values at the ends of its range, and some past them. */
  const CALLS = {
    embedding: [(id) => W.embedding(table, ints([1, id])), [0, 2], [-1, 3]],
    gather: [(id) => W.gather(table, ints([0, 1, id], "i32", [3, 1]), { axis: 1 }), [0, 1], [-1, 2]],
    embeddingBackward: [
      (id) => W.embeddingBackward(ones(2, 2), ints([id, 1]), { tableShape: [3, 2] }),
      [0, 2],
      [-1, 3],
    ],
    lstm: [(length) => W.lstm(ones(2, 2, 2), recurrent(4), { lengths: ints([1, length]) }), [0, 2], [-1, 3]],
    groupedMatmul: [(end) => W.groupedMatmul(ones(4, 2), ones(3, 2, 2), ints([0, 2, end])), [2, 4], [1, 5]],
    unpermuteTokens: [(slot) => W.unpermuteTokens(table, ints([0, slot], "i32", [1, 2])), [-1, 2], [-2, 3]],
    crossEntropy: [(target) => W.crossEntropy(table, ints([1, target, 0])), [0, 1, -100], [-1, 2]],
    // The second window of the second row holds cells 10, 11, 14 and 15.
    maxPoolBackward: [
      (index) =>
        W.maxPoolBackward(ones(1, 1, 4, 4), ones(1, 1, 2, 2), {
          size: 2,
          indices: ints([0, 7, 12, index], "i32", [1, 1, 2, 2]),
        }),
      [10, 11, 14, 15],
      [-1, 7, 9, 12, 13, 16],
    ],
    dequantize: [(column) => W.dequantize({ ...quantized(), order: order(column) }), [31], [-1, 32]],
  };

  for (const [name, [call, valid, invalid]] of Object.entries(CALLS))
    test(`${name} takes the ends of its range, and names a value past them`, () => {
      for (const value of valid) firstOf(call(value)).readSync();
      for (const value of [...invalid, LOWEST, HIGHEST])
        assertRefused(() => call(value), new RegExp(`${name}: each element of \\w+ must be .*, got ${value}$`));
    });

  test("one stray index is found anywhere in any view, and none between its elements", () => {
    checkProperty(device, 3, { rows: size(5), columns: size(4200), turned: fc.boolean(), seed }, (it) => {
      const parent = ints(new Int32Array(it.rows * it.columns * 2).fill(-7), "i32", [it.rows, it.columns, 2]);
      const view = parent.slice(2, 1).reshape([it.rows, it.columns]);
      const ids = it.turned ? view.permute([1, 0]) : view;
      const values = Int32Array.from({ length: it.rows * it.columns }, (_, i) => i % 3);
      ids.write(values);
      W.embedding(table, ids).readSync();
      ids.write(values.with((it.seed >>> 0) % values.length, 9));
      assertRefused(() => W.embedding(table, ids), /from 0 to 2, got 9$/);
    });
  });

  test("a value out of range is refused even where the result is empty", () => {
    const bare = table.slice(1, 0, 0);
    const empty = (...shape) => device.zeros({ shape });
    for (const call of [
      () => W.embedding(bare, ints([7])),
      () => W.gather(bare, ints([7])),
      () => W.unpermuteTokens(bare, ints([7], "i32", [1, 1])),
      () => W.groupedMatmul(ones(4, 2), empty(1, 2, 0), ints([7])),
      () => W.attention(empty(1, 1, 0, 4), ones(1, 1, 2, 4), ones(1, 1, 2, 4), { kvLengths: ints([7]) }),
    ])
      assertRefused(call, /got 7$/);
  });

  test("unsigned ids, and a table without rows", () => {
    assertRefused(() => W.embedding(table, ints([2 ** 32 - 1], "u32")), /got 4294967295$/);
    assertThrows(() => W.embedding(table.slice(0, 0, 0), ints([0])), "INVALID_ARGUMENT", /but there is none/);
    assert.deepEqual(W.embedding(table.slice(0, 0, 0), ints([])).shape, [0, 2]);
  });

  test('outOfRange: "zero" gives zeros, and no gradient', () => {
    const ids = ints([3, 1, -1]);
    const options = { outOfRange: "zero" };
    for (const pick of [W.embedding, W.gather])
      assert.deepEqual([...pick(table, ids, options).readSync()], [0, 0, 3, 4, 0, 0]);
    const gradient = W.embeddingBackward(table, ids, { tableShape: [2, 2], ...options });
    assert.deepEqual([...gradient.readSync()], [0, 0, 3, 4]);
    assertThrows(() => W.gather(table, ids, { outOfRange: "clamp" }), "INVALID_ARGUMENT", /outOfRange must be one of/);
  });

  test("integers are not divided by zero", () => {
    for (const [dtype, operation, extreme] of [
      ["i32", "floorDiv", LOWEST],
      ["u32", "remainder", 2 ** 32 - 1],
      ["i8", "remainder", -128],
    ]) {
      const a = ints([7, 7], dtype);
      assert.equal(W.binary(a, ints([4, extreme], dtype), operation).readSync()[0], operation === "floorDiv" ? 1 : 3);
      assertRefused(() => W.binary(a, ints([1, 0], dtype), operation), /binary: .* other than zero, got 0$/);
      assertThrows(() => W.binary(a, 0, operation), "INVALID_ARGUMENT", /cannot be divided by zero/);
    }
  });

  test("ignoreIndex counts only where the targets' dtype can hold it", () => {
    const loss = (target, dtype, ignoreIndex) => W.crossEntropy(ones(2, 2), ints([1, target], dtype), { ignoreIndex });
    for (const [target, dtype] of [
      [255, "u8"],
      [2 ** 32 - 1, "u32"],
    ]) {
      assert.ok(Math.abs(loss(target, dtype, target).readSync()[0] - Math.LN2) < 1e-6);
      assertRefused(
        () => loss(target, dtype, -1),
        new RegExp(`targets must be ignoreIndex or a class.*got ${target}$`),
      );
    }
  });

  test("an integer sum or product that does not fit is refused, and one that does is exact", () => {
    const extremes = ints([HIGHEST, 1, -2]);
    assert.equal(W.reduce(extremes, "sum").readSync()[0], HIGHEST - 1);
    assert.equal(W.reduce(ints([...new Array(40).fill(HIGHEST), 0]), "prod").readSync()[0], 0);
    assert.deepEqual([...W.cumsum(ints([HIGHEST, HIGHEST, 1], "u32")).readSync()], [HIGHEST, 2 ** 32 - 2, 2 ** 32 - 1]);
    for (const call of [
      () => W.reduce(extremes.slice(0, 0, 2), "sum"),
      () => W.reduce(ints([255, 255, 255, 255], "u8"), "prod"),
      () => W.cumsum(extremes),
    ])
      assertRefused(call, /a result does not fit i32; pass an f64 tensor as out/);
  });

  test("sample refuses a row with nothing to draw", () => {
    for (const dtype of ["f32", "f64"])
      for (const row of [
        [NaN, NaN],
        [-Infinity, -Infinity],
        [NaN, -Infinity],
      ])
        assertRefused(
          () => W.sample(device.tensor([1, 2, ...row], { shape: [2, 2], dtype })),
          /sample: row 1 of logits/,
        );
  });

  test("a replay checks what its tensors hold then", async () => {
    const ids = ints([0]);
    const graph = device.capture(() => W.embedding(table, ids));
    for (const id of [LOWEST, HIGHEST]) {
      ids.write([id]);
      await assertRejects(async () => graph.replay().read(), "INVALID_ARGUMENT", new RegExp(`embedding: .*got ${id}$`));
    }
    ids.write([2]);
    assert.deepEqual([...(await graph.replay().read())], [5, 6]);
    graph.dispose();
  });

  if (device.kind === "cpu")
    test("nothing is written", () => {
      const out = ones(2, 2);
      assertRefused(() => W.embedding(table, ints([2, 3]), { out }), /^embedding: each element of ids/);
      assert.deepEqual([...out.readSync()], [1, 1, 1, 1]);
    });
  else {
    test("every way to wait reports the first error, and logging leaves it", async () => {
      const buffer = device.alloc(4);
      for (const wait of [
        () => table.read(),
        () => buffer.read(),
        () => device.synchronize(),
        () => device.time(() => {}),
      ]) {
        const rows = W.embedding(table, ints([7]));
        W.gather(table, ints([8]));
        assert.match(inspect(rows), /\[0, 0\]/);
        await assertRejects(wait, "INVALID_ARGUMENT", /an earlier call failed: embedding: .*got 7$/);
        await wait();
      }
    });

    test("a read answers for the calls before it, and not for those after", async () => {
      const good = W.embedding(table, ints([1])).read();
      const bad = W.embedding(table, ints([5]));
      assert.deepEqual([...(await good)], [3, 4]);
      await assertRejects(() => bad.read(), "INVALID_ARGUMENT", /got 5$/);
    });

    test("the kernel that uses the ids checks them too", async () => {
      for (const name of ["embedding", "gather", "unpermuteTokens"])
        assert.equal((await device.record(() => CALLS[name][0](0))).length, 1, name);
    });
  }
});
