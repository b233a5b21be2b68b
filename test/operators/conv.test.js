import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { conv } from "warpsmith";
import { Dense } from "../support/arrays.js";
import { geometryOptions, referenceConv, spatialAxes, squareAxes } from "../support/convolution.js";
import { onEachDevice } from "../support/devices.js";
import { maybe, sampleStage, stage } from "../support/epilogue.js";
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

onEachDevice("conv", (device) => {
  test("any geometry, layout and fused options", () => {
    const shapes = {
      axes: spatialAxes,
      images: size(2),
      groups: fc.constantFrom(1, 1, 2, 3),
      inputs: size(16),
      outputs: size(24),
    };
    const places = { x: placement, weight: placement, residual: maybe(placement), out: maybe(placement) };
    checkProperty(
      device,
      28,
      { seed, dtype: realDType, stage, ...shapes, ...places },
      ({ dtype, axes, groups, ...it }) => {
        const sample = sampler(device, it.seed);
        const x = sample([it.images, groups * it.inputs, ...axes.map(({ input }) => input)], dtype, it.x);
        const weight = sample([groups * it.outputs, it.inputs, ...axes.map(({ taps }) => taps)], dtype, it.weight);
        const sums = referenceConv(x.dense, weight.dense, axes, groups);
        const { options, apply } = sampleStage(sample, it.stage, groups * it.outputs, dtype);
        const residual = it.residual && sample(sums.shape, dtype, it.residual);
        const out = it.out && placed(device, sums.shape, dtype, it.out);
        const y = conv(x.tensor, weight.tensor, {
          ...geometryOptions(axes, groups),
          ...options,
          residual: residual?.tensor,
          out,
        });
        assertClose(
          y,
          sums.map((sum, index) => apply(sum, index[1], residual?.dense.at(index))),
        );
      },
    );
  });

  for (const layout of ["contiguous", "channels-last"]) {
    test(`a ${layout} input gives a ${layout} result, over its residual, with the same bits each time`, () => {
      const sample = sampler(device, 3);
      const [x, weight, residual] = [
        [2, 16, 8, 8],
        [24, 16, 3, 3],
        [2, 24, 8, 8],
      ].map((shape) => sample(shape, "f16", layout));
      const y = conv(x.tensor, weight.tensor, { padding: 1, residual: residual.tensor });
      assert.deepEqual(y.strides, residual.tensor.strides);
      assertClose(
        y,
        referenceConv(x.dense, weight.dense, squareAxes(8, 3)).map((sum, index) => sum + residual.dense.at(index)),
      );
      conv(x.tensor, weight.tensor, { padding: 1, residual: residual.tensor, out: residual.tensor });
      assert.deepEqual(residual.tensor.readSync(), y.readSync());
    });
  }

  test('"same" puts the odd cell of padding after, and "valid" has none', () => {
    const x = device.tensor([1, 2, 3, 4], { shape: [1, 1, 4] });
    const weight = device.tensor([1, 10, 100], { shape: [1, 1, 3] });
    assertClose(conv(x, weight, { stride: 2, padding: "same" }), new Dense([1, 1, 2], [321, 43]));
    assertClose(conv(x, weight, { padding: "valid" }), new Dense([1, 1, 2], [321, 432]));
  });

  test("a NaN reaches only the outputs whose windows hold it", () => {
    const x = device.tensor([Number.NaN, 1, 1, 1, 1, 1], { shape: [1, 1, 6] });
    const y = conv(x, device.tensor([1, 1, 1], { shape: [1, 1, 3] }), { padding: 1, activation: "relu" });
    assertClose(y, new Dense([1, 1, 6], [Number.NaN, Number.NaN, 3, 3, 3, 2]));
  });

  test("bad input is refused by name", () => {
    const t = (...shape) => device.zeros({ shape });
    const x = t(1, 4, 5, 5);
    const weight = t(2, 4, 3, 3);
    assertThrows(() => conv(t(1, 3, 5, 5), weight), "INVALID_SHAPE", /^conv: .*needs 4 channels/);
    assertThrows(() => conv(t(4, 5), weight), "INVALID_SHAPE", /spatial/);
    assertThrows(() => conv(x, weight, { dilation: 3 }), "INVALID_SHAPE", /reaches 7/);
    assertThrows(() => conv(x, weight, { stride: 0 }), "INVALID_ARGUMENT", /stride/);
    assertThrows(() => conv(x, weight, { padding: [1, 1, 1] }), "INVALID_ARGUMENT", /padding/);
    assertThrows(
      () => conv(x, weight, { batchNorm: { mean: t(2) } }),
      "INVALID_ARGUMENT",
      /batchNorm.variance must be a tensor/,
    );
    assertThrows(
      () => conv(x, weight, { batchNorm: { scale: t(2), shift: t(2), eps: 1 } }),
      "INVALID_ARGUMENT",
      /unknown key "eps"/,
    );
    assertThrows(() => conv(x, weight, { residual: t(1, 2, 5, 5) }), "INVALID_SHAPE", /residual/);
    assertThrows(() => conv(x, weight, { activation: "swish" }), "INVALID_ARGUMENT", /activation must be one of/);
    assertThrows(
      () => conv(x, weight, { algorithm: "winograd", stride: 2, dilation: 2, padding: 2 }),
      "UNSUPPORTED",
      /"winograd" cannot/,
    );
    assertThrows(
      () => conv(x, weight, { algorithm: null }),
      "INVALID_ARGUMENT",
      /algorithm must be given a value or left out of the options, got null/,
    );
    assertThrows(() => conv(x, weight, { workspace: x }), "INVALID_ARGUMENT", /workspace must be a buffer/);
  });
});
