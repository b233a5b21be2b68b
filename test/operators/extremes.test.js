import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { activate, activateBackward, binary, conv, formula, gatedLinear, linear, swiglu, unary } from "warpsmith";
import { DEVICE_NAMES, onMostDevices } from "../support/devices.js";
import { edgesOf, floorDivOf, LIMITS, remainderOf, spread } from "../support/extremes.js";
import { assertEach, list, shareOf, tensorsOn } from "../support/training.js";

/** Each lies unusually close to a multiple of π/2. The last of each dtype is the closest of all. */
const HARD_ANGLES = {
  f32: [Math.PI, 4.712389, 252.89821, 505.79642, 52516.434, 2709675.5, 16367173 * 2 ** 72],
  f64: [Math.PI, 45.553093477052, 14461176.67027838, 5.31937264832654e255, 6381956970095103 * 2 ** 797],
};

const LARGEST = { f16: 65504, bf16: 2 ** 128 - 2 ** 120, f32: LIMITS.f32.largest, f64: LIMITS.f64.largest };
/** The values at −∞ and +∞. */
const TAILS = {
  ...Object.fromEntries(["relu", "gelu", "gelu-tanh", "silu", "hardswish"].map((name) => [name, [0, Infinity]])),
  relu6: [0, 6],
  sigmoid: [0, 1],
  tanh: [-1, 1],
};
const signless = (tensor) => list(tensor).map((it) => it + 0);

