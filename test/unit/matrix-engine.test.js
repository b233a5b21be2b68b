// The paths of the GEMM engine that only large problems take.
import assert from "node:assert/strict";
import { test } from "node:test";
import { conv, linear, matmul, openDevice } from "warpsmith";
import { TARGETS } from "#internal/compiler";
import { Dense } from "../support/arrays.js";
import { referenceConv, squareAxes } from "../support/convolution.js";
import { smallGpu } from "../support/devices.js";
import { referenceProduct } from "../support/product.js";
import { assertClose, REAL_DTYPES, sampler } from "../support/tensors.js";

for (const [target, dtype, [m, n, k], left, right, tile] of [
  ["sm_80", "bf16", [248, 256, 264], "contiguous", "reversed", "mma_bf16_128x256x32"],
  ["sm_80", "f16", [128, 248, 320], "reversed", "contiguous", "mma_f16_128x256x64"],
  ["sm_89", "f16", [120, 128, 168], "contiguous", "contiguous", "mma_f16_128x128x32"],
  ["sm_80", "f16", [1150, 56, 40], "contiguous", "reversed", "mma_f16_128x64x32"],
  ["sm_80", "f16", [56, 120, 40], "reversed", "reversed", "mma_f16_64x128x32"],
  ["sm_75", "f16", [128, 248, 104], "contiguous", "reversed", "mma_f16_128x256x32"],
  ["sm_75", "bf16", [120, 128, 56], "reversed", "contiguous", "fma_f32_128x128x16"],
  ["sm_86", "f32", [127, 124, 68], "contiguous", "reversed", "fma_f32_128x128x16"],
  ["sm_90a", "f32", [120, 60, 68], "reversed", "contiguous", "fma_f32_128x64x16"],
  ["sm_120", "f64", [126, 124, 36], "contiguous", "contiguous", "fma_f64_128x128x8"],
]) {
  test(`${tile} on ${target}, ${left} by ${right}`, async () => {
    const device = smallGpu(target);
    const sample = sampler(device, m);
    const a = sample([m, k], dtype, left);
    const b = sample([k, n], dtype, right);
    const [launch] = await device.record(() =>
      assertClose(matmul(a.tensor, b.tensor), referenceProduct(a.dense, b.dense)),
    );
    assert.equal(launch.name, `product_${tile}`);
  });
}

for (const [target, dtype, algorithm] of [
  ["sm_75", "f32", "fma-split"],
  ["sm_80", "bf16", "tensor-core-split"],
  ["sm_90a", "f16", "wgmma-split"],
]) {
  test(`${algorithm}: few tiles share a long depth, and the fused options apply once`, async () => {
    const device = openDevice("emulator", { target });
    const sample = sampler(device, 3);
    const k = dtype === "f32" ? 1100 : 4104;
    const [a, b, bias] = [[2, 18, k], [2, k, 24], [24]].map((shape) => sample(shape, dtype));
    const want = referenceProduct(a.dense, b.dense).map((sum, index) => Math.max(sum + bias.dense.at(index), 0));
    const launches = await device.record(() =>
      assertClose(matmul(a.tensor, b.tensor, { bias: bias.tensor, activation: "relu" }), want),
    );
    assert.deepEqual(
      launches.map((launch) => launch.algorithm),
      [algorithm, algorithm],
    );
  });
}

test("a channels-first weight is repacked once for a channels-last input", async () => {
  const device = smallGpu("sm_80");
  const sample = sampler(device, 5);
  const x = sample([1, 8, 16, 16], "f16", "channels-last");
  const weight = sample([8, 8, 3, 3], "f16");
  const want = referenceConv(x.dense, weight.dense, squareAxes(16, 3));
  const run = () => assertClose(conv(x.tensor, weight.tensor, { padding: 1, algorithm: "implicit-gemm" }), want);
  assert.deepEqual([(await device.record(run)).length, (await device.record(run)).length], [2, 1]);
});

test("a convolution on large tiles, in both layouts", async () => {
  const device = smallGpu("sm_80");
  for (const layout of ["channels-last", "contiguous"]) {
    const [x, weight] = [
      [1, 8, 11, 11],
      [120, 8, 3, 3],
    ].map((shape) => sampler(device, 7)(shape, "f16", layout));
    const want = referenceConv(x.dense, weight.dense, squareAxes(11, 3));
    const [launch] = await device.record(() =>
      assertClose(conv(x.tensor, weight.tensor, { padding: 1, algorithm: "implicit-gemm" }), want),
    );
    assert.match(launch.name, /128x128/);
  }
});

for (const emitter of ["auto", "wasm"]) {
  test(`several cache blocks in every direction, with the ${emitter} emitter`, () => {
    for (const [threads, dtype, right] of [
      [1, "f32", "contiguous"],
      [4, "bf16", "reversed"],
      [2, "f64", "offset"],
    ]) {
      const device = openDevice("cpu", { threads, emitter });
      const sample = sampler(device, threads);
      for (const [m, n, k] of [
        [530, 20, 1170],
        [23, 531, 590],
      ]) {
        const a = sample([m, k], dtype);
        const b = sample([k, n], dtype, right);
        const want = referenceProduct(a.dense, b.dense);
        assertClose(matmul(a.tensor, b.tensor), want);
        assertClose(linear(a.tensor, b.tensor.permute([1, 0])), want);
      }
      device.dispose();
    }
  });
}

test("a new batch size needs no new kernel", async () => {
  const device = openDevice("emulator", { execute: false });
  const t = (...shape) =>
    device.empty({ shape, dtype: "f16", layout: shape.length > 2 ? "channels-last" : "contiguous" });
  const calls = [
    (batch) => conv(t(batch, 64, 224, 224), t(64, 64, 3, 3), { padding: 1 }),
    (batch) => linear(t(batch * 3456, 1024), t(1024, 1024)),
  ];
  for (const call of calls) {
    const launches = await device.record(() => [1, 2, 7].map(call));
    assert.equal(new Set(launches.map(({ ptx }) => ptx)).size, launches.length / 3);
  }
});

test("every target has a tile for large products of every dtype", async () => {
  for (const target of Object.keys(TARGETS)) {
    const device = openDevice("emulator", { target, execute: false });
    for (const dtype of REAL_DTYPES) {
      const x = device.empty({ shape: [2048, 2048], dtype });
      const launches = await device.record(() => [matmul(x, x), linear(x, x, { precision: "tf32" })]);
      assert.ok(
        launches.length === 2 && launches.every(({ sharedBytes }) => sharedBytes <= TARGETS[target].sharedBytes),
      );
    }
  }
});

test("packed copies of ever new views of one tensor do not pile up", (t) => {
  const device = openDevice("cpu");
  const [x, keys] = [32, 1024].map((rows) => sampler(device, rows)([rows, 64], "f32"));
  const [allocate, free] = ["allocate", "free"].map((method) => t.mock.method(device.backend, method));
  for (let rows = 600; rows < 800; rows++) linear(x.tensor, keys.tensor.slice(0, 0, rows)).dispose();
  const total = (allocations) => allocations.reduce((sum, { bytes }) => sum + bytes, 0);
  const held =
    total(allocate.mock.calls.map(({ result }) => result)) - total(free.mock.calls.map((call) => call.arguments[0]));
  assert.ok(held < 16 * 2 ** 20, `${held} bytes are held`);
  assertClose(
    linear(x.tensor, keys.tensor),
    referenceProduct(
      x.dense,
      Dense.from([64, 1024], ([k, n]) => keys.dense.at([n, k])),
    ),
  );
});
