// Statistics of values whose sums or squares do not fit their dtype. test/models/wide-range.js draws many more.
import assert from "node:assert/strict";
import { test } from "node:test";
import {
  adam,
  batchNorm,
  batchNormBackward,
  batchNormTraining,
  clipGradNorm,
  crossEntropy,
  cumsum,
  instanceNormBackward,
  layerNorm,
  layerNormBackward,
  reduce,
  resize,
  routerZLoss,
  softmax,
  softmaxBackward,
} from "warpsmith";
import { onMostDevices } from "../support/devices.js";
import { sampler } from "../support/tensors.js";
import { assertNear, checkNorm, extremeGroups, LARGEST, normalise, REDUCTIONS } from "../support/wide-range.js";

onMostDevices("huge and tiny values", (device) => {
  const read = (tensor) => [...tensor.readSync()];
  const of = (values, dtype = "f32", shape = [values.length]) => device.tensor(values, { shape, dtype });

  test("every exponent of f32, in norms and their gradients", () => {
    const it = {
      shape: [1, 277, 12],
      exponents: Array.from({ length: 277 }, (_, i) => i - 149),
      dtype: "f32",
      seed: 36,
      eps: 0,
    };
    const x = extremeGroups(device, it, ([, row]) => row);
    const gradOutput = sampler(device, 1)(it.shape, "f32");
    for (const kind of ["layer", "rms", "batch"]) checkNorm(it, kind, x, gradOutput);
    for (const [i, got] of reduce(x.tensor, "norm", { axes: 2 }).readSync().entries())
      assertNear(got, REDUCTIONS.norm(x.groups[i].values, x.groups[i].unit)[0], "f32");
  });

  test("parts of one reduction may differ in size, and infinities and NaN pass through", () => {
    const parts = (...sizes) =>
      of(sizes.flatMap((value) => Array.from({ length: 8192 }, (_, i) => (i % 2 ? value : -value))));
    const cases = [
      [[1e30, 1, 1e-30], 1e30],
      [[0, 1e-30, 0], 1e-30],
      [[1e-30, 2, 0], 2],
    ];
    for (const [sizes, largest] of cases) {
      assertNear(read(reduce(parts(...sizes), "norm"))[0], largest * Math.sqrt(8192), "f32");
      assertNear(read(reduce(parts(...sizes), "std", { correction: 0 }))[0], largest / Math.sqrt(3), "f32");
    }
    const lowest = new Array(7).fill(-LARGEST.f32);
    const reduced = (values, reduction) => read(reduce(of(values), reduction))[0];
    assert.equal(reduced(lowest, "mean"), -LARGEST.f32);
    assert.equal(reduced(lowest, "std"), 0);
    assert.equal(reduced(lowest.with(3, Infinity), "mean"), Infinity);
    assert.equal(reduced(lowest.with(3, -Infinity), "norm"), Infinity);
    assert.equal(reduced(lowest.with(3, Infinity), "std"), Number.NaN);
    for (const reduction of ["variance", "std"]) assert.equal(reduced([1, Infinity], reduction), Number.NaN);
    assert.equal(reduced(lowest.with(3, Number.NaN), "norm"), Number.NaN);
  });

  test("a product that fits, of factors whose shares do not", () => {
    const product = (values, dtype) => read(reduce(of(values, dtype), "prod"))[0];
    const alternating = Array.from({ length: 20001 }, (_, i) => (i % 2 ? 0.5 : -2));
    for (const [dtype, least, top] of [
      ["f32", 2 ** -149, 2 ** 127],
      ["f64", 2 ** -1074, 2 ** 1023],
    ]) {
      const [tiny, huge] = [least, top].map((value) => new Array(70).fill(value));
      const rest = new Array(70).fill(1 / (least * top));
      for (const [values, want] of [
        [alternating, -2],
        [[...tiny, 3, ...huge, ...rest], 3],
        [[...huge, ...rest, ...tiny, least], least],
        [[...huge, 0], 0],
        [[...tiny, -Infinity], -Infinity],
        [[...huge, Infinity, 0], Number.NaN],
        [[...tiny, Number.NaN], Number.NaN],
        [huge, Infinity],
        [tiny, 0],
      ])
        assert.equal(product(values, dtype), want, `${dtype}: ${values.slice(-3)}`);
    }
    const columns = of(
      [2 ** -75, 1.1 * 2 ** -70, 2 ** 75, 2 ** 70].flatMap((value) => new Array(37).fill(value)),
      "f32",
      [4, 37],
    );
    assert.deepEqual(read(reduce(columns, "prod", { axes: 0 })), new Array(37).fill(Math.fround(1.1)));
  });

  test("running sums that fit, of a long row whose shares do not", () => {
    const values = Array.from({ length: 4099 }, (_, i) => (i % 2 ? -(2 ** 126) : 2 ** 126));
    assert.deepEqual(
      read(cumsum(of(values))),
      values.map((value) => Math.max(value, 0)),
    );
  });

  test("layerNorm of a large row that is constant, or nearly so", () => {
    const values = [...new Array(11).fill(1.2345678e15), ...new Array(10).fill(2 ** 40 + 2 ** 17), 2 ** 40];
    const want = [...new Array(11).fill(0), ...new Array(10).fill(1 / Math.sqrt(10)), -Math.sqrt(10)];
    for (const [i, got] of read(layerNorm(of(values, "f32", [2, 11]))).entries()) assertNear(got, want[i], "f32");
  });

  test("batch statistics that fit beside ones that do not", () => {
    const running = { runningMean: of([0]), runningVariance: of([1]) };
    const { mean, variance } = batchNormTraining(of([2e19, 6e19], "f32", [2, 1]), running);
    const want = [4e19, Infinity, 4e18, 8e37];
    for (const [i, tensor] of [mean, variance, ...Object.values(running)].entries())
      assertNear(read(tensor)[0], want[i], "f32");
    assertNear(read(batchNorm(of([3e38], "f32", [1, 1]), { mean: of([-3e38]), variance: of([1e38]) }))[0], 6e19, "f32");
  });

  test("an empty batch leaves the running statistics alone, and has gradients of zero", () => {
    const x = of([], "f32", [0, 2, 4]);
    const running = { runningMean: of([1, 2]), runningVariance: of([3, 4]) };
    const { output, mean, variance } = batchNormTraining(x, running);
    assert.deepEqual(output.shape, [0, 2, 4]);
    assert.deepEqual([mean, variance].flatMap(read), new Array(4).fill(Number.NaN));
    assert.deepEqual(Object.values(running).flatMap(read), [1, 2, 3, 4]);
    const { gradWeight, gradBias } = batchNormBackward(x, x, { mean, variance });
    assert.deepEqual([gradWeight, gradBias].flatMap(read), [0, 0, 0, 0]);
  });

  test("gradients whose sums do not fit", () => {
    const x = [1, 2, 4, 8, -3, 0, 5, 1, 9, 2];
    const gradient = [1.9, 1.8, 1.9, 1.7, -1.9, 1.9, 1.8, 1.7, 1.9, 1.6];
    const gradOutput = of(
      gradient.map((value) => value * 2 ** 127),
      "f32",
      [1, 1, 10],
    );
    const { gradInput, size } = normalise({ values: x, unit: 1 }, "layer", 1e-5, gradient);
    for (const backward of [layerNormBackward, instanceNormBackward])
      for (const [i, got] of read(backward(of(x, "f32", [1, 1, 10]), gradOutput).gradInput).entries())
        assertNear(got / 2 ** 127, gradInput[i], "f32", size);
    for (const [i, got] of read(softmaxBackward(of([0.9, 0.1]), of([3e38, -3e38]))).entries())
      assertNear(got, i ? -5.4e37 : 5.4e37, "f32");
  });

  test("resizing an image of the largest float", () => {
    const x = of(new Array(48).fill(LARGEST.f32), "f32", [1, 3, 4, 4]);
    for (const mode of ["bilinear", "bicubic"])
      for (const got of read(resize(x, { size: [7, 5], mode }))) assertNear(got / 2, LARGEST.f32 / 2, "f32");
  });

  test("clipGradNorm, even where the norm does not fit", () => {
    for (const unit of [1e-30, 1e25, 8e37]) {
      const gradients = [of([3 * unit, 0]), of([0, 4 * unit])];
      assertNear(read(clipGradNorm(gradients, { maxNorm: 1e-5 }))[0], 5 * unit, "f32");
      const want = [3, 0, 0, 4].map((value) => value * Math.min(unit, 2e-6));
      for (const [i, got] of gradients.flatMap(read).entries()) assertNear(got, want[i], "f32");
    }
  });

  test("Adam's steps do not depend on the size of the gradients", () => {
    const units = [1, 1e21, 3e38, 1e-30];
    const parameter = of([0, 0, 0, 0]);
    const optimizer = adam([parameter], { learningRate: 1, eps: 0 });
    const exact = { mean: 0, square: 0, parameter: 0 };
    for (const [i, gradient] of [1, -1, 0.01, 0.5, 0].entries()) {
      optimizer.step([of(units.map((unit) => unit * gradient))]);
      exact.mean = 0.9 * exact.mean + 0.1 * gradient;
      exact.square = 0.999 * exact.square + 0.001 * gradient ** 2;
      exact.parameter -= exact.mean / (1 - 0.9 ** (i + 1)) / Math.sqrt(exact.square / (1 - 0.999 ** (i + 1)));
      for (const got of read(parameter)) assertNear(got, exact.parameter, "f32", 1);
    }
  });

  test("Adam's first step is the learning rate, with betas at either end", () => {
    for (const betas of [
      [0, 0],
      [0.99999, 1 - 1e-9],
    ]) {
      const parameter = of([0]);
      adam([parameter], { learningRate: 1, betas }).step([of([2])]);
      assertNear(read(parameter)[0], -1, "f32");
    }
  });

  test("losses and softmax over the largest and the lowest float", () => {
    for (const type of ["f32", "f64"]) {
      const top = LARGEST[type];
      const logits = of([top, -top, 0, top, -top, 0, top, -top, 0], type, [3, 3]);
      const loss = (targets, options) => read(crossEntropy(logits, of(targets, "i32"), options))[0];
      assert.deepEqual(read(softmax(logits)), [1, 0, 0, 1, 0, 0, 1, 0, 0]);
      assert.equal(loss([2, 2, 2]), top);
      assertNear(loss([1, 0, 0]), (top / 3) * 2, type);
      assertNear(loss([0, 0, 0], { labelSmoothing: 0.1 }), top / 10, type);
      assert.equal(loss([1, 1, 1]), Infinity);
    }
    assertNear(read(routerZLoss(of([3e19, 0, 0, 0, 0, 0, 1, 1], "f32", [4, 2])))[0], 2.25e38, "f32");
  });
});
