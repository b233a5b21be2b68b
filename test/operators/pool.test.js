import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import {
  adaptiveAvgPool,
  adaptiveAvgPoolBackward,
  adaptiveMaxPool,
  adaptiveMaxPoolBackward,
  avgPool,
  avgPoolBackward,
  maxPool,
  maxPoolBackward,
} from "warpsmith";
import { countOf, Dense } from "../support/arrays.js";
import { onEachDevice } from "../support/devices.js";
import { maybe } from "../support/epilogue.js";
import { assertClose, assertThrows, checkProperty, placed, sampler, size } from "../support/tensors.js";
import { takingTurns } from "../support/turns.js";
import { blended, checkLinear, forEachTap, outputShape, perAxis, windowProblem } from "../support/windows.js";

function slidingWindows({ input, window, stride, padding, dilation = 1 }, { ceilMode, countPadding = true }) {
  const [before, after] = Array.isArray(padding) ? padding : [padding, padding];
  const windows = [];
  for (let start = -before; ; start += stride) {
    const cells = Array.from({ length: window }, (_, i) => start + i * dilation);
    const excess = cells.at(-1) + 1 - input - after;
    if (excess > 0 && !(ceilMode && excess < stride && start < input)) return windows;
    const inside = cells.filter((cell) => cell >= 0 && cell < input);
    const counted = countPadding ? cells.filter((cell) => cell < input + after) : inside;
    windows.push(inside.map((cell) => [cell, 1 / counted.length]));
  }
}

const evenTaps = (from, to) => Array.from({ length: to - from }, (_, i) => [from + i, 1 / (to - from)]);

const adaptiveWindows = ({ input, output }) =>
  Array.from({ length: output }, (_, i) =>
    evenTaps(Math.floor((i * input) / output), Math.ceil(((i + 1) * input) / output)),
  );

function maxima(x, windows) {
  const shape = outputShape(x.shape, windows);
  const [output, indices, places] = [-Infinity, -1, -1].map((value) => Dense.from(shape, () => value));
  forEachTap(x.shape, windows, (to, from) => {
    if (x.values[from] <= output.values[to]) return;
    [output.values[to], indices.values[to], places.values[to]] = [
      x.values[from],
      from % countOf(x.shape.slice(2)),
      from,
    ];
  });
  return { output, indices, places };
}

const padding = fc.oneof(fc.nat(2), fc.tuple(fc.nat(4), fc.nat(4)));
const sliding = fc
  .record({ input: size(9), window: size(4), stride: size(3), padding, dilation: fc.constantFrom(1, 1, 2, 3) })
  .filter((it) => slidingWindows(it, {}).length > 0);
const adaptive = fc.record({ input: size(9), output: fc.oneof(size(5), fc.constant(1)) });
const problem = { ...windowProblem, ceilMode: fc.boolean(), axes: fc.oneof(perAxis(sliding), perAxis(adaptive)) };

function geometryOf(it) {
  const of = (key) => it.axes.map((axis) => axis[key]);
  const shape = [it.images, it.channels, ...of("input")];
  if (it.axes[0].output)
    return { shape, isAdaptive: true, windows: it.axes.map(adaptiveWindows), options: { outputSize: of("output") } };
  const { ceilMode, countPadding } = it;
  const options = {
    size: of("window"),
    stride: of("stride"),
    padding: of("padding"),
    dilation: of("dilation"),
    ceilMode,
  };
  return {
    shape,
    windows: it.axes.map((axis) => slidingWindows(axis, it)),
    options: countPadding === undefined ? options : { ...options, countPadding },
  };
}

const nextDevice = takingTurns();

