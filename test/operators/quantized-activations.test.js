// How many bits activations keep against quantized weights, at the extremes of both.
import assert from "node:assert/strict";
import { test } from "node:test";
import { dequantize, linear, quantize } from "warpsmith";
import { BLOCK_FORMATS } from "#internal/core";
import { BLOCK_DTYPES } from "../support/blocks.js";
import { onEachDevice } from "../support/devices.js";
import { randomSource } from "../support/tensors.js";

const LINES = 9;
const BLOCK = 32;
/** The error of f32 sums, relative to the sum of the sizes of their terms. */
const SUMMING = 2 ** -20;
const LARGEST = 256 * 127 + 127;

const OTHER_FORMATS = [
  { format: "int8", block: 32 },
  { format: "int4", block: 128, symmetric: false },
  { format: "nf4" },
  { format: "mxfp4" },
  { format: "nvfp4" },
];

/** Rows of activations. `random` gives numbers in ±1. */
const ROWS = {
  outliers: (i, random) => (i % 128 ? random() : 100),
  "the largest": () => 1,
  "the lowest": () => -1,
  // Both of the bytes that such an integer splits into are at their lowest.
  "the lowest bytes": (i) => (i % BLOCK ? -256 * 126 - 128 : -LARGEST),
  huge: (_, random) => 3e38 * (0.75 + random() / 4),
  tiny: (_, random) => 1e-36 * random(),
  subnormal: (_, random) => 1e-39 * random(),
  "a few steps above zero": (_, random) => 1e-43 * random(),
  "blocks of every size": (i, random) => [0, 1e-42, 1e-20, 1e-3, 1e20][(i >> 5) % 5] * random(),
};

/** Each activation may be off by half a step of `bits` bits with a sign, between its block's peak and minus that. */
function checkBound(name, x, weights, got, bits) {
  const peaks = x.map((_, i) => Math.max(...x.slice(i - (i % BLOCK), i - (i % BLOCK) + BLOCK).map(Math.abs)));
  const largestWeight = Math.max(...weights.map(Math.abs));
  for (const [line, value] of got.entries()) {
    let want = 0;
    let bound = x.length * 2 ** -149;
    for (const [i, activation] of x.entries()) {
      const weight = weights[line * x.length + i];
      want += weight * activation;
      bound += (Math.abs(weight) * peaks[i]) / (2 ** bits - 2) + SUMMING * largestWeight * Math.abs(activation);
    }
    assert.ok(Math.abs(value - want) <= bound, `${name}: line ${line} is ${value}, not ${want} ± ${bound}`);
  }
}

function checkRows(device, weight, names, precision) {
  const values = dequantize(weight);
  const k = values.shape[1];
  const weights = values.readSync();
  const random = randomSource(5);
  const rows = names.map((name) => Float32Array.from({ length: k }, (_, i) => ROWS[name](i, random)));
  const x = device.tensor(
    rows.flatMap((row) => [...row]),
    { shape: [names.length, k] },
  );
  const together = linear(x, weight, { precision });
  for (const [row, name] of names.entries()) {
    const alone = linear(x.slice(0, row, row + 1), weight, { precision });
    for (const result of [alone, together.slice(0, row, row + 1)])
      checkBound(name, rows[row], weights, result.readSync(), precision === "i8" ? 8 : 15);
  }
}

/** Rows with one infinity, with two in a block, with both signs far apart, and with none. */
function checkInfinities(device, weight) {
  const values = dequantize(weight);
  const k = values.shape[1];
  const weights = values.readSync();
  const random = randomSource(11);
  const rows = [{ 5: Infinity }, { 33: -Infinity, 50: -Infinity }, { 0: Infinity, [k - 1]: -Infinity }, {}].map(
    (rare) => Array.from({ length: k }, (_, i) => rare[i] ?? random()),
  );
  const x = device.tensor(rows.flat(), { shape: [rows.length, k] });
  const together = linear(x, weight);
  const kindOf = (value) => (Number.isFinite(value) ? "finite" : value);
  for (const [index, row] of rows.entries()) {
    const want = Array.from({ length: LINES }, (_, line) =>
      row.reduce((sum, it, i) => sum + it * weights[line * k + i], 0),
    );
    for (const result of [linear(x.slice(0, index, index + 1), weight), together.slice(0, index, index + 1)])
      assert.deepEqual(Array.from(result.readSync(), kindOf), want.map(kindOf));
  }
}

/** Every byte of each line is one pattern, apart from the scales, which are small enough for huge activations. */
function extremeBlocks(device, dtype, k) {
  const { blockSize, blockBytes, scale, shift } = BLOCK_FORMATS[dtype];
  const random = randomSource(7);
  const patterns = [0x00, 0xff, 0x80, 0x7f];
  const data = new Uint8Array(((LINES * k) / blockSize) * blockBytes[0]);
  for (const i of data.keys()) data[i] = patterns[Math.floor((i * LINES) / data.length)] ?? 128 * random();
  const view = new DataView(data.buffer);
  for (let block = 0; block < data.length; block += blockBytes[0])
    for (const { field } of shift ? [scale, shift] : [scale]) view.setUint16(block + field.at(0) / 8, 7, true);
  return device.tensorFromBytes(data, { shape: [LINES, k], dtype });
}

onEachDevice("activations against quantized weights", (device) => {
  const isHost = device.kind === "cpu";
  const names = isHost ? Object.keys(ROWS) : ["outliers", "huge"];

  for (const [index, dtype] of (isHost ? BLOCK_DTYPES : ["q8_0"]).entries()) {
    test(`${dtype}, with its largest and least codes`, () => {
      // Five small blocks take the loop over several and the one over the rest.
      const weight = extremeBlocks(device, dtype, BLOCK_FORMATS[dtype].blockSize === BLOCK ? 160 : 256);
      checkRows(device, weight, names);
      if (isHost) checkInfinities(device, weight);
      if (isHost && index % 3 === 1) checkRows(device, weight, names, "i8");
    });
  }

  for (const options of isHost ? OTHER_FORMATS : []) {
    test(`${options.format}, with its largest and least codes`, () => {
      const random = randomSource(9);
      const values = Array.from({ length: LINES * 256 }, (_, i) => [1, -1][i >> 8] ?? random());
      const weightOf = (size) =>
        quantize(
          device.tensor(
            values.map((it) => it * size),
            { shape: [LINES, 256] },
          ),
          options,
        );
      checkRows(device, weightOf(1e-3), names);
      if (options.format === "nvfp4") checkRows(device, weightOf(1e-3), ["outliers", "huge"], "f32");
      checkInfinities(device, weightOf(1));
      checkRows(device, weightOf(1e38), ["tiny", "subnormal", "a few steps above zero"]);
      checkRows(device, weightOf(1e-35), ["outliers", "huge"]);
    });
  }
});
