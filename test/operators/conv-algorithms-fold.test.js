import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { foldBatchNorm, foldBatchNormIntoWeight } from "warpsmith";
import { Dense } from "../support/arrays.js";
import { onEachDevice } from "../support/devices.js";
import { sampleStage } from "../support/epilogue.js";
import {
  assertClose,
  assertThrows,
  checkProperty,
  placement,
  realDType,
  sampler,
  seed,
  size,
} from "../support/tensors.js";

onEachDevice("folding a batch norm", (device) => {
  const stage = (...norms) => fc.record({ bias: fc.boolean(), norm: fc.constantFrom(...norms), wide: fc.boolean() });
  const perChannel = (count, value) => Dense.from([count], ([channel]) => value(channel));

  test("into a scale and a shift", () => {
    checkProperty(
      device,
      4,
      { seed, dtype: realDType, count: size(40), stage: stage("statistics", "affine") },
      (it) => {
        const { options, apply } = sampleStage(
          sampler(device, it.seed),
          { ...it.stage, bias: false },
          it.count,
          it.dtype,
        );
        const { scale, shift } = foldBatchNorm(options.batchNorm);
        assert.equal(scale.dtype, options.batchNorm.mean.dtype === "f64" ? "f64" : "f32");
        assertClose(
          scale,
          perChannel(it.count, (channel) => apply(1, channel) - apply(0, channel)),
        );
        assertClose(
          shift,
          perChannel(it.count, (channel) => apply(0, channel)),
        );
      },
    );
  });

  test("into the weight and a bias", () => {
    const shape = fc.array(size(8), { minLength: 2, maxLength: 5 });
    checkProperty(
      device,
      5,
      { seed, dtype: realDType, shape, placement, stage: stage("folded", "statistics", "affine") },
      (it) => {
        const sample = sampler(device, it.seed);
        const weight = sample(it.shape, it.dtype, it.placement);
        const { options, apply } = sampleStage(sample, it.stage, it.shape[0], it.dtype);
        const folded = foldBatchNormIntoWeight(weight.tensor, options.batchNorm, { bias: options.bias });
        assert.equal(folded.weight.dtype, it.dtype);
        assertClose(
          folded.weight,
          weight.dense.map((value, [filter]) => apply(value, filter) - apply(0, filter)),
        );
        assertClose(
          folded.bias,
          perChannel(it.shape[0], (channel) => apply(0, channel)),
        );
      },
    );
  });

  test("each eps gives its own result", () => {
    const [mean, variance] = [0, 1].map((value) => device.tensor([value], { shape: [1] }));
    const scales = [3, 15].map((eps) => foldBatchNorm({ mean, variance, eps }).scale.readSync()[0]);
    assert.deepEqual(scales, [0.5, 0.25]);
  });

  test("bad input is refused by name", () => {
    const t = (...shape) => device.zeros({ shape });
    const batchNorm = { mean: t(2), variance: t(2) };
    assertThrows(() => foldBatchNorm(), "INVALID_ARGUMENT", /^foldBatchNorm: batchNorm must be a tensor/);
    assertThrows(() => foldBatchNorm({ ...batchNorm, variance: t(3) }), "INVALID_SHAPE", /batchNorm.variance/);
    assertThrows(() => foldBatchNorm({ ...batchNorm, epsilon: 1 }), "INVALID_ARGUMENT", /"epsilon"/);
    assertThrows(() => foldBatchNormIntoWeight(t(2, 3)), "INVALID_ARGUMENT", /batchNorm must be/);
    assertThrows(() => foldBatchNormIntoWeight(t(3, 3), batchNorm), "INVALID_SHAPE", /batchNorm.mean must be \[3\]/);
    assertThrows(() => foldBatchNormIntoWeight(t(2, 3), batchNorm, { bias: t(1) }), "INVALID_SHAPE", /bias/);
  });
});
