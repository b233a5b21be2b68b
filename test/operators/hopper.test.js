// The Hopper GEMM engine. On a GPU with few multiprocessors a block takes several tiles, and laps its ring.
import assert from "node:assert/strict";
import { describe, test } from "node:test";
import fc from "fast-check";
import { conv, linear, matmul, openDevice, scaledMatmul } from "warpsmith";
import { prefer } from "../support/choices.js";
import { sampleLayer } from "../support/conv-gradients.js";
import { geometryOptions, referenceConv, spatialAxes, squareAxes } from "../support/convolution.js";
import { DEVICE_NAMES, smallGpu } from "../support/devices.js";
import { maybe, sampleStage, stage } from "../support/epilogue.js";
import { referenceProduct } from "../support/product.js";
import { assertClose, checkProperty, placed, sampler, seed } from "../support/tensors.js";

const real = DEVICE_NAMES.includes("cuda") ? openDevice("cuda") : undefined;

/** A real H100 where the tests run on one, passing for a smaller GPU. */
function hopper(multiprocessors) {
  if (real?.info.target !== "sm_90a") return smallGpu("sm_90a", multiprocessors);
  const device = openDevice("cuda");
  const { hardware } = device.backend;
  hardware.target = { ...hardware.target, multiprocessors };
  return device;
}

async function lastLaunch(device, run) {
  const launch = (await device.record(run)).at(-1);
  device.dispose();
  return launch;
}

