// Weights beyond f16's range, against f16 activations that bring the product back into it.
import assert from "node:assert/strict";
import { test } from "node:test";
import { dequantize, gatedLinear, linear, quantize } from "warpsmith";
import { DEQUANTIZING, UNPACKING_ALGORITHMS } from "#internal/ops";
import { onEachDevice } from "../support/devices.js";
import { sweeps } from "../support/quantizers.js";
import { assertValuesClose, randomSource } from "../support/tensors.js";

const ROWS = 2;
const DEPTH = 288;
const ALGORITHMS = [
  ...UNPACKING_ALGORITHMS.filter(({ name }) => name.endsWith("tensor-core")),
  DEQUANTIZING.tensor,
  DEQUANTIZING.codes,
];

/** q8_0 whose odd lines have the scale 2¹⁵, and the others 1. */
function largeBlocks(device, lines, random) {
  const blocks = Array.from({ length: (lines * DEPTH) / 32 }, (_, i) => {
    const high = Math.floor((32 * i) / DEPTH) % 2 ? 0x78 : 0x3c;
    return [0, high, ...Array.from({ length: 32 }, () => 127 * random())];
  });
  return device.tensorFromBytes(Uint8Array.from(blocks.flat()), { shape: [lines, DEPTH], dtype: "q8_0" });
}

function activations(device, size, random) {
  const values = Array.from({ length: ROWS * DEPTH }, () => size * random());
  return device.tensor(values, { shape: [ROWS, DEPTH], dtype: "f16" });
}

/** Lines differ in size by far, so each is divided by the size of its terms before they are compared. */
function checkLines(x, weight, isGated) {
  const weights = dequantize(weight).readSync();
  const values = x.readSync();
  const lines = weights.length / DEPTH;
  const out = x.device.empty({ shape: [ROWS, lines] });
  const got = (
    isGated ? gatedLinear(x, weight, weight, { activation: "relu", out }) : linear(x, weight, { out })
  ).readSync();
  const pairs = Array.from(got, (value, i) => {
    const row = Math.floor(i / lines);
    const line = i % lines;
    const terms = Array.from({ length: DEPTH }, (_, j) => values[row * DEPTH + j] * weights[line * DEPTH + j]);
    const sum = terms.reduce((a, b) => a + b);
    const size = Math.hypot(...terms);
    return isGated ? [value / size ** 2, (Math.max(sum, 0) * sum) / size ** 2] : [value / size, sum / size];
  });
  assertValuesClose(
    pairs.map(([value]) => value),
    pairs.map(([, want]) => want),
    2e-3,
  );
}

function checkQuantized(device, lines, options, sizes, random) {
  const values = Array.from(
    { length: lines * DEPTH },
    (_, i) => sizes[Math.floor(i / DEPTH) % sizes.length] * random(),
  );
  checkLines(activations(device, 1, random), quantize(device.tensor(values, { shape: [lines, DEPTH] }), options));
}

onEachDevice("weights beyond f16's range", (device) => {
  if (!sweeps(device)) return;
  test("fp8, which is dequantized first", () =>
    checkQuantized(device, 3, { format: "e4m3", axis: 0 }, [1, 1e-9, 1e7], randomSource(1)));

  for (const [index, algorithm] of (device.kind === "cpu" ? [] : ALGORITHMS).entries()) {
    test(algorithm.name, (context) => {
      context.mock.method(algorithm, "cost", () => 0);
      const plan = context.mock.method(algorithm, "plan");
      // Each algorithm has its own size, so that it finds no plan of another's.
      const lines = 17 + index;
      const random = randomSource(3);
      if (algorithm !== DEQUANTIZING.codes)
        checkLines(activations(device, 1e-3, random), largeBlocks(device, lines, random), index > 0);
      if (algorithm !== DEQUANTIZING.tensor) {
        const options = { format: ["nf4", "int4", "int8"][index % 3], block: 32 };
        for (const sizes of [
          [1, 1e-9],
          [1, 1e7],
        ])
          checkQuantized(device, lines, options, sizes, random);
      }
      assert.ok(plan.mock.callCount() > 0);
    });
  }
});