onEachDevice("pooling", (device) => {
  const testInTurn = nextDevice();

  test("max pooling of any view, with its indices and its gradient", () => {
    checkProperty(device, 5, { ...problem, returnIndices: fc.boolean() }, (it) => {
      const { shape, isAdaptive, windows, options } = geometryOf(it);
      const sample = sampler(device, it.seed);
      const [forward, backward] = isAdaptive ? [adaptiveMaxPool, adaptiveMaxPoolBackward] : [maxPool, maxPoolBackward];
      // Few distinct values, so that maxima tie.
      const x = sample(shape, it.dtype, it.x, (uniform) => Math.round(4 * uniform) + 0.5);
      const want = maxima(x.dense, windows);
      const out = it.out && placed(device, want.output.shape, it.dtype, it.out);
      const { output, indices } = it.returnIndices
        ? forward(x.tensor, { ...options, returnIndices: true, out: { output: out } })
        : { output: forward(x.tensor, { ...options, out }) };
      assertClose(output, want.output, 0);
      if (indices) assertClose(indices, want.indices, 0);

      const upstream = sample(output.shape, it.dtype, it.upstream);
      const gradient = Dense.from(shape, () => 0);
      for (const [i, place] of want.places.values.entries())
        if (place >= 0) gradient.values[place] += upstream.dense.values[i];
      const into = it.out && placed(device, shape, it.dtype, it.out);
      assertClose(backward(x.tensor, upstream.tensor, { ...options, indices, out: into }), gradient);
    });
  });

  test("average pooling of any view, and its gradient", () => {
    checkProperty(device, 5, { ...problem, countPadding: maybe(fc.boolean()) }, (it) => {
      const geometry = geometryOf(it);
      fc.pre(it.countPadding !== false || geometry.windows.flat().every((taps) => taps.length > 0));
      checkLinear(
        device,
        it,
        geometry,
        geometry.isAdaptive ? [adaptiveAvgPool, adaptiveAvgPoolBackward] : [avgPool, avgPoolBackward],
      );
    });
  });

  testInTurn("global pooling over more cells than one block takes", () => {
    for (const where of ["contiguous", "channels-last"]) {
      const x = sampler(device, 1)([1, 4, 9001], "f32", where);
      const windows = [adaptiveWindows({ input: 9001, output: 1 })];
      assertClose(adaptiveMaxPool(x.tensor, { outputSize: 1 }), maxima(x.dense, windows).output, 0);
      assertClose(adaptiveAvgPool(x.tensor, { outputSize: 1 }), blended(x.dense, windows));
    }
  });

  test("large windows, which may overlap and leave cells over, are shared among threads", async () => {
    const x = sampler(device, 1)([1, 2, 17, 41], "f32", device.kind === "cpu" ? "channels-last" : "contiguous");
    const options = { size: [16, 17], stride: [1, 11] };
    const windows = [0, 1].map((axis) =>
      slidingWindows(
        { input: x.dense.shape[axis + 2], window: options.size[axis], stride: options.stride[axis], padding: 0 },
        {},
      ),
    );
    const launches = await device.record(() => {
      assertClose(maxPool(x.tensor, options), maxima(x.dense, windows).output, 0);
      assertClose(avgPool(x.tensor, options), blended(x.dense, windows));
    });
    assert.ok(launches.every(({ name }) => name.startsWith("global")));
    const sliding = await device.record(() => maxPool(device.zeros({ shape: [1, 1, 300] }), { size: 256, stride: 1 }));
    assert.ok(sliding.some(({ name }) => name === "maxPool"));
  });

  testInTurn("the index of −∞ is the first, and that of NaN the last", () => {
    const x = device.tensor([-Infinity, -Infinity, -Infinity, Number.NaN, Number.NaN, 1], { shape: [1, 1, 6] });
    assert.deepEqual([...maxPool(x, { size: 3, returnIndices: true }).indices.readSync()], [0, 4]);
    assert.ok(Number.isNaN(adaptiveMaxPool(x, { outputSize: 1 }).readSync()[0]));
  });

  test("a NaN wins its window, padding never does, and the layout is kept", () => {
    const x = device.tensor([-1, -2, Number.NaN, -4, -5, -6], { shape: [1, 1, 6] });
    assertClose(maxPool(x, { size: 2, padding: 1 }), new Dense([1, 1, 4], [-1, Number.NaN, -4, -6]), 0);
    const y = maxPool(device.zeros({ shape: [1, 8, 4, 4], layout: "channels-last" }), { size: 2 });
    assert.deepEqual(y.strides, [countOf(y.shape), 1, 16, 8]);
  });

  testInTurn("padding is named as for conv, and a window may lie wholly in it", () => {
    const x = device.tensor([-1, -9, -2, -3, -8, -4], { shape: [1, 1, 6] });
    const check = (tensor, values) => assert.deepEqual([...tensor.readSync()], values);
    check(maxPool(x, { size: 3, stride: 2, padding: "same" }), [-1, -2, -4]);
    check(maxPool(x, { size: 3, stride: 2, padding: "valid" }), [-1, -2]);
    const wide = { size: 2, stride: 4, padding: [[3, 2]] };
    const { output, indices } = maxPool(x, { ...wide, returnIndices: true });
    check(output, [-Infinity, -2, -4]);
    check(indices, [-1, 2, 5]);
    check(maxPoolBackward(x, output, { ...wide, indices }), [0, 0, -2, 0, 0, -4]);
    check(avgPool(x, wide), [0, -5.5, -2]);
    check(avgPool(x, { ...wide, countPadding: false }), [Number.NaN, -5.5, -4]);
  });

  testInTurn("a cell that a dilated window skips is not its own", () => {
    const options = { size: 2, dilation: 2 };
    const upstream = device.tensor([Infinity], { shape: [1, 1, 1] });
    const gradient = avgPoolBackward(upstream, { ...options, inputShape: [1, 1, 3] });
    assert.deepEqual([...gradient.readSync()], [Infinity, 0, Infinity]);
    const indices = device.tensor([1], { shape: [1, 1, 1], dtype: "i32" });
    const call = () => maxPoolBackward(gradient, upstream, { ...options, indices }).readSync();
    assertThrows(call, "INVALID_ARGUMENT", /its own window/);
  });

  test("adaptiveAvgPool of a long signal", () => {
    const x = device.tensor(
      Float32Array.from({ length: 160000 }, (_, i) => Math.floor(i / 10)),
      { shape: [1, 1, 160000] },
    );
    assertClose(
      adaptiveAvgPool(x, { outputSize: 16000 }),
      Dense.from([1, 1, 16000], (_, i) => i),
      0,
    );
  });

  test("bad input is refused by name", () => {
    const x = device.zeros({ shape: [1, 1, 4, 4] });
    assertThrows(() => maxPool(x, {}), "INVALID_ARGUMENT", /^maxPool: size/);
    assertThrows(() => maxPool(x, { size: 2, padding: "full" }), "INVALID_ARGUMENT", /padding must be/);
    assertThrows(() => maxPool(x, { size: 2, dilation: 0 }), "INVALID_ARGUMENT", /dilation/);
    assertThrows(() => maxPool(x, { size: 5 }), "INVALID_SHAPE", /does not fit/);
    assertThrows(() => adaptiveAvgPool(x, { outputSize: [1, 1, 1] }), "INVALID_ARGUMENT", /outputSize/);
    assertThrows(() => maxPool(x, { size: 2, returnIndices: 1 }), "INVALID_ARGUMENT", /returnIndices/);
    assertThrows(() => maxPoolBackward(x, x, { size: 2 }), "INVALID_SHAPE", /gradOutput must be \[1, 1, 2, 2\]/);
    assertThrows(() => maxPoolBackward(x, x, { size: 1, indices: x }), "INVALID_ARGUMENT", /indices is f32/);
    assertThrows(() => avgPoolBackward(x, { size: 2 }), "INVALID_SHAPE", /inputShape must be/);
    assertThrows(
      () => avgPoolBackward(x, { size: 2, inputShape: [1, 2, 8, 8] }),
      "INVALID_SHAPE",
      /gradOutput must be/,
    );
  });
});
