import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { activate, add, conv, copy, mul } from "warpsmith";
import { Dense } from "../support/arrays.js";
import { onMostDevices } from "../support/devices.js";
import { ACTIVATIONS, maybe } from "../support/epilogue.js";
import {
  assertClose,
  assertThrows,
  checkProperty,
  placed,
  placement,
  REAL_DTYPES,
  realDType,
  sampler,
  seed,
  size,
} from "../support/tensors.js";

const shape = fc.oneof(fc.array(size(9), { maxLength: 4 }), fc.tuple(size(3), size(9000)));
const FLOATS = [...REAL_DTYPES, "e4m3", "e5m2"];

onMostDevices("elementwise", (device) => {
  test("add and mul of any views, with broadcasting", () => {
    const drawn = {
      seed,
      shape,
      dtype: realDType,
      other: realDType,
      a: placement,
      b: placement,
      out: maybe(placement),
      repeats: fc.nat(15),
      isAdd: fc.boolean(),
    };
    checkProperty(device, 30, drawn, (it) => {
      const sample = sampler(device, it.seed);
      const a = sample(it.shape, it.dtype, it.a);
      const b = sample(
        it.shape.map((extent, axis) => ((it.repeats >> axis) & 1 ? 1 : extent)).slice(it.repeats % 2),
        it.other,
        it.b,
      );
      const result = (it.isAdd ? add : mul)(a.tensor, b.tensor, {
        out: it.out && placed(device, it.shape, it.dtype, it.out),
      });
      // Beside a tensor that has axes, one that has none is like a number.
      const isMixed = it.dtype !== it.other && (b.tensor.shape.length > 0 || it.shape.length === 0);
      const promoted = [it.dtype, it.other].includes("f64") ? "f64" : "f32";
      assert.equal(result.dtype, isMixed && !it.out ? promoted : it.dtype);
      assertClose(
        result,
        a.dense.map((x, index) => (it.isAdd ? x + b.dense.at(index) : x * b.dense.at(index))),
      );
    });
  });

  for (const [name, reference] of Object.entries(ACTIVATIONS)) {
    test(`${name} in every dtype, far into both tails`, () => {
      for (const dtype of REAL_DTYPES) {
        for (const draw of [(u) => 8 * u, (u) => 1e-3 * u, (u) => 6e4 * u ** 5]) {
          const x = sampler(device, 5)([203], dtype, "padded", draw);
          assertClose(activate(x.tensor, name), x.dense.map(reference));
        }
      }
      assert.deepEqual([...activate(device.tensor([Number.NaN], { shape: [1] }), name).readSync()], [Number.NaN]);
    });
  }

  test("copy between any views and float dtypes rounds as making a tensor does", () => {
    const dtype = fc.constantFrom(...FLOATS);
    checkProperty(device, 30, { seed, shape, from: dtype, to: dtype, x: placement, out: placement }, (it) => {
      // Values that f32 holds, since casts from f64 go through it as PyTorch's do.
      const x = sampler(device, it.seed)(it.shape, it.from, it.x, (u) => Math.fround(600 * u ** 9));
      const want = new Dense(it.shape, device.tensor(x.dense.values, { shape: it.shape, dtype: it.to }).readSync());
      assertClose(copy(x.tensor, { out: placed(device, it.shape, it.to, it.out) }), want, 0);
    });
  });

  test("every narrow float widens exactly, and every tie between two narrows to the even one", () => {
    for (const [dtype, Codes] of [
      ["f16", Uint16Array],
      ["bf16", Uint16Array],
      ["e4m3", Uint8Array],
      ["e5m2", Uint8Array],
    ]) {
      const codes = Codes.from({ length: 256 ** Codes.BYTES_PER_ELEMENT }, (_, i) => i);
      const narrow = device.tensorFromBytes(new Uint8Array(codes.buffer), { shape: [codes.length], dtype });
      const values = narrow.readSync();
      assert.deepEqual([...copy(narrow, { dtype: "f32" }).readSync()], [...values]);
      const ties = Float32Array.from(values, (value, i) => (i > 0 ? value / 2 + values[i - 1] / 2 : 1e30));
      const spec = { shape: [ties.length] };
      assert.deepEqual(
        [...copy(device.tensor(ties, spec), { dtype }).readSync()],
        [...device.tensor(ties, { ...spec, dtype }).readSync()],
      );
    }
  });

  test("copy converts integers and truth values as PyTorch does", () => {
    const cast = (values, from, to) => [
      ...copy(device.tensor(values, { shape: [values.length], dtype: from }), { dtype: to }).readSync(),
    ];
    assert.deepEqual(cast([-1.9, 0.5, 300.7], "f32", "i32"), [-1, 0, 300]);
    assert.deepEqual(cast([-1, 300, 127], "i32", "u8"), [255, 44, 127]);
    assert.deepEqual(cast(new Array(17).fill(-128), "i8", "f16"), new Array(17).fill(-128));
    assert.deepEqual(cast([0, -0, 0.25, Number.NaN], "bf16", "bool"), [0, 0, 1, 1]);
    assert.deepEqual(cast([true, false], "bool", "f64"), [1, 0]);
    assert.deepEqual(cast([2 ** 32 - 1, 2 ** 24 + 1], "u32", "u32"), [2 ** 32 - 1, 2 ** 24 + 1]);
  });

  test("many short rows are each written once, and nothing past them", () => {
    const sample = sampler(device, 1);
    const x = sample([2, 500, 19], "f32");
    const bias = sample([2, 1, 19], "f16");
    const rows = x.tensor.slice(1, 0, 450);
    add(rows, bias.tensor, { out: rows });
    const want = x.dense.values.map((value, i) => {
      const image = Math.floor(i / (500 * 19));
      const row = Math.floor(i / 19) % 500;
      return row < 450 ? value + bias.dense.values[19 * image + (i % 19)] : value;
    });
    assertClose(x.tensor, new Dense(x.dense.shape, want));
  });

  test("results keep the layout, and copy changes it", () => {
    const x = sampler(device, 6)([2, 3, 4, 5], "f32", "channels-last");
    assert.deepEqual(add(device.zeros({ shape: [3, 1, 1] }), x.tensor).strides, x.tensor.strides);
    const plain = copy(x.tensor, { layout: "contiguous" });
    assert.deepEqual(plain.strides, [60, 20, 5, 1]);
    assertClose(plain, x.dense, 0);
    const grey = device.zeros({ shape: [2, 1, 4, 4], layout: "channels-last" });
    assert.equal(
      conv(copy(grey, { layout: "channels-last", out: grey }), device.zeros({ shape: [3, 1, 1, 1] })).strides[1],
      1,
    );
  });

  test("out may be exactly an input, or lie between its elements, but not overlap it otherwise", () => {
    const x = device.tensor([1, 2, 3, 4, 5, 6, 7, 8], { shape: [2, 4] });
    add(x, x, { out: x });
    copy(x.slice(1, 0, 2), { out: x.slice(1, 2, 4) });
    assert.deepEqual([...x.readSync()], [2, 4, 2, 4, 10, 12, 10, 12]);
    assertThrows(() => copy(x.slice(1, 0, 2), { out: x.slice(1, 1, 3) }), "INVALID_ARGUMENT", /^copy: out overlaps x/);
    assertThrows(() => add(x, x.slice(0, 0, 1), { out: x }), "INVALID_ARGUMENT", /out overlaps b/);
  });

  test("bad input is refused by name", () => {
    const t = (...sizes) => device.zeros({ shape: sizes });
    assertThrows(() => add(t(2, 3), t(4)), "INVALID_SHAPE", /^add: .*\[2, 3\] and \[4\]/);
    assertThrows(() => add(t(2), "1"), "INVALID_ARGUMENT", /b must be a tensor or a number, got "1"/);
    assertThrows(() => mul(t(2), t(2), { out: t(3) }), "INVALID_SHAPE", /out must be \[2\]/);
    assertThrows(() => activate(t(2), "elu"), "INVALID_ARGUMENT", /activation must be one of/);
    assertThrows(() => copy(t(2), { layout: "channels-last" }), "INVALID_SHAPE", /channels-last/);
    assertThrows(() => copy(t(2), { dtype: "f16", out: t(2) }), "INVALID_ARGUMENT", /out is f32/);
  });
});
