// `gemv`, and the products with few rows or columns that share its kernels.
import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { gemv, linear, matmul, openDevice } from "warpsmith";
import { Dense } from "../support/arrays.js";
import { onMostDevices } from "../support/devices.js";
import { activated, activation, maybe } from "../support/epilogue.js";
import { referenceProduct } from "../support/product.js";
import {
  assertClose,
  assertThrows,
  checkProperty,
  placed,
  placement,
  realDType,
  sampler,
  seed,
  size,
} from "../support/tensors.js";

function referenceGemv({ shape: [rows, columns], values }, x, transpose) {
  return Dense.from([transpose ? columns : rows], ([i]) =>
    x.values.reduce((sum, it, k) => sum + it * values[transpose ? k * columns + i : i * columns + k], 0),
  );
}

/** Mostly positive, so that a result of one or two elements is not a small difference of large sums. */
const skewed = (uniform) => uniform + 0.5;
const isSkinny = ({ algorithm }) => /gemv|skinny/.test(algorithm);

onMostDevices("gemv and skinny products", (device) => {
  test("gemv of any views, in both orientations", () => {
    const places = { a: placement, x: placement, out: maybe(placement) };
    const drawn = { seed, dtype: realDType, rows: size(150), columns: size(150), transpose: fc.boolean(), ...places };
    checkProperty(device, 16, drawn, ({ dtype, rows, columns, transpose, ...it }) => {
      const sample = sampler(device, it.seed);
      const a = sample([rows, columns], dtype, it.a, skewed);
      const x = sample([transpose ? rows : columns], dtype, it.x, skewed);
      const want = referenceGemv(a.dense, x.dense, transpose);
      const out = it.out && placed(device, want.shape, dtype, it.out);
      assertClose(gemv(a.tensor, x.tensor, { transpose, out }), want);
    });
  });

  test("matmul with up to 16 rows or columns, batches and fused options", () => {
    const drawn = {
      seed,
      dtype: realDType,
      few: size(16),
      many: size(140),
      k: size(200),
      hasFewRows: fc.boolean(),
      batches: fc.constantFrom([[], []], [[], []], [[], [2]], [[2, 1], [2]]),
      a: placement,
      b: placement,
      addend: maybe(placement),
      out: maybe(placement),
      activation,
    };
    checkProperty(device, 14, drawn, ({ dtype, few, many, k, batches: [left, right], ...it }) => {
      const sample = sampler(device, it.seed);
      const [m, n] = it.hasFewRows ? [few, many] : [many, few];
      const a = sample([...left, m, k], dtype, it.a);
      const b = sample([...right, k, n], dtype, it.b);
      const bias = sample([n], dtype);
      const addend = it.addend && sample([m, n], dtype, it.addend);
      const want = referenceProduct(a.dense, b.dense).map((sum, index) =>
        activated(it.activation, 0.25 * sum + bias.dense.at(index) - 2 * (addend?.dense.at(index) ?? 0)),
      );
      const fused = { alpha: 0.25, bias: bias.tensor, addend: addend?.tensor, beta: addend && -2 };
      const out = it.out && placed(device, want.shape, dtype, it.out);
      assertClose(matmul(a.tensor, b.tensor, { ...fused, activation: it.activation, out }), want);
    });
  });

  test("linear with few rows, taken from several axes, and narrower weights", () => {
    const dtypes = fc.constantFrom(["f32", "f16"], ["f32", "bf16"], ["f16", "e4m3"], ["bf16", "e5m2"], ["f64", "f32"]);
    const drawn = { seed, dtypes, rows: size(8), n: size(90, 17), k: size(300), x: placement, weight: placement };
    checkProperty(device, 5, drawn, ({ dtypes, rows, n, k, ...it }) => {
      const sample = sampler(device, it.seed);
      const x = sample([2, rows, k], dtypes[0], it.x);
      const weight = sample([k, n], dtypes[1], it.weight);
      assertClose(linear(x.tensor, weight.tensor.permute([1, 0])), referenceProduct(x.dense, weight.dense));
    });
  });

  for (const [dtype, batch, [m, n, k], alongDepth] of [
    ["f32", 1, [1, 3, 90001], true],
    ["f64", 1, [1, 40, 7000], false],
    ["f16", 2, [6, 32, 8200], true],
  ]) {
    test(`a split depth is finished once, with the same bits on each run: ${dtype} ${m}×${n}×${k}`, async () => {
      const sample = sampler(device, k);
      const [a, b] = [[m, k], alongDepth ? [n, k] : [k, n]].map((sides) =>
        sample([batch, ...sides], dtype, undefined, skewed),
      );
      const right = alongDepth ? b.tensor.permute([0, 2, 1]) : b.tensor;
      const bias = sample([n], "f32");
      const sum = sample([batch, m, n], dtype);
      const want = referenceProduct(a.dense, new Dense(right.shape, right.readSync())).map(
        (product, index) => (4 * product) / k + bias.dense.at(index) + sum.dense.at(index),
      );
      const fused = { alpha: 4 / k, bias: bias.tensor, addend: sum.tensor };
      const first = matmul(a.tensor, right, fused).readSync();
      const launches = await device.record(() => matmul(a.tensor, right, { ...fused, out: sum.tensor }));
      assert.deepEqual(launches.map(isSkinny), [true, true]);
      assertClose(sum.tensor, want);
      assert.deepEqual(sum.tensor.readSync(), first);
    });
  }

  test("partial sums go to the caller's workspace, if it is large enough", () => {
    const [a, x] = [[2, 2 ** 17], [2 ** 17]].map((shape) => sampler(device, 3)(shape, "f32", undefined, skewed));
    let needed;
    assert.throws(
      () => gemv(a.tensor, x.tensor, { workspace: device.alloc(4) }),
      ({ code, bytes }) => {
        needed = bytes;
        return code === "WORKSPACE_REQUIRED";
      },
    );
    assertClose(gemv(a.tensor, x.tensor, { workspace: device.alloc(needed) }), referenceGemv(a.dense, x.dense));
    const workspace = device.alloc(4);
    assertThrows(() => matmul(a.tensor, x.tensor, { workspace }), "WORKSPACE_REQUIRED", /has 4 bytes/);
    assertThrows(() => linear(x.tensor, a.tensor, { workspace }), "WORKSPACE_REQUIRED", /has 4 bytes/);
  });

  test("an infinity reaches only the sums that it belongs to", () => {
    const values = new Array(35 * 37).fill(1).with(-1, Infinity);
    const a = device.tensor(values, { shape: [35, 37] });
    for (const [transpose, n, k] of [
      [false, 35, 37],
      [true, 37, 35],
    ]) {
      const x = device.tensor(new Array(k).fill(1), { shape: [k] });
      assert.deepEqual([...gemv(a, x, { transpose }).readSync()], new Array(n).fill(k).with(-1, Infinity));
    }
  });

  test("an empty sum is zero, and an empty result launches nothing", async () => {
    const [a, none, three] = [[3, 0], [0], [3]].map((shape) => device.zeros({ shape }));
    assertClose(gemv(a, none, { out: placed(device, [3], "f32") }), new Dense([3], [0, 0, 0]));
    assert.deepEqual(await device.record(() => gemv(a, three, { transpose: true })), []);
  });

  test("bad input is refused by name", () => {
    const t = (shape, dtype) => device.zeros({ shape, dtype });
    const a = t([2, 3]);
    const x = t([3]);
    assertThrows(() => gemv(a, t([2])), "INVALID_SHAPE", /^gemv: x must be \[3\], one value per column/);
    assertThrows(() => gemv(a, x, { transpose: true }), "INVALID_SHAPE", /x must be \[2\], one value per row/);
    assertThrows(() => gemv(a, t([3, 1])), "INVALID_SHAPE", /got \[3, 1\]/);
    assertThrows(() => gemv(x, x), "INVALID_SHAPE", /a must be a matrix/);
    assertThrows(() => gemv(a, t([3], "f16")), "INVALID_ARGUMENT", /x is f16, and must be f32/);
    assertThrows(() => gemv(t([2, 3], "i32"), x), "UNSUPPORTED", /a is i32/);
    assertThrows(() => gemv(a, x, { transpose: 1 }), "INVALID_ARGUMENT", /transpose/);
    assertThrows(() => gemv(a, x, { alpha: 2 }), "INVALID_ARGUMENT", /unknown key "alpha"/);
    assertThrows(() => gemv(a, x, { workspace: x }), "INVALID_ARGUMENT", /workspace must be a buffer/);
    assertThrows(() => gemv(a, x, { out: t([3]) }), "INVALID_SHAPE", /out must be \[2\]/);
    assertThrows(() => gemv(a, x, { out: x.slice(0, 0, 2) }), "INVALID_ARGUMENT", /out overlaps x/);
  });
});

