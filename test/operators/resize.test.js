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

function windowsOf({ input, output }, { mode, alignCorners }) {
  const clamped = (cell) => Math.min(Math.max(cell, 0), input - 1);
  return Array.from({ length: output }, (_, i) => {
    if (mode === "nearest") return [[clamped(Math.floor(Math.fround(i * Math.fround(input / output)))), 1]];
    const place = alignCorners ? (i * (input - 1)) / Math.max(output - 1, 1) : ((i + 0.5) * input) / output - 0.5;
    return [-1, 0, 1, 2]
      .map((step) => Math.floor(place) + step)
      .map((cell) => [clamped(cell), KERNELS[mode](Math.abs(cell - place))]);
  });
}

const axis = fc.record({ input: size(7), output: size(9) });
const way = fc.oneof(
  fc.record({ mode: fc.constant("nearest"), axes: perAxis(axis) }),
  fc.record({ mode: fc.constant("bilinear"), axes: perAxis(axis), alignCorners: fc.boolean() }),
  fc.record({ mode: fc.constant("bicubic"), axes: perAxis(axis, 2), alignCorners: fc.boolean() }),
);

onEachDevice("resize", (device) => {
  function checkBothDirections(it) {
    const { axes, ...options } = it.way;
    const geometry = {
      shape: [it.images, it.channels, ...axes.map(({ input }) => input)],
      windows: axes.map((each) => windowsOf(each, options)),
      options: { ...options, size: axes.map(({ output }) => output) },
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
    assertThrows(() => resize(volume, { size: 3, mode: "bicubic" }), "UNSUPPORTED", /one or two spatial axes/);
    assertThrows(() => resizeBackward(x, { inputShape: [1, 1, 2] }), "INVALID_SHAPE", /inputShape must have 4 axes/);
    assertThrows(() => resizeBackward(x, { inputShape: [1, 1, 2, 2], size: 3 }), "INVALID_SHAPE", /gradOutput must be/);
  });
});
