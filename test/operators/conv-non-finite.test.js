// Under "auto" an output depends on its own window alone, and is NaN or infinite just where the plain sum is.
import assert from "node:assert/strict";
import fc from "fast-check";
import {
  conv,
  convBackwardData,
  convBackwardFilter,
  convTranspose,
  deformConv,
  deformConvBackward,
  separableConv,
} from "warpsmith";
import { prefer } from "../support/choices.js";
import { geometryOptions, outputSize, spatialAxes, squareAxes } from "../support/convolution.js";
import { onEachDevice } from "../support/devices.js";
import { layerShapes, plainSums, plantedTensors, plants } from "../support/plain-sums.js";
import { eights, launchesWith, skipOn, axis as stripAxis } from "../support/strips.js";
import { assertClose, checkProperty, placement, realDType, sampler, seed, size, upTo } from "../support/tensors.js";
import { takingTurns } from "../support/turns.js";

const LAST = "channels-last";
const one = fc.constant(1);
const threeOf = (arbitrary) => fc.tuple(arbitrary, arbitrary, arbitrary);
const common = { seed, dtype: realDType, images: size(2), places: threeOf(placement), planted: plants(3) };
const axis3 = fc
  .record({
    input: upTo(1, 9),
    taps: fc.constant(3),
    stride: one,
    dilation: one,
    before: upTo(0, 3),
    after: upTo(0, 3),
  })
  .filter((it) => outputSize(it) >= 1);
const longAxis = fc.record({
  input: upTo(1, 20),
  taps: upTo(4, 12),
  stride: upTo(1, 2),
  dilation: one,
  before: upTo(5, 7),
  after: upTo(6, 7),
});
const DEPTHWISE = { axes: spatialAxes, groups: size(40), inputs: one, outputs: fc.constantFrom(1, 1, 2) };
const ANY = { axes: spatialAxes, groups: upTo(1, 2), inputs: size(17), outputs: size(17) };
const IN_LAST = { places: threeOf(fc.constant(LAST)) };
const STRIPS = {
  ...DEPTHWISE,
  ...IN_LAST,
  axes: fc.tuple(stripAxis(12), stripAxis(12)),
  groups: fc.constantFrom(8, 24),
  outputs: one,
  dtype: fc.constantFrom("f16", "bf16"),
};
const WIDE = {
  ...ANY,
  ...IN_LAST,
  groups: one,
  inputs: eights(72),
  outputs: eights(24),
  dtype: fc.constantFrom("f16", "bf16"),
};
/** Small problems would not get Hopper's kernels by themselves. */
const CHOICES = { "winograd tile": 2, "algorithm within implicit-gemm": "gemm/wgmma" };

/** Each is a title, the layers to draw, and the algorithms to name for the forward pass and the filter gradient. */
const CASES = [
  ["the automatic choice", ANY, "auto", "auto"],
  ["implicit GEMM", ANY, "implicit-gemm", "implicit-gemm"],
  ["implicit GEMM with wide loads", WIDE, "implicit-gemm", "implicit-gemm"],
  ["im2col", ANY, "im2col"],
  ["direct", ANY, "direct"],
  ["depthwise", DEPTHWISE, "direct", "direct"],
  ["depthwise, channels-last", { ...DEPTHWISE, ...IN_LAST }, "direct", "direct"],
  [
    "depthwise, large filters",
    { ...DEPTHWISE, groups: size(9), axes: fc.tuple(longAxis, longAxis) },
    "direct",
    "direct",
  ],
  ["Winograd F(2×2)", { ...ANY, axes: fc.tuple(axis3, axis3) }, "winograd"],
];

const testOn = takingTurns();

