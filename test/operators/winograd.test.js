import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { conv, convBackwardData, convBackwardFilter, openDevice } from "warpsmith";
import { checkStage } from "#internal/engines";
import {
  checkGeometry,
  F2,
  F4,
  filterGradient,
  forward,
  outputShapeOf,
  winograd,
  winogradFilterGradient,
} from "#internal/ops";
import { defineOperator, solve } from "#internal/runtime";
import { Dense, sumOver } from "../support/arrays.js";
import { outputSize, referenceConv, squareAxes } from "../support/convolution.js";
import { onMostDevices } from "../support/devices.js";
import { maybe, sampleStage, stage } from "../support/epilogue.js";
import {
  assertClose,
  assertThrows,
  assertValuesClose,
  checkProperty,
  placed,
  placement,
  realDType,
  sampler,
  seed,
  size,
} from "../support/tensors.js";

const SCHEMES = { 2: F2, 4: F4 };
const algorithm = "winograd";

/** Unlike `checkGeometry`, this allows negative padding, as a data gradient needs. */
function geometryOf(x, filterShape, axes, groups) {
  const padded = checkGeometry(x.shape, filterShape, { groups, padding: 2 });
  return { ...padded, axes: axes.map((axis) => ({ ...axis, output: outputSize(axis) })) };
}

const byTile = (tile, pass) => ({ id: "winograd", runsOn: "any", ...winograd(() => [SCHEMES[tile]], pass) });

/** A convolution with the tile size forced. `flip` turns the filter round by way of negative strides. */
const convByTile = defineOperator({
  name: "convByTile",
  parameters: ["x", "weight", "settings"],
  infer(results, x, stored, { tile, axes, groups, flip, ...it }) {
    const geometry = geometryOf(x, stored.shape, axes, groups);
    const [filters, channels, down, across] = stored.strides;
    const weight = flip
      ? stored.restride(stored.shape, [filters, channels, -down, -across], 2 * (down + across))
      : stored;
    const shape = outputShapeOf(geometry);
    const output = results.add({ shape, dtype: x.dtype }, it.out);
    const epilogue = { ...checkStage(it, shape[1], x.dtype), addend: it.residual };
    return { result: output, tile, geometry, x, weight, output, epilogue };
  },
  plan: (planner, problem) => solve([byTile(problem.tile, forward)], problem, planner),
});

const gradientByTile = defineOperator({
  name: "gradientByTile",
  parameters: ["x", "gradOutput", "settings"],
  infer(results, x, gradOutput, { tile, axes, groups, out }) {
    const output = results.add({ shape: out.shape }, out);
    return { result: output, tile, geometry: geometryOf(x, out.shape, axes, groups), x, gradOutput, output };
  },
  plan: (planner, problem) =>
    solve([problem.tile ? byTile(problem.tile, filterGradient) : winogradFilterGradient], problem, planner),
});

function referenceGradient(x, gradOutput, axes, groups) {
  const [images, filters, ...pixels] = gradOutput.shape;
  const channels = x.shape[1] / groups;
  return Dense.from([filters, channels, 3, 3], ([filter, channel, ...tap]) =>
    sumOver([images, ...pixels], ([image, down, across]) => {
      const row = down + tap[0] - axes[0].before;
      const column = across + tap[1] - axes[1].before;
      if (row < 0 || column < 0 || row >= axes[0].input || column >= axes[1].input) return 0;
      const source = Math.floor(filter / (filters / groups)) * channels + channel;
      return x.at([image, source, row, column]) * gradOutput.at([image, filter, down, across]);
    }),
  );
}

const padding = fc.integer({ min: -1, max: 3 });
const axis = fc
  .record({ input: size(11), before: padding, after: padding })
  .map((it) => ({ ...it, taps: 3, stride: 1, dilation: 1 }))
  // Some window must hold a pixel: a tolerance that is relative to the result leaves no room where all of it is zero.
  .filter((it) => outputSize(it) >= 1 && it.input > 2);
const problem = {
  seed,
  dtype: realDType,
  tile: fc.constantFrom(2, 4),
  axes: fc.tuple(axis, axis),
  images: size(2),
  groups: fc.constantFrom(1, 1, 2, 3),
  inputs: size(17),
  outputs: size(20),
  x: placement,
  out: placement,
};

