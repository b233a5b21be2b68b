import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { add, addRmsNorm, copy, openDevice, rmsNorm } from "warpsmith";
import { Dense, sumOver } from "../support/arrays.js";
import { onMostDevices } from "../support/devices.js";
import { maybe } from "../support/epilogue.js";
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

function reference(x, weight, eps = 1e-5) {
  const length = x.shape.at(-1);
  const squares = Dense.from(x.shape.with(-1, 1), (_, row) =>
    sumOver([length], ([i]) => x.values[row * length + i] ** 2),
  );
  return x.map((value, index) => (value / Math.sqrt(squares.at(index) / length + eps)) * (weight?.at(index) ?? 1));
}

const sumOf = (a, b) => a.dense.map((value, index) => value + b.dense.at(index));
const denseOf = (tensor) => new Dense(tensor.shape, tensor.readSync());

const problem = {
  seed,
  shape: fc.oneof(
    fc.array(size(12), { minLength: 1, maxLength: 3 }),
    fc.tuple(size(40), size(100)),
    fc.tuple(size(3), size(3000)),
  ),
  dtype: realDType,
  x: placement,
  weight: maybe(fc.record({ where: placement, isF32: fc.boolean() })),
  eps: fc.constantFrom(undefined, 1e-6, 0.5),
};
const drawWeight = (sample, { shape, dtype, weight }) =>
  weight && sample(shape.slice(-1), weight.isF32 ? "f32" : dtype, weight.where);