onEachDevice("NaNs and infinities in convolutions", (device) => {
  const test = testOn();
  const runs = device.kind === "cpu" ? 4 : 1;

  function checkLayer(layer, algorithm, filterAlgorithm) {
    const [x, weight, gradOutput] = plantedTensors(device, layerShapes(layer), layer);
    const want = plainSums(layer, x.dense, weight.dense, gradOutput.dense);
    const options = { ...geometryOptions(layer.axes, layer.groups), algorithm };
    assertClose(conv(x.tensor, weight.tensor, options), want.y);
    assertClose(
      convBackwardData(gradOutput.tensor, weight.tensor, { ...options, inputShape: x.tensor.shape }),
      want.gradX,
    );
    if (!filterAlgorithm) return;
    const filterOptions = { ...options, algorithm: filterAlgorithm, filterShape: weight.tensor.shape };
    assertClose(convBackwardFilter(x.tensor, gradOutput.tensor, filterOptions), want.gradWeight);
  }

  function checkSeparable(layer) {
    const [xShape, depthwiseShape, [, middle, ...pixels]] = layerShapes(layer);
    const axes = pixels.map((input) => ({ input, taps: 1, stride: 1, dilation: 1, before: 0, after: 0 }));
    const second = { ...layer, axes, groups: 1, inputs: middle, outputs: layer.filters };
    const [x, depthwise, pointwise] = plantedTensors(device, [xShape, depthwiseShape, layerShapes(second)[1]], layer);
    const { stride, padding, dilation } = geometryOptions(layer.axes);
    assertClose(
      separableConv(x.tensor, depthwise.tensor, pointwise.tensor, { stride, padding, dilation, fused: true }),
      plainSums(second, plainSums(layer, x.dense, depthwise.dense).y, pointwise.dense).y,
    );
  }

  for (const [title, layers, ...algorithms] of CASES) {
    test(`${title}: they come out just where the plain sums have them`, () => {
      prefer(device, CHOICES);
      checkProperty(device, runs, { ...common, ...layers }, (layer) => checkLayer(layer, ...algorithms));
    });
  }

  test("and so in a fused separable convolution", () => {
    for (const places of [common, IN_LAST])
      checkProperty(device, runs, { ...common, ...DEPTHWISE, ...places, filters: size(20) }, checkSeparable);
  });

  test("and so in strips", (t) => {
    if (skipOn(device)) return t.skip(skipOn(device));
    const inStrips = (algorithm, check) => (layer) =>
      assert.match(launchesWith(device, { algorithm }, () => check(layer))[0].name, /_strips_/);
    checkProperty(
      device,
      1,
      { ...common, ...STRIPS },
      inStrips("conv/strips", (layer) => checkLayer(layer, "direct")),
    );
    checkProperty(
      device,
      1,
      { ...common, ...STRIPS, filters: fc.constant(16) },
      inStrips("separable/strips", checkSeparable),
    );
  });

  test("strips apply a batch norm's scale to the sum, and not to the weights", (t) => {
    if (skipOn(device)) return t.skip(skipOn(device));
    const filled = (shape, value, layout) =>
      device.tensor(new Array(shape.reduce((a, b) => a * b)).fill(value), { shape, layout });
    const batchNorm = { scale: filled([8], 2 ** 100), shift: filled([8], 0) };
    const [{ name }] = launchesWith(device, { algorithm: "conv/strips" }, () => {
      const y = conv(filled([1, 8, 2, 2], 2 ** -100, LAST), filled([8, 1, 3, 3], 2 ** 100), {
        groups: 8,
        padding: 1,
        batchNorm,
      });
      assert.deepEqual([...new Set(y.readSync())], [2 ** 102]);
    });
    assert.match(name, /_strips_/);
  });

  test("an infinite weight of a transposed convolution reaches only the cells of its tap", () => {
    const x = device.tensor([1, 2, 3], { shape: [1, 1, 3] });
    const weight = device.tensor([-Infinity, 1, 10], { shape: [1, 1, 3] });
    const bias = device.tensor([0.5], { shape: [1] });
    const want = [-Infinity, 1.5, -Infinity, 2.5, -Infinity, 3.5, 30.5];
    assert.deepEqual([...convTranspose(x, weight, { stride: 2, bias }).readSync()], want);
    const out = device.empty({ shape: [1, 1, 7], dtype: "f64" });
    assert.deepEqual([...convTranspose(x, weight, { stride: 2, bias, out }).readSync()], want);
  });

  test("F(2×2) redoes sums whose transforms overflow, ahead of the epilogue", () => {
    prefer(device, CHOICES);
    const x = device.tensor([...new Array(15).fill(3e38), -Infinity], { shape: [1, 1, 4, 4] });
    const weight = device.tensor(new Array(9).fill(2 ** -10), { shape: [1, 1, 3, 3] });
    const out = device.tensor([1e36, 2e36, 3e36, 4e36], { shape: [1, 1, 2, 2] });
    const sum = 9 * Math.fround(3e38) * 2 ** -10;
    conv(x, weight, { algorithm: "winograd", activation: "relu", residual: out, out });
    assertClose(out, { shape: out.shape, values: [sum + 1e36, sum + 2e36, sum + 3e36, 0] });
  });

  test("no input changes a bit of an output whose window does not hold it", () => {
    const side = 10;
    const sample = sampler(device, 3);
    const x = sample([1, 16, side, side], "f32", LAST);
    const weight = sample([16, 16, 3, 3], "f32", LAST);
    const launches = launchesWith(device, { algorithm: "conv/winograd-f2" }, () => {
      const run = () => conv(x.tensor, weight.tensor, { padding: 1 }).readSync();
      const before = run();
      for (const [i, value] of [Number.NaN, Infinity, 3e38, 1e6].entries()) {
        const row = 4 + (i >> 1);
        const column = 4 + (i & 1);
        x.tensor.write(x.dense.values.with(row * side + column, value));
        const isOutside = (_, at) =>
          Math.abs((Math.floor(at / side) % side) - row) > 1 || Math.abs((at % side) - column) > 1;
        assert.deepEqual(run().filter(isOutside), before.filter(isOutside));
      }
    });
    assert.equal(launches.at(-1).algorithm, "winograd");
  });

  test("a deformable convolution at whole offsets takes in no neighbours", () => {
    const layer = { axes: squareAxes(5, 3), images: 1, groups: 1, inputs: 2, outputs: 2, seed: 1, dtype: "f32" };
    const planted = [
      { into: 0, at: 12, value: Infinity },
      { into: 2, at: 31, value: -Infinity },
    ];
    const [x, weight, gradOutput] = plantedTensors(device, layerShapes(layer), { ...layer, planted, places: [] });
    const want = plainSums(layer, x.dense, weight.dense, gradOutput.dense);
    const operands = [x.tensor, device.zeros({ shape: [1, 18, 5, 5] }), weight.tensor];
    assertClose(deformConv(...operands, { padding: 1 }), want.y);
    const { gradInput, gradWeight } = deformConvBackward(...operands, gradOutput.tensor, { padding: 1 });
    assertClose(gradInput, want.gradX);
    assertClose(gradWeight, want.gradWeight);
  });
});