onMostDevices("Winograd convolution", (device) => {
  const isCpu = device.kind === "cpu";
  const inputOf = (sample, { images, groups, inputs, axes, dtype, x }) =>
    sample([images, groups * inputs, ...axes.map(({ input }) => input)], dtype, x);

  test("either tile, on any padding, layout, filter direction and fused options", () => {
    const more = { stage, flip: fc.boolean(), weight: placement, residual: maybe(placement) };
    checkProperty(device, isCpu ? 24 : 7, { ...problem, ...more }, (it) => {
      const { dtype, tile, axes, groups, flip } = it;
      const sample = sampler(device, it.seed);
      const x = inputOf(sample, it);
      const weight = sample([groups * it.outputs, it.inputs, 3, 3], dtype, it.weight);
      const filters = flip
        ? weight.dense.map((_, [k, c, r, s]) => weight.dense.at([k, c, 2 - r, 2 - s]))
        : weight.dense;
      const sums = referenceConv(x.dense, filters, axes, groups);
      const { options, apply } = sampleStage(sample, it.stage, groups * it.outputs, dtype);
      const residual = it.residual && sample(sums.shape, dtype, it.residual);
      const out = placed(device, sums.shape, dtype, it.out);
      convByTile(x.tensor, weight.tensor, { tile, axes, groups, flip, ...options, residual: residual?.tensor, out });
      assertClose(
        out,
        sums.map((sum, index) => apply(sum, index[1], residual?.dense.at(index))),
      );
    });
  });

  const checkGradient = (it) => {
    const { dtype, tile, axes, groups } = it;
    const sample = sampler(device, it.seed);
    const x = inputOf(sample, it);
    const gradOutput = sample([it.images, groups * it.outputs, ...axes.map(outputSize)], dtype, it.gradOutput);
    const out = placed(device, [groups * it.outputs, it.inputs, 3, 3], dtype, it.out);
    gradientByTile(x.tensor, gradOutput.tensor, { tile, axes, groups, out });
    assertClose(out, referenceGradient(x.dense, gradOutput.dense, axes, groups));
  };

  test("the filter gradient, by either tile", () => {
    checkProperty(device, isCpu ? 10 : 4, { ...problem, inputs: size(9), gradOutput: placement }, checkGradient);
  });

  test("the filter gradient of many tiles, which are summed in runs, and of none", () => {
    for (const images of [3, 0])
      checkGradient({ seed: 1, dtype: "f32", axes: squareAxes(29, 3), images, groups: 1, inputs: 2, outputs: 3 });
  });

  test("it works in place over its residual, and sees a weight that was written since", () => {
    const sample = sampler(device, 2);
    const [x, weight, other, residual] = [
      [1, 8, 6, 6],
      [8, 8, 3, 3],
      [8, 8, 3, 3],
      [1, 8, 6, 6],
    ].map((shape) => sample(shape, "f32", "channels-last"));
    conv(x.tensor, weight.tensor, { algorithm, padding: 1, residual: residual.tensor });
    weight.tensor.write(other.dense.values);
    const apart = conv(x.tensor, weight.tensor, { algorithm, padding: 1, residual: residual.tensor });
    conv(x.tensor, weight.tensor, { algorithm, padding: 1, residual: residual.tensor, out: residual.tensor });
    assertClose(
      apart,
      referenceConv(x.dense, other.dense, squareAxes(6, 3)).map((sum, index) => sum + residual.dense.at(index)),
    );
    assert.deepEqual(residual.tensor.readSync(), apart.readSync());
  });

  test("a NaN stays in its windows with 2×2 tiles, and in the tiles of those windows with 4×4", () => {
    const axes = squareAxes(12, 3);
    const weight = device.tensor(new Array(9).fill(1), { shape: [1, 1, 3, 3] });
    const x = device.tensor(new Array(144).fill(1).with(5 * 12 + 4, Number.NaN), { shape: [1, 1, 12, 12] });
    for (const [tile, rows, columns] of [
      [2, [4, 6], [3, 5]],
      [4, [4, 7], [3, 7]],
    ]) {
      const within = (index, [first, last]) => index >= first && index <= last;
      const y = Array.from(convByTile(x, weight, { tile, axes, groups: 1 }).readSync());
      assert.deepEqual(
        y.map(Number.isNaN),
        y.map((_, i) => within(Math.floor(i / 12), rows) && within(i % 12, columns)),
      );
    }
  });

  test("both gradients are adjoint to the forward pass", () => {
    const sample = sampler(device, 4);
    const [x, weight, gradOutput] = [
      [2, 4, 7, 6],
      [6, 2, 3, 3],
      [2, 6, 8, 6],
    ].map((shape) => sample(shape, "f64", "channels-last"));
    const options = { algorithm, groups: 2, padding: [[3, 0], 1] };
    const dot = (tensor, { dense }) => tensor.readSync().reduce((sum, value, i) => sum + value * dense.values[i], 0);
    const want = dot(conv(x.tensor, weight.tensor, options), gradOutput);
    const gradInput = convBackwardData(gradOutput.tensor, weight.tensor, { ...options, inputShape: x.tensor.shape });
    const gradWeight = convBackwardFilter(x.tensor, gradOutput.tensor, {
      ...options,
      filterShape: weight.tensor.shape,
    });
    assertValuesClose([dot(gradInput, x), dot(gradWeight, weight)], [want, want], 1e-12);
  });

  test("empty tensors, and a result of another dtype", () => {
    const zeros = (...shape) => device.zeros({ shape });
    assert.deepEqual(conv(zeros(0, 2, 5, 5), zeros(3, 2, 3, 3), { algorithm }).shape, [0, 3, 3, 3]);
    const bias = device.tensor([7], { shape: [1] });
    const out = placed(device, [1, 1, 1, 2], "f64");
    conv(zeros(1, 0, 3, 4), zeros(1, 0, 3, 3), { algorithm, bias, out });
    assertClose(out, new Dense(out.shape, [7, 7]));
  });

  test("other geometries are refused with the reason", () => {
    const refused = (x, weight, options, reason) =>
      assertThrows(
        () => conv(device.zeros({ shape: x }), device.zeros({ shape: weight }), { algorithm, ...options }),
        "UNSUPPORTED",
        reason,
      );
    refused([1, 1, 9], [1, 1, 3], {}, /2 spatial axes, and there are 1/);
    refused([1, 1, 9, 9], [1, 1, 3, 5], {}, /3×3 filter, and this one is 3×5/);
    refused([1, 1, 9, 9], [1, 1, 3, 3], { stride: [1, 2] }, /stride of 1, and this one is 1×2/);
    refused([1, 1, 9, 9], [1, 1, 3, 3], { dilation: 2 }, /dilation of 1/);
  });

  if (!isCpu) return;
  test("it is chosen for a layer of ResNet, and transforms the filters only once", async () => {
    const [x, weight] = [
      [1, 64, 28, 28],
      [64, 64, 3, 3],
    ].map((shape) => device.zeros({ shape, layout: "channels-last" }));
    const launches = async () => (await device.record(() => conv(x, weight, { padding: 1 }))).map(({ name }) => name);
    const steps = ["winograd_input", "winograd_product", "winograd_output"];
    assert.deepEqual(await launches(), ["winograd_filter", ...steps]);
    assert.deepEqual(await launches(), steps);
  });

  test("f32 keeps its tolerance over several blocks and runs of channels, and batches of tiles", () => {
    for (const [inputs, outputs, side] of [
      [136, 4, 22],
      [600, 18, 5],
      [2, 140, 6],
      [1, 1, 260],
    ]) {
      const sample = sampler(device, inputs);
      const [x, weight] = [
        [1, inputs, side, side],
        [outputs, inputs, 3, 3],
      ].map((shape) => sample(shape, "f32", "channels-last"));
      const { options, apply } = sampleStage(sample, { bias: true }, outputs, "f32");
      const want = referenceConv(x.dense, weight.dense, squareAxes(side, 3)).map((sum, index) => apply(sum, index[1]));
      assertClose(conv(x.tensor, weight.tensor, { algorithm, padding: 1, ...options }), want);
    }
  });
});

test("on a GPU, Winograd is chosen over FMA units but not over tensor cores, and takes any batch", async () => {
  const device = openDevice("emulator", { execute: false });
  const launchesOf = (images, dtype, options) => {
    const [x, weight] = [
      [images, 128, 28, 28],
      [128, 128, 3, 3],
    ].map((shape) => device.empty({ shape, dtype, layout: "channels-last" }));
    return device.record(() => conv(x, weight, { padding: 1, ...options }));
  };
  const small = await launchesOf(128, "f32");
  assert.equal(small[0].algorithm, algorithm);
  assert.equal((await launchesOf(128, "f16"))[0].algorithm, "implicit-gemm");
  assert.equal((await launchesOf(128, "f32", { precision: "tf32" }))[0].algorithm, "implicit-gemm");

  // Over 2^31 elements and 65,535 images need more batches of tiles, but no other transforms.
  const transformsOf = (launches) =>
    new Set(launches.filter(({ name }) => name.startsWith("winograd")).map(({ ptx }) => ptx));
  const large = await launchesOf(70_000, "f32");
  assert.deepEqual(transformsOf(large), transformsOf(small));
  assert.ok(large.every(({ grid }) => grid[1] === 1 && grid[2] === 1));
  device.dispose();
});