onMostDevices("extreme values", (device) => {
  const t = tensorsOn(device);

  test("activations and their slopes reach their limits, and pass a NaN on", () => {
    const cases = Object.keys(LARGEST).flatMap((dtype) => Object.keys(TAILS).map((name) => [dtype, name]));
    for (const [dtype, name] of shareOf(device, cases)) {
      const [low, high] = TAILS[name];
      const tails = [-Infinity, -LARGEST[dtype], LARGEST[dtype], Infinity];
      const want = [low, low, Math.min(high, LARGEST[dtype]), high, Number.NaN];
      assert.deepEqual(signless(activate(t([...tails, Number.NaN], dtype), name)), want, `${name} in ${dtype}`);
      const slope = high === Infinity ? 2 : 0;
      const got = activateBackward(t(tails, dtype), t([2, 2, 2, 2], dtype), name);
      assert.deepEqual(signless(got), [0, 0, slope, slope], `the slope of ${name} in ${dtype}`);
    }
  });

  test("so do activations that are fused", () => {
    const tails = [-Infinity, Infinity, Number.NaN];
    const column = t(tails).reshape([3, 1]);
    const one = t([[1]]);
    for (const call of shareOf(device, [
      () => swiglu(column, one),
      () =>
        activate(
          column,
          formula((x) => x.activate("gelu")),
        ),
      () => linear(column, one, { activation: "gelu-tanh" }),
      () => gatedLinear(one, column, t([[1], [1], [1]])),
      () => conv(column.reshape([1, 1, 3]), one.reshape([1, 1, 1]), { activation: "hardswish" }),
    ]))
      assert.deepEqual(signless(call()), [0, Infinity, Number.NaN], String(call));
  });

  test("a slope is right wherever its product with the gradient fits", () => {
    for (const [body, x, gradient, want] of shareOf(device, [
      [(it) => it.square(), 2 ** 127, 0.25, 2 ** 126],
      [(it) => it.reciprocal(), 2 ** -80, 2 ** -60, -(2 ** 100)],
      [(it) => it.rsqrt(), 2 ** 120, 2 ** 100, -(2 ** -81)],
      [(it) => it.pow(2 ** 30), -1, 1, -(2 ** 30)],
      [(it) => it.pow(2 ** -140), 2 ** -140, 1, 1],
      [(it) => it.pow(3), 2 ** 50, 1, 3 * 2 ** 100],
      [(it) => it.sin(), 2 ** 100, 1, Math.cos(2 ** 100)],
    ]))
      assertEach(activateBackward(t([x]), t([gradient]), formula(body)), [want], 3 * LIMITS.f32.ulp, String(body));
  });

  for (const dtype of ["f32", "f64"]) {
    const { largest, ulp, round } = LIMITS[dtype];
    const edges = edgesOf(dtype);

    test(`large arguments: remainder and floorDiv are exact in ${dtype}`, () => {
      const divisors = [...edges.flatMap(() => edges), ...spread(dtype, 1000, 1), ...spread(dtype, 2000, 2)];
      const dividends = [
        ...edges.flatMap((a) => edges.map(() => a)),
        ...spread(dtype, 1000, 3),
        // The quotients around the last that a float holds exactly are the hardest.
        ...spread(dtype, 2000, 4, 1, 256 / ulp).map((quotient, i) =>
          round(Math.min(Math.abs(Math.round(quotient) * divisors.at(i - 2000)), largest) * Math.sign(quotient)),
        ),
      ];
      const of = (name) => binary(t(dividends, dtype), t(divisors, dtype), name);
      const remainders = dividends.map((a, i) => round(remainderOf(a, divisors[i])));
      const quotients = dividends.map((a, i) => floorDivOf(a, divisors[i], dtype));
      assertEach(of("remainder"), remainders, 0, "remainder");
      assertEach(of("floorDiv"), quotients, 0, "floorDiv");
      const a = t([largest, -largest, largest, Infinity, Infinity, Number.NaN], dtype);
      const b = t([Infinity, Infinity, 0, 3, LIMITS[dtype].smallest, 1], dtype);
      assert.deepEqual(list(binary(a, b, "remainder")), [largest, Infinity, ...new Array(4).fill(Number.NaN)]);
      assert.deepEqual(list(binary(a, b, "floorDiv")), [0, -1, Infinity, ...new Array(3).fill(Number.NaN)]);
    });

    test(`large arguments: sin and cos are within a few ulp of every angle in ${dtype}`, () => {
      const multiples = spread(dtype, 1000, 6, 1, 4 / ulp).map((it) => (Math.round(it) * Math.PI) / 2);
      const angles = [...edges, ...HARD_ANGLES[dtype], ...multiples, ...spread(dtype, 2000, 5, 0.1), Infinity].map(
        round,
      );
      for (const name of ["sin", "cos"])
        assertEach(unary(t(angles, dtype), name), angles.map(Math[name]), 3 * ulp, name);
    });

    test(`large arguments: pow is within a few ulp up to the largest results in ${dtype}`, () => {
      const bases = [...spread(dtype, 500, 7), ...spread(dtype, 500, 8, 0.5, 2)].map(Math.abs);
      const powers = spread(dtype, 1000, 9, 2, largest / 8).map((it, i) =>
        round((Math.sign(it) * Math.log(Math.abs(it))) / Math.log(bases[i])),
      );
      // The logarithm's error is multiplied by the exponent, which in f64 goes eight times as far.
      const want = bases.map((base, i) => base ** powers[i]);
      assertEach(binary(t(bases, dtype), t(powers, dtype), "pow"), want, (dtype === "f32" ? 3 : 10) * ulp, "pow");
    });
  }
});

test("without a fused multiply-add, Wasm is as exact", { skip: DEVICE_NAMES.length === 1 }, () => {
  const { NODE_TEST_CONTEXT, ...inherited } = process.env;
  const env = { ...inherited, WARPSMITH_WASM_FMA: "0", WARPSMITH_TEST_DEVICES: "cpu:wasm" };
  const args = ["--test-name-pattern=large arguments", "--test-reporter=tap", fileURLToPath(import.meta.url)];
  const { status, stdout } = spawnSync(process.execPath, args, { env, encoding: "utf8" });
  assert.equal(status, 0, stdout);
  assert.match(stdout, /^# pass 6$/m);
});