describe("products", () => {
  for (const [tile, blocks, [m, n, k], left, right, out] of [
    ["bf16_128x256x64", 2, [504, 248, 328], "contiguous", "reversed", "bf16"],
    ["f16_128x256x64", 2, [232, 488, 280], "reversed", "contiguous", "f32"],
    ["f16_128x128x64", 1, [248, 120, 456], "contiguous", "contiguous", "f16"],
    ["bf16_64x256x64", 1, [40, 504, 392], "reversed", "reversed", "f64"],
    ["f16_128x64x64", 2, [1272, 40, 72], "contiguous", "reversed", "f16"],
    ["f16_64x128x64", 1, [56, 360, 584], "contiguous", "contiguous", "bf16"],
    ["bf16_64x64x64", 3, [50, 56, 8], "padded", "padded", "bf16"],
  ]) {
    test(`${tile} on ${blocks} multiprocessors, ${left} by ${right} into ${out}`, async () => {
      const device = hopper(blocks);
      const [dtype] = tile.split("_");
      const sample = sampler(device, m);
      const a = sample([m, k], dtype, left);
      const b = sample([k, n], dtype, right);
      const bias = sample([n], dtype);
      const want = referenceProduct(a.dense, b.dense).map((sum, index) => 0.5 * sum + bias.dense.at(index));
      const options = { alpha: 0.5, bias: bias.tensor, out: placed(device, [m, n], out, "padded") };
      const launch = await lastLaunch(device, () =>
        assertClose(matmul(a.tensor, b.tensor, options), want, out === "f64" ? 1e-5 : undefined),
      );
      assert.equal(launch.name, `product_wgmma_${tile}`);
      assert.ok(launch.grid[0] <= blocks);
      assert.equal(launch.ptx.includes("multicast"), blocks === 2);
    });
  }

  test("batches, a shared operand, an addend, and results that TMA cannot store", async () => {
    for (const [left, right, where] of [
      [[2, 3], [3], "contiguous"],
      [[3], [], "offset"],
      [[], [2], "reversed"],
    ]) {
      for (const hasAddend of [false, true]) {
        const device = hopper(2);
        const sample = sampler(device, 9);
        const [a, b, addend] = [
          [...left, 40, 72],
          [...right, 72, 24],
          [40, 24],
        ].map((shape) => sample(shape, "f16"));
        const want = referenceProduct(a.dense, b.dense).map(
          (sum, index) => sum + (hasAddend ? addend.dense.at(index) : 0),
        );
        const options = { out: placed(device, want.shape, "f16", where), ...(hasAddend && { addend: addend.tensor }) };
        const launch = await lastLaunch(device, () => assertClose(matmul(a.tensor, b.tensor, options), want));
        assert.equal(launch.algorithm, "wgmma");
      }
    }
  });

  test("tf32 keeps 11 significant bits", async () => {
    const device = hopper(1);
    const sample = sampler(device, 4);
    const x = sample([130, 300], "f32");
    const weight = sample([300, 72], "f32", "reversed");
    const launch = await lastLaunch(device, () =>
      assertClose(
        linear(x.tensor, weight.tensor.permute([1, 0]), { precision: "tf32" }),
        referenceProduct(x.dense, weight.dense),
        2 ** -9,
      ),
    );
    assert.equal(launch.algorithm, "wgmma");
  });

  for (const [dtype, tile] of [
    ["i8", "128x256x128"],
    ["e4m3", "128x128x128"],
  ]) {
    test(`${dtype} with a scale for each row and column`, async () => {
      const device = hopper(2);
      const m = 250;
      const n = 248;
      const k = 912;
      // Small integers, whose sums are exact on any tensor core.
      const values = (count, period) => Array.from({ length: count }, (_, i) => (((i * i) % period) % 5) - 2);
      const a = device.tensor(values(m * k, 1009), { shape: [m, k], dtype });
      const b = device.tensor(values(n * k, 997), { shape: [n, k], dtype }).permute([1, 0]);
      const [scaleA, scaleB] = [
        [m, 1],
        [1, n],
      ].map((shape) => sampler(device, shape[0])(shape, "f32"));
      const dense = (tensor) => ({ shape: tensor.shape, values: tensor.readSync() });
      const want = referenceProduct(dense(a), dense(b)).map(
        (sum, index) => sum * scaleA.dense.at(index) * scaleB.dense.at(index),
      );
      const launch = await lastLaunch(device, () =>
        assertClose(scaledMatmul(a, b, { scaleA: scaleA.tensor, scaleB: scaleB.tensor }), want),
      );
      assert.equal(launch.name, `product_wgmma_${dtype}_${tile}`);
    });
  }

  test("the first tokens of each sequence, against one weight", async () => {
    const device = hopper(2);
    const x = sampler(device, 1)([2, 260, 16], "f16");
    const weight = sampler(device, 2)([16, 24], "f16");
    const longer = device.zeros({ shape: [2, 300, 16], dtype: "f16" }).slice(1, 0, 260);
    longer.write(x.dense.values);
    const launch = await lastLaunch(device, () =>
      assertClose(linear(longer, weight.tensor.permute([1, 0])), referenceProduct(x.dense, weight.dense)),
    );
    assert.equal(launch.algorithm, "wgmma");
  });

  test("what TMA cannot address takes mma.sync", async () => {
    const device = hopper(1);
    const a = sampler(device, 1)([24, 40], "f16", "offset");
    const b = sampler(device, 2)([40, 24], "f16");
    const launch = await lastLaunch(device, () =>
      assertClose(matmul(a.tensor, b.tensor), referenceProduct(a.dense, b.dense)),
    );
    assert.equal(launch.algorithm, "tensor-core");
  });
});