onMostDevices("norms", (device) => {
  test("rmsNorm of any view, into any view or in place", () => {
    checkProperty(device, 16, { ...problem, out: fc.oneof(maybe(placement), fc.constant("x")) }, (it) => {
      const sample = sampler(device, it.seed);
      const x = sample(it.shape, it.dtype, it.x);
      const weight = drawWeight(sample, it);
      const out = it.out === "x" ? x.tensor : it.out && placed(device, it.shape, it.dtype, it.out);
      assertClose(
        rmsNorm(x.tensor, { weight: weight?.tensor, eps: it.eps, out }),
        reference(x.dense, weight?.dense, it.eps),
      );
    });
  });

  test("addRmsNorm of any views gives the sum, and the norm of the sum as stored", () => {
    const out = fc.oneof(
      fc.tuple(maybe(placement), maybe(placement)),
      fc.constantFrom([undefined, "residual"], ["x", "residual"], ["residual", "x"]),
    );
    checkProperty(device, 24, { ...problem, residual: placement, out }, (it) => {
      const sample = sampler(device, it.seed);
      const inputs = { x: sample(it.shape, it.dtype, it.x), residual: sample(it.shape, it.dtype, it.residual) };
      const weight = drawWeight(sample, it);
      const [output, sum] = it.out.map((to) => to && (inputs[to]?.tensor ?? placed(device, it.shape, it.dtype, to)));
      const options = { weight: weight?.tensor, eps: it.eps, out: { output, sum } };
      const got = addRmsNorm(inputs.x.tensor, inputs.residual.tensor, options);
      assertClose(got.sum, sumOf(inputs.x, inputs.residual));
      assertClose(got.output, reference(denseOf(got.sum), weight?.dense, it.eps));
    });
  });

  test("at any row length, in place, the norm sees the rounded sum", () => {
    for (const length of [5, 77, 16392, 9001]) {
      const sample = sampler(device, length);
      const x = sample([2, length], "bf16");
      const residual = sample([2, length], "bf16");
      const rounded = denseOf(add(x.tensor, residual.tensor));
      const out = { output: placed(device, [2, length], "f32"), sum: residual.tensor };
      addRmsNorm(x.tensor, residual.tensor, { out });
      assertClose(residual.tensor, rounded, 0);
      assertClose(out.output, reference(rounded));
    }
  });

  test("an f32 residual stream takes narrow updates, in one launch", async () => {
    const sample = sampler(device, 1);
    const x = sample([3, 64], "f16");
    const stream = sample([3, 64], "f32");
    let output;
    const launches = await device.record(() => {
      ({ output } = addRmsNorm(x.tensor, stream.tensor, { out: { sum: stream.tensor } }));
    });
    assert.equal(launches.length, 1);
    assert.equal(output.dtype, "f16");
    assertClose(stream.tensor, sumOf(x, stream));
    assertClose(output, reference(sumOf(x, stream)));
  });

  test("add over one sequence and over a batch, in place too", () => {
    const shape = fc.oneof(fc.tuple(size(9), size(70)), fc.tuple(size(3), size(9), size(70)));
    const into = fc.constantFrom(undefined, 0, 1);
    checkProperty(device, 8, { seed, shape, dtype: realDType, a: placement, b: placement, into }, (it) => {
      const sample = sampler(device, it.seed);
      const a = sample(it.shape, it.dtype, it.a);
      const b = sample(it.shape, it.dtype, it.b);
      assertClose(add(a.tensor, b.tensor, { out: [a, b][it.into]?.tensor }), sumOf(a, b));
    });
  });

  test("squares past the range of f16, zeros, and a NaN that stays in its row", () => {
    const x = device.tensor([60000, -60000, 0, 0, Number.NaN, 1], { shape: [3, 2], dtype: "f16" });
    assertClose(rmsNorm(x), new Dense([3, 2], [1, -1, 0, 0, Number.NaN, Number.NaN]), 0);
  });

  test("empty tensors, and the layout", () => {
    for (const shape of [
      [0, 4],
      [4, 0],
    ]) {
      const x = device.zeros({ shape });
      assert.deepEqual(addRmsNorm(x, x).sum.shape, shape);
    }
    const x = copy(device.zeros({ shape: [1, 3, 2] }), { layout: "channels-last" });
    assert.deepEqual(rmsNorm(x).strides, x.strides);
  });

  test("bad input is refused by name", () => {
    const zeros = (shape, dtype) => device.zeros({ shape, dtype });
    const x = zeros([2, 4]);
    const y = zeros([2, 4]);
    assertThrows(() => rmsNorm(zeros([])), "INVALID_SHAPE", /x must have an axis/);
    assertThrows(() => rmsNorm(zeros([4], "i32")), "UNSUPPORTED", /x is i32/);
    assertThrows(() => rmsNorm(x, { weight: zeros([2]) }), "INVALID_SHAPE", /weight must be \[4\]/);
    assertThrows(() => rmsNorm(x, { weight: zeros([4], "f16") }), "INVALID_ARGUMENT", /weight is f16/);
    assertThrows(() => rmsNorm(x, { eps: -1 }), "INVALID_ARGUMENT", /eps must be/);
    assertThrows(() => rmsNorm(x, { bias: x }), "INVALID_ARGUMENT", /unknown key "bias"/);
    assertThrows(() => addRmsNorm(x, zeros([4])), "INVALID_SHAPE", /residual must be \[2, 4\]/);
    assertThrows(() => addRmsNorm(x, y, { out: y }), "INVALID_ARGUMENT", /out must be a plain object/);
    assertThrows(() => addRmsNorm(x, y, { out: { sum: zeros([4]) } }), "INVALID_SHAPE", /out.sum must be/);
    assertThrows(() => addRmsNorm(x, y, { out: { output: y, sum: y } }), "INVALID_ARGUMENT", /overlaps out.sum/);
  });
});

test("on a GPU, addRmsNorm loads x and the residual in one pass only, at any row length", async () => {
  const device = openDevice("emulator", { execute: false });
  const loadsPerStore = async (length) => {
    const x = device.empty({ shape: [70000, length], dtype: "bf16" });
    const [{ ptx }] = await device.record(() => addRmsNorm(x, x));
    // The one branch is the slow path, which reads the stored sum again.
    const usual = ptx.replace(/bra +\$if0_end;.*\$if0_end:/s, "");
    return usual.match(/ld\.global\.v4/g).length / usual.match(/st\.global\.v4/g).length;
  };
  assert.equal(await loadsPerStore(4096), 2 / 2);
  // The third load is the stored sum.
  assert.equal(await loadsPerStore(100000), 3 / 2);
  device.dispose();
});
