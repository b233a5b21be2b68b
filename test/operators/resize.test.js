import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { resize, resizeBackward } from "warpsmith";
import { onEachDevice } from "../support/devices.js";
import { assertThrows, checkProperty, size } from "../support/tensors.js";
import { checkLinear, perAxis, windowProblem } from "../support/windows.js";

const KERNELS = {
  bilinear: (d) => Math.max(1 - d, 0),
  bicubic: (d) => (d <= 1 ? (1.25 * d - 2.25) * d * d + 1 : d < 2 ? -0.75 * (d - 1) * (d - 2) ** 2 : 0),
};

const SMOOTHING = {
  bilinear: KERNELS.bilinear,
  bicubic: (d) => (d <= 1 ? (1.5 * d - 2.5) * d * d + 1 : d < 2 ? -0.5 * (d - 1) * (d - 2) ** 2 : 0),
};

function smoothed(input, centre, ratio, mode) {
  const weights = Array.from({ length: input }, (_, cell) =>
    SMOOTHING[mode](Math.abs(cell + 0.5 - centre) / Math.max(ratio, 1)),
  );
  const total = weights.reduce((a, b) => a + b);
  return weights.map((weight, cell) => [cell, weight / total]).filter(([, weight]) => weight !== 0);
}

function windowsOf({ input, scale, output = Math.floor(input * scale) }, { mode, alignCorners, antialias }) {
  const clamped = (cell) => Math.min(Math.max(cell, 0), input - 1);
  const isScaled = scale && !(input === output && (mode === "bilinear" || antialias));
  const ratio = alignCorners ? (output > 1 ? (input - 1) / (output - 1) : 0) : isScaled ? 1 / scale : input / output;
  return Array.from({ length: output }, (_, i) => {
    const start = mode === "nearest" ? i : i + 0.5;
    if (!KERNELS[mode]) return [[clamped(Math.floor(Math.fround(start * Math.fround(ratio)))), 1]];
    if (antialias) return smoothed(input, start * ratio, ratio, mode);
    const place = alignCorners ? i * ratio : start * ratio - 0.5;
    return [-1, 0, 1, 2]
      .map((step) => Math.floor(place) + step)
      .map((cell) => [clamped(cell), KERNELS[mode](Math.abs(cell - place))]);
  });
}

const sized = fc.record({ input: size(7), output: size(9) });
const scaled = fc
  .record({ input: size(9), scale: fc.constantFrom(0.3, 0.5, 1, 1.6, Math.SQRT1_2, Math.fround(1 / 3), Math.PI / 2) })
  .filter(({ input, scale }) => input * scale >= 1);
const axes = (most) => fc.oneof(perAxis(sized, most), perAxis(scaled, most));
const blending = { alignCorners: fc.boolean(), antialias: fc.boolean() };
const way = fc.oneof(
  fc.record({ mode: fc.constantFrom("nearest", "nearest-exact"), axes: axes(3) }),
  fc.record({ mode: fc.constant("bilinear"), axes: axes(3), ...blending }),
  fc.record({ mode: fc.constant("bicubic"), axes: axes(2), ...blending }),
);

onEachDevice("resize", (device) => {
  function checkBothDirections(it) {
    const { axes, ...options } = it.way;
    const geometry = {
      shape: [it.images, it.channels, ...axes.map(({ input }) => input)],
      windows: axes.map((each) => windowsOf(each, options)),
      options: { ...options, [axes[0].scale ? "scale" : "size"]: axes.map(({ scale, output }) => scale ?? output) },
    };
    checkLinear(device, it, geometry, [resize, resizeBackward]);
  }

  test("of any view, and its gradient", () => checkProperty(device, 4, { ...windowProblem, way }, checkBothDirections));

  test("a gradient gathers from 64 cells, which fill the CPU's table of weights, and from more", () => {
    for (const output of [96, 99]) {
      const axes = [
        { input: 3, output },
        { input: 2, output: 3 },
      ];
      const enlarging = fc.constant({ mode: "bilinear", axes, alignCorners: false });
      checkProperty(device, 1, { ...windowProblem, way: enlarging }, checkBothDirections);
    }
  });

  test("a scale that is no small fraction holds along a long axis", () => {
    const input = 100_000;
    const ramp = device.tensor(
      Float64Array.from({ length: input }, (_, i) => i),
      { shape: [1, 1, input], dtype: "f64" },
    );
    const scale = 1 / 777.0001234;
    const got = resize(ramp, { scale, mode: "bilinear" }).readSync();
    assert.equal(got.length, 128);
    for (const [i, value] of got.entries()) assert.ok(Math.abs(value - ((i + 0.5) / scale - 0.5)) < 1e-9);
  });

  test("a NaN reaches only the cells that it is copied to or from", () => {
    const x = device.tensor([1, Number.NaN, 3], { shape: [1, 1, 3] });
    assert.deepEqual(resize(x, { size: 3, mode: "bicubic" }).readSync(), x.readSync());
    const upstream = device.tensor(new Array(82).fill(1).with(42, Number.NaN), { shape: [1, 1, 82] });
    assert.deepEqual([...resizeBackward(upstream, { inputShape: [1, 1, 2] }).readSync()], [42, Number.NaN]);
  });

  test("bad input is refused by name", () => {
    const x = device.zeros({ shape: [1, 1, 4, 4] });
    const volume = device.zeros({ shape: [1, 1, 2, 2, 2] });
    assertThrows(() => resize(x, { size: 0 }), "INVALID_ARGUMENT", /^resize: size/);
    assertThrows(() => resize(x, { size: 2, mode: "area" }), "INVALID_ARGUMENT", /mode must be/);
    assertThrows(() => resize(x, { size: 2, alignCorners: true }), "INVALID_ARGUMENT", /alignCorners/);
    assertThrows(() => resize(x, { size: 2, antialias: true }), "INVALID_ARGUMENT", /antialias is for/);
    assertThrows(() => resize(x, { size: 2, scale: 2 }), "INVALID_ARGUMENT", /only one/);
    assertThrows(() => resize(x, { scale: 0.1 }), "INVALID_ARGUMENT", /scale must make/);
    assertThrows(() => resize(volume, { size: 3, mode: "bicubic" }), "UNSUPPORTED", /one or two spatial axes/);
    assertThrows(() => resizeBackward(x, { inputShape: [1, 1, 2] }), "INVALID_SHAPE", /inputShape must have 4 axes/);
    assertThrows(() => resizeBackward(x, { inputShape: [1, 1, 2, 2], size: 3 }), "INVALID_SHAPE", /gradOutput must be/);
  });
});