describe("convolutions", () => {
  test("any geometry of a channels-last input, with the fused options", async () => {
    const device = hopper(2);
    // For a handful of pixels the cost model would rather not pad each tap to a whole stage.
    prefer(device, { "algorithm within implicit-gemm": "gemm/wgmma" });
    const drawn = {
      seed,
      axes: spatialAxes,
      dtype: fc.constantFrom("f16", "bf16"),
      images: fc.integer({ min: 1, max: 3 }),
      channels: fc.constantFrom([1, 8], [1, 24], [1, 72], [2, 16], [3, 48]),
      filters: fc.constantFrom(8, 24),
      where: fc.constantFrom("channels-last", "padded-channels-last"),
      residual: maybe(fc.constant("channels-last")),
      stage,
    };
    const launches = await device.record(() =>
      checkProperty(device, 16, drawn, ({ axes, dtype, channels: [groups, channels], filters, ...it }) => {
        const sample = sampler(device, it.seed);
        const x = sample([it.images, groups * channels, ...axes.map(({ input }) => input)], dtype, it.where);
        const weight = sample([groups * filters, channels, ...axes.map(({ taps }) => taps)], dtype, "channels-last");
        const sums = referenceConv(x.dense, weight.dense, axes, groups);
        const residual = it.residual && sample(sums.shape, dtype, it.residual);
        const { options, apply } = sampleStage(sample, it.stage, groups * filters, dtype);
        const all = {
          ...geometryOptions(axes, groups),
          ...options,
          residual: residual?.tensor,
          algorithm: "implicit-gemm",
        };
        assertClose(
          conv(x.tensor, weight.tensor, all),
          sums.map((sum, index) => apply(sum, index[1], residual?.dense.at(index))),
        );
      }),
    );
    assert.deepEqual(
      launches.filter(({ name }) => !name.startsWith("product_wgmma")).map(({ name }) => name),
      [],
    );
    device.dispose();
  });

  test("both gradients of any geometry", async () => {
    const device = hopper(4);
    const drawn = {
      seed,
      axes: spatialAxes,
      dtype: fc.constantFrom("f16", "bf16"),
      images: fc.integer({ min: 1, max: 3 }),
      groups: fc.constantFrom(1, 1, 2),
      inputs: fc.constantFrom(64, 128),
      outputs: fc.constant(16),
      filters: fc.constantFrom("channels-last", "contiguous"),
    };
    const launches = await device.record(() =>
      checkProperty(device, 6, drawn, ({ filters, ...layer }) => {
        const sampled = sampleLayer(device, layer);
        const out = placed(device, sampled.gradWeight.shape, layer.dtype, filters);
        assertClose(sampled.filter({ algorithm: "implicit-gemm", out }), sampled.gradWeight);
        assertClose(sampled.data({ algorithm: "implicit-gemm" }), sampled.gradX);
      }),
    );
    const products = launches.filter(({ name }) => name.startsWith("product"));
    assert.ok(
      products.length >= 6 && products.every(({ name }) => name.includes("wgmma")),
      products.map(({ name }) => name).join(),
    );
    device.dispose();
  });

  for (const [channels, groups, kernel] of [
    [128, 1, "product_wgmma"],
    [144, 2, "product_wgmma"],
    [136, 1, "product_mma"],
  ]) {
    test(`few tiles split a depth of 9 × ${channels}, unless there is no workspace`, async () => {
      const device = hopper(16);
      // With stages of only 32 bytes, the cost model ranks mma.sync first.
      if (channels === 144) prefer(device, { "algorithm within implicit-gemm": "gemm/wgmma-split" });
      const sample = sampler(device, channels);
      const x = sample([1, groups * channels, 5, 5], "f16", "channels-last");
      const weight = sample([groups * 24, channels, 3, 3], "f16", "channels-last");
      const want = referenceConv(x.dense, weight.dense, squareAxes(5, 3, 1), groups).map((sum) => Math.max(sum, 0));
      const options = { padding: 1, groups, activation: "relu", algorithm: "implicit-gemm" };
      const run = (more) =>
        device.record(() => assertClose(conv(x.tensor, weight.tensor, { ...options, ...more }), want));
      const [split, total] = await run();
      const whole = await run({ maxWorkspaceBytes: 0 });
      assert.ok(split.name.startsWith(kernel) && total.name.startsWith("split_k_reduce"));
      assert.equal(whole.length, 1);
      assert.ok(split.grid[0] > whole[0].grid[0]);
      device.dispose();
    });
  }

  test("pairs of blocks share the filters, over several tiles each", async () => {
    const device = hopper(2);
    const [x, weight] = [
      [5, 64, 19, 19],
      [16, 64, 3, 3],
    ].map((shape) => sampler(device, 7)(shape, "bf16", "channels-last"));
    const want = referenceConv(x.dense, weight.dense, squareAxes(19, 3, 2));
    const launch = await lastLaunch(device, () =>
      assertClose(conv(x.tensor, weight.tensor, { padding: 1, stride: 2 }), want),
    );
    assert.match(launch.ptx, /im2col.*multicast/s);
  });
});
