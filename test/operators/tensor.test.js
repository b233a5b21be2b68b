import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { add, openDevice } from "warpsmith";
import { countOf, Dense, forEachIndex } from "../support/arrays.js";
import { onEachDevice } from "../support/devices.js";
import { assertRejects, assertThrows, checkProperty, size } from "../support/tensors.js";

onEachDevice("tensors", (device) => {
  test("values are rounded to the dtype, ties to even", async () => {
    const through = async (values, dtype) => [
      ...(await device.tensor(values, { shape: [values.length], dtype }).read()),
    ];
    assert.deepEqual(await through([2049, 2051, 2049 + 2 ** -30, 65519, 65520, 2 ** -25, 1.5 * 2 ** -24, -0], "f16"), [
      2048,
      2052,
      2050,
      65504,
      Infinity,
      0,
      2 ** -23,
      -0,
    ]);
    assert.deepEqual(await through([257, 259, 3.4e38, Number.NaN], "bf16"), [256, 260, Infinity, Number.NaN]);
    assert.deepEqual(await through([17, 464, 465, 2 ** -9], "e4m3"), [16, 448, Number.NaN, 2 ** -9]);
    assert.deepEqual(await through([9, 1e9], "e5m2"), [8, Infinity]);
    assert.deepEqual(await through([0, 2, true], "bool"), [0, 1, 1]);
    assert.deepEqual(await through(Float64Array.of(-128, 127), "i8"), [-128, 127]);
  });

  test("a chain of views reads and writes the elements that it names", () => {
    const step = fc.record({ rotate: fc.nat(3), axis: fc.nat(3), cut: fc.nat(2) });
    const drawn = {
      shape: fc.array(size(6), { minLength: 3, maxLength: 4 }),
      dtype: fc.constantFrom("f64", "f16", "i32"),
      last: fc.boolean(),
      steps: fc.array(step, { maxLength: 3 }),
    };
    checkProperty(device, 20, drawn, ({ shape, dtype, last, steps }) => {
      let model = Dense.from(shape, (_, flat) => flat);
      const all = [...model.values];
      const base = device.tensor(all, { shape, dtype, layout: last ? "channels-last" : "contiguous" });
      let view = base;
      for (const { rotate, axis: drawnAxis, cut } of steps) {
        const before = model;
        const order = shape.map((_, i) => (i + rotate) % shape.length);
        const axis = drawnAxis % shape.length;
        const start = Math.min(cut, view.shape[order[axis]]);
        view = view.permute(order).slice(axis, start);
        model = Dense.from(view.shape, (index) =>
          before.at(order.map((_, i) => index[order.indexOf(i)] + (order.indexOf(i) === axis ? start : 0))),
        );
      }
      assert.deepEqual([...view.readSync()], [...model.values]);
      view.write(model.values.map((value) => -1 - value));
      forEachIndex([countOf(model.shape)], ([i]) => {
        all[model.values[i]] = -1 - model.values[i];
      });
      assert.deepEqual([...base.readSync()], all);
    });
  });

  test("reshape gives a view where one exists", () => {
    const x = device.tensor([...Array(24).keys()], { shape: [2, 3, 4] });
    assert.deepEqual([...x.slice(2, 1, 3).reshape([-1, 2]).slice(0, -1).readSync()], [21, 22]);
    assert.deepEqual(x.permute([2, 0, 1]).reshape([2, 2, 6]).strides, [2, 1, 4]);
    assertThrows(() => x.permute([2, 0, 1]).reshape([24]), "INVALID_SHAPE", /^reshape: .*copy/);
    assertThrows(() => x.reshape([5, -1]), "INVALID_SHAPE", /24 elements/);
  });

  test("reads and writes keep their order among launches", async () => {
    const x = device.tensor([1], { shape: [1] });
    const reads = [x.read()];
    add(x, x, { out: x });
    reads.push(x.read());
    const values = Float32Array.of(10);
    x.write(values);
    values[0] = 0;
    reads.push(add(x, x).read(), x.read());
    x.dispose();
    device.tensor([99], { shape: [1] });
    assert.deepEqual(
      (await Promise.all(reads)).map(([value]) => value),
      [1, 2, 20, 10],
    );
  });

  test("a view keeps its storage alive, and a disposed tensor is refused", async () => {
    const x = device.tensor([1, 2], { shape: [2] });
    const view = x.slice(0, 1, 2);
    add(x, x);
    x.dispose();
    x[Symbol.dispose]();
    device.tensor([7, 7], { shape: [2] });
    assert.deepEqual([...view.readSync()], [2]);
    assertThrows(() => add(x, x), "DISPOSED", /^add: a \(tensor f32\[2\]\) has been disposed/);
    assertThrows(() => x.reshape([2]), "DISPOSED", /^reshape/);
    await assertRejects(x.read(), "DISPOSED", /^read/);
  });

  test("a scope frees what it does not return, also when it throws", () => {
    const made = [];
    const make = () => made[made.push(device.zeros({ shape: [1] })) - 1];
    const kept = device.scope(() => ({
      list: [device.scope(() => [make(), make()][0]), device.scope(make) && 0],
      view: make().reshape([]),
    }));
    assert.throws(() => device.scope(() => assert.fail(make().dtype)), /f32/);
    assert.deepEqual([kept.list[0].readSync()[0], kept.view.readSync()[0]], [0, 0]);
    for (const tensor of made.slice(1)) assertThrows(() => tensor.readSync(), "DISPOSED", /disposed/);
    for (const fn of [async () => {}, () => Promise.resolve()])
      assertThrows(() => device.scope(fn), "INVALID_ARGUMENT", /async/);
  });

  test("bad input is refused, and the device stays usable", () => {
    const x = device.tensor([1, 2], { shape: [2] });
    assertThrows(() => device.tensor([1], { shape: [2] }), "INVALID_SHAPE", /^tensor: .*holds 2 values, got 1/);
    assertThrows(() => device.tensor([[1]], { shape: [1] }), "INVALID_ARGUMENT", /flat/);
    assertThrows(() => device.tensor([256], { shape: [1], dtype: "u8" }), "INVALID_ARGUMENT", /u8 cannot hold/);
    assertThrows(() => device.tensorFromBytes(new Uint8Array(3), { shape: [1] }), "INVALID_SHAPE", /takes 4 bytes/);
    assertThrows(() => device.empty({ shape: [-1] }), "INVALID_SHAPE", /non-negative/);
    assertThrows(() => device.empty({ shape: [1], dtype: "float" }), "INVALID_ARGUMENT", /dtype must be one of/);
    assertThrows(() => device.zeros({ shape: [1], type: "f16" }), "INVALID_ARGUMENT", /unknown key "type"/);
    assertThrows(() => device.empty({ shape: [2 ** 20, 2 ** 20] }), "OUT_OF_MEMORY", /4 TiB/);
    assertThrows(() => x.permute([0, 0]), "INVALID_ARGUMENT", /each of the 1 axes/);
    assertThrows(() => x.slice(0, 0, 3), "INVALID_ARGUMENT", /end/);
    assertThrows(
      () => add(x, openDevice("emulator").zeros({ shape: [2] })),
      "INVALID_ARGUMENT",
      /^add: b is on .* device/,
    );
    assert.deepEqual([...add(x, x).readSync()], [2, 4]);
  });
});
