import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { conv, convAlgorithms, openDevice } from "warpsmith";
import { geometryOptions, outputSize, referenceConv, spatialAxes, squareAxes } from "../support/convolution.js";
import { onMostDevices } from "../support/devices.js";
import { maybe, sampleStage, stage } from "../support/epilogue.js";
import {
  assertClose,
  assertValuesClose,
  checkProperty,
  placed,
  placement,
  realDType,
  sampler,
  seed,
  size,
  TOLERANCES,
  upTo,
} from "../support/tensors.js";

const few = (...choices) => fc.constantFrom(...choices);
const axis = (limits) =>
  fc
    .record({ stride: few(1, 1, 2, 3), dilation: few(1, 1, 2), before: upTo(0, 5), after: upTo(0, 5), ...limits })
    .filter((it) => outputSize(it) >= 1);
const channels = { images: size(2), groups: few(1, 1, 2, 3), inputs: size(12), outputs: size(18) };
const general = { axes: spatialAxes, ...channels };
const plain3x3 = axis({ input: size(12), taps: few(3), stride: few(1), dilation: few(1), before: upTo(0, 2) });
const fewChannels = { images: few(1, 2), groups: few(1, 2), inputs: few(1, 2), outputs: few(1, 3) };

/** For each algorithm, kinds of problem that it must take, and how many of each to draw. */
const KINDS = [
  ["implicit-gemm", "any geometry", 2, general],
  ["direct", "any geometry", 2, general],
  ["im2col", "any geometry", 8, general],
  ["fft", "any geometry", 8, general],
  [
    "fft",
    "wide filters",
    2,
    { axes: fc.tuple(...[0, 1].map(() => axis({ input: size(24), taps: upTo(4, 9) }))), ...fewChannels },
  ],
  [
    "fft",
    "filters longer than a transform",
    2,
    { axes: fc.tuple(axis({ input: upTo(300, 600), taps: upTo(66, 280) })), ...fewChannels },
  ],
  [
    "fft",
    "depthwise filters",
    2,
    { ...general, groups: size(40), inputs: few(1), outputs: few(1, 2), axes: fc.tuple(plain3x3, plain3x3) },
  ],
  [
    "direct",
    "depthwise filters",
    2,
    { ...general, groups: size(16, 2), inputs: few(1), outputs: few(1), axes: fc.tuple(plain3x3, plain3x3) },
  ],
  ["winograd", "3×3 filters", 2, { ...general, groups: few(1), axes: fc.tuple(plain3x3, plain3x3) }],
];

onMostDevices("conv's algorithms", (device) => {
  // An emulated case takes several times as long. Each device draws its own, so together they still cover much.
  const share = device.kind === "cpu" ? 1 : 1 / 4;
  const places = { x: placement, weight: placement, residual: maybe(placement), out: maybe(placement) };

  for (const [algorithm, kind, runs, shapes] of KINDS) {
    test(`${algorithm}: ${kind}, in exactly the workspace that is listed`, () => {
      checkProperty(device, runs * share, { seed, dtype: realDType, stage, ...shapes, ...places }, (it) => {
        const { dtype, axes, groups } = it;
        const sample = sampler(device, it.seed);
        const x = sample([it.images, groups * it.inputs, ...axes.map(({ input }) => input)], dtype, it.x);
        const weight = sample([groups * it.outputs, it.inputs, ...axes.map(({ taps }) => taps)], dtype, it.weight);
        const sums = referenceConv(x.dense, weight.dense, axes, groups);
        const fused = sampleStage(sample, it.stage, sums.shape[1], dtype);
        const residual = it.residual && sample(sums.shape, dtype, it.residual);
        const out = it.out && placed(device, sums.shape, dtype, it.out);
        const options = { ...geometryOptions(axes, groups), ...fused.options, residual: residual?.tensor, out };
        const listed = convAlgorithms(x.tensor, weight.tensor, options).find((entry) => entry.algorithm === algorithm);
        const workspace = device.alloc(listed.workspaceBytes);
        const y = conv(x.tensor, weight.tensor, { ...options, algorithm, workspace });
        const want = sums.map((sum, index) => fused.apply(sum, index[1], residual?.dense.at(index)));
        assertClose(y, want);
        workspace.dispose();
      });
    });
  }

  for (const algorithm of ["im2col", "fft"]) {
    test(`${algorithm} follows new weights, writes over its residual, and gives the same bits each time`, () => {
      const sample = sampler(device, 5);
      const [x, first, second, residual] = [
        [2, 8, 6, 6],
        [8, 8, 3, 3],
        [8, 8, 3, 3],
        [2, 8, 6, 6],
      ].map((shape) => sample(shape, "f32", "channels-last"));
      const options = { padding: 1, algorithm, residual: residual.tensor };
      conv(x.tensor, first.tensor, options);
      first.tensor.write(second.dense.values);
      const y = conv(x.tensor, first.tensor, options);
      assertClose(
        y,
        referenceConv(x.dense, second.dense, squareAxes(6, 3)).map((sum, at) => sum + residual.dense.at(at)),
      );
      conv(x.tensor, first.tensor, { ...options, out: residual.tensor });
      assert.deepEqual(residual.tensor.readSync(), y.readSync());
    });

    test(`${algorithm} takes no images, no channels, and a result of another dtype`, () => {
      const zeros = (...shape) => device.zeros({ shape });
      assert.deepEqual(conv(zeros(0, 2, 5), zeros(3, 2, 2), { algorithm }).shape, [0, 3, 4]);
      const bias = device.tensor([1, 2], { shape: [2] });
      const out = device.empty({ shape: [1, 2, 2], dtype: "f64" });
      assert.deepEqual([...conv(zeros(1, 0, 3), zeros(2, 0, 2), { algorithm, bias, out }).readSync()], [1, 1, 2, 2]);
    });
  }

  test("a NaN in the input leaves im2col's other outputs alone, and the FFT's other images", () => {
    const x = device.tensor([Number.NaN, 1, 1, 1, 1, 1, 1, 1], { shape: [2, 1, 4] });
    const weight = device.tensor([1, 1], { shape: [1, 1, 2] });
    assert.deepEqual([...conv(x, weight, { algorithm: "im2col" }).readSync()], [Number.NaN, 2, 2, 2, 2, 2]);
    assert.deepEqual([...conv(x, weight, { algorithm: "fft" }).readSync().slice(3)], [2, 2, 2]);
  });
});

test("a batch that is too large for one workspace is done in parts", () => {
  const device = openDevice("cpu");
  // With so much padding, small images have large patch matrices and spectra.
  for (const algorithm of ["im2col", "fft"]) {
    const sample = sampler(device, 9);
    const [x, weight] = [sample([3, 64, 4], "f32", "channels-last"), sample([1, 64, 2], "f32")].map(
      ({ tensor }) => tensor,
    );
    const options = { padding: [[0, 360_000]], residual: sample([3, 1, 1], "f32").tensor };
    const bytesFor = (images) =>
      convAlgorithms(images, weight, { ...options, residual: undefined }).find((entry) => entry.algorithm === algorithm)
        .workspaceBytes;
    assert.ok(bytesFor(x) < 2.5 * bytesFor(x.slice(0, 0, 1)));
    const want = conv(x, weight, { ...options, algorithm: "implicit-gemm" }).readSync();
    assertValuesClose(conv(x, weight, { ...options, algorithm }).readSync(), want, TOLERANCES.f32);
  }
  device.dispose();
});