for (const [target, multiprocessors] of [
  ["sm_75", 40],
  ["sm_80", 108],
  ["sm_90a", 132],
  ["sm_120", 170],
]) {
  test(`skinny products fill ${target}, with the kernel for their orientation`, async () => {
    const device = openDevice("emulator", { target, execute: false });
    const t = (...shape) => device.empty({ shape, dtype: "f16" });
    for (const [algorithm, call] of [
      ["gemv-rows", () => gemv(t(4096, 4096), t(4096))],
      ["gemv-rows", () => gemv(t(3, 2 ** 24), t(2 ** 24))],
      ["gemv-rows", () => linear(t(2, 4096), t(14336, 4096))],
      ["gemv-columns", () => gemv(t(4096, 4096), t(4096), { transpose: true })],
      ["gemv-columns", () => gemv(t(2 ** 22, 8), t(2 ** 22), { transpose: true })],
      ["skinny-tensor-core", () => matmul(t(16, 4096), t(4096, 4096))],
      ["skinny-tensor-core", () => matmul(t(4096, 4096), t(4096, 16))],
      ["skinny-tensor-core", () => linear(t(16, 4096), t(4096, 4096))],
    ]) {
      const [launch] = await device.record(call);
      assert.equal(launch.algorithm, algorithm, String(call));
      assert.ok(launch.grid[0] >= multiprocessors, `${call} launches ${launch.grid[0]} blocks`);
    }
  });
}

for (const emitter of ["auto", "wasm"]) {
  test(`several tiles and blocks of depth, with the ${emitter} emitter`, async () => {
    const device = openDevice("cpu", { threads: 1, emitter });
    const sample = sampler(device, 5);
    for (const [m, n, k, lies] of [
      [1, 4133, 21, "contiguous"],
      [4, 1061, 531, "contiguous"],
      [1, 261, 4133, "reversed"],
      [4, 37, 2061, "reversed"],
    ]) {
      const a = sample([m, k], "f32");
      const b = sample([k, n], "f32", lies);
      const launches = await device.record(() =>
        assertClose(matmul(a.tensor, b.tensor), referenceProduct(a.dense, b.dense)),
      );
      assert.deepEqual(launches.map(isSkinny), [true]);
    }
    device.dispose();
  });
}
