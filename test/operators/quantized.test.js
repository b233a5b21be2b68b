import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { gatedLinear, linear, openDevice } from "warpsmith";
import { decodeBlocks, randomBlocks } from "#internal/core";
import { DEQUANTIZING, describeLayer, formatOf, planPacked, tensorWeights, UNPACKING_ALGORITHMS } from "#internal/ops";
import { defineOperator } from "#internal/runtime";
import { Dense } from "../support/arrays.js";
import { BLOCK_DTYPES, blockPlacement, blockSizeOf, quantized } from "../support/blocks.js";
import { onMostDevices } from "../support/devices.js";
import {
  assertClose,
  assertThrows,
  checkProperty,
  placed,
  placement,
  randomSource,
  realDType,
  sampler,
  seed,
  size,
  TOLERANCES,
} from "../support/tensors.js";

const silu = (x) => x / (1 + Math.exp(-x));
/** Where weights are rounded to the activations' dtype, their errors add up over the depth. */
const ROUNDED = { ...TOLERANCES, f16: 2e-3, bf16: 1.6e-2 };

function product(x, weight) {
  const [n, k] = weight.shape;
  return Dense.from(x.shape.with(-1, n), (_, flat) => {
    const row = Math.floor(flat / n) * k;
    const line = (flat % n) * k;
    let sum = 0;
    for (let i = 0; i < k; i++) sum += x.values[row + i] * weight.values[line + i];
    return sum;
  });
}

function layer(x, [first, second], activation = silu) {
  const [gates, ups] = [first, second].map((weight) => weight && product(x, weight));
  return ups ? gates.map((gate, index) => activation(gate) * ups.at(index)) : gates;
}

/** The largest integer that the CPU rounds an activation to. */
const largestFor = (precision) => (precision === "i8" ? 127 : 256 * 127 + 127);

/**
 * Activations that the CPU's integers hold exactly, so that it needs no wider tolerance: in each block of 32, integers
 * up to the largest, times a power of two.
 */
function roundable(device, shape, dtype, where, seedValue, precision) {
  const largest = largestFor(precision);
  const random = randomSource(seedValue);
  const dense = Dense.from(shape, (_, flat) => {
    const block = flat >> 5;
    const integer = flat % 32 === (7 * block) % 32 ? largest * (-1) ** block : Math.round(largest * random());
    return integer / 2 ** (Math.ceil(Math.log2(largest)) + 2 + (block % 3));
  });
  const tensor = placed(device, shape, dtype, where);
  tensor.write(dense.values);
  return { tensor, dense: new Dense(shape, tensor.readSync()) };
}

/** Codes in one tensor, scales in another and zeros in a third, as GPTQ and AWQ keep them. */
const SEPARATE = {
  name: "separate",
  blockSize: 256,
  groupSize: 128,
  blockBytes: [128, 4, 1],
  code: { fields: [{ bits: 4, at: (index) => 4 * index }] },
  scale: { dtype: "f16", field: { plane: 1, bits: 16, at: (index) => 16 * (index >> 7) } },
  zero: { fields: [{ plane: 2, bits: 4, at: (index) => 4 * (index >> 7) }] },
};
const ALGORITHMS = [...UNPACKING_ALGORITHMS, DEQUANTIZING.tensor];

class Declined extends Error {}

/** Runs one algorithm, whatever it costs. A list of tensors stands for the planes of `SEPARATE`. */
const forced = defineOperator({
  name: "forced",
  parameters: ["x", "weights", "name"],
  options: ["out", "precision"],
  infer: (results, x, tensors, name, { out, precision }) => ({
    result: results.add(out, out),
    x,
    tensors,
    name,
    precision,
  }),
  plan(planner, { result, x, tensors, name, precision }) {
    const weights = tensors.map((it) => tensorWeights([it].flat()[0]));
    const matrices = weights.map((it, i) =>
      Array.isArray(tensors[i])
        ? { format: SEPARATE, planes: tensors[i] }
        : planPacked(planner, it, formatOf(it, x.dtype)),
    );
    const gate = tensors.length > 1 ? "silu" : undefined;
    const problem = describeLayer(
      { x, output: result, weights, gate, epilogue: { channels: {} }, precision },
      matrices,
    );
    const algorithm = ALGORITHMS.find((it) => it.name === name);
    if (algorithm.obstacle(problem, planner.hardware)) throw new Declined();
    algorithm.plan(problem, planner);
  },
  examples: [],
});

function weightsFor(device, shape, stored, from, seedValue) {
  if (BLOCK_DTYPES.includes(stored)) return quantized(device, shape, stored, from, seedValue);
  if (stored !== SEPARATE.name)
    return sampler(device, seedValue)(shape, stored, { whole: "contiguous", rows: "padded", columns: "offset" }[from]);
  const random = randomSource(seedValue);
  const planes = randomBlocks(SEPARATE, shape[0] * shape[1], () => (random() + 1) / 2);
  const tensor = planes.map((bytes) =>
    device.tensor(bytes, { shape: [shape[0], bytes.length / shape[0]], dtype: "u8" }),
  );
  return { tensor, dense: new Dense(shape, decodeBlocks(SEPARATE, planes)) };
}

onMostDevices("packed weights", (device) => {
  const isHost = device.kind === "cpu";
  const halves = device.info.target === "sm_75" ? ["f16"] : ["f16", "bf16"];

  for (const { name } of ALGORITHMS.filter((it) => it.name.startsWith("host") === isHost)) {
    const usesTensorCores = name.endsWith("tensor-core");
    const formats = [...BLOCK_DTYPES, "plain", ...(name === "dense" ? [] : [SEPARATE.name])];
    // Every format meets every host kernel. The GPU's share one reader, so a few cases each cover the formats together.
    for (const among of isHost ? formats.map((format) => [format]) : [formats]) {
      test(`${name}: ${among.join(", ")}`, () => {
        const dtype = usesTensorCores
          ? fc.constantFrom(...halves)
          : isHost
            ? fc.constantFrom("f32", "f16", "bf16")
            : realDType;
        const rows =
          name === "host-unpacking-gemv" ? fc.constant(1) : fc.oneof(size(3), size(9), size(isHost ? 134 : 34));
        const shapes = { m: rows, n: size(isHost ? 140 : 70), blocks: size(isHost ? 5 : 3), extra: fc.nat(7) };
        const flags = {
          isGated: fc.boolean(),
          precision: fc.constantFrom(undefined, undefined, "i8", usesTensorCores || name === "dense" ? "i8" : "f32"),
        };
        const places = { from: blockPlacement, where: placement, to: placement };
        const arbitraries = { stored: fc.constantFrom(...among), dtype, seed, ...shapes, ...flags, ...places };
        checkProperty(device, device.kind === "emulator" ? 2 : 1, arbitraries, (c) => {
          const stored = c.stored === "plain" ? (c.dtype === "f64" ? "f32" : c.dtype) : c.stored;
          const isLarge = stored === SEPARATE.name || blockSizeOf(stored) === 256;
          const k = 256 * c.blocks - (isLarge ? 0 : 32 * c.extra);
          const x =
            c.precision === "f32"
              ? sampler(device, c.seed)([c.m, k], c.dtype, c.where, (uniform) => uniform / 4)
              : roundable(device, [c.m, k], c.dtype, c.where, c.seed, c.precision);
          const matrices = [c.from, "whole"]
            .slice(0, c.isGated ? 2 : 1)
            .map((from, i) => weightsFor(device, [c.n, k], stored, from, c.seed + 2 * i + 2));
          const out = placed(device, [c.m, c.n], c.dtype, c.to);
          forced(
            x.tensor,
            matrices.map((it) => it.tensor),
            name,
            { out, precision: c.precision },
          );
          const tolerance = (usesTensorCores || name === "dense" ? ROUNDED : TOLERANCES)[c.dtype];
          // Each factor of a gated result brings its own error.
          assertClose(
            out,
            layer(
              x.dense,
              matrices.map((it) => it.dense),
            ),
            tolerance * matrices.length,
          );
        });
      });
    }
  }

  test("linear takes a bias, an activation, and rows along any axes", () => {
    const shapes = { rows: fc.array(size(3, 0), { maxLength: 2 }), n: size(20, 0), blocks: size(2, 0) };
    const types = { stored: fc.constantFrom(...BLOCK_DTYPES), dtype: realDType };
    checkProperty(device, 3, { ...shapes, ...types, where: placement, seed }, (c) => {
      const k = c.blocks * blockSizeOf(c.stored);
      const x = roundable(device, [...c.rows, k], c.dtype, c.where, c.seed);
      const weight = quantized(device, [c.n, k], c.stored, "whole", c.seed);
      const bias = sampler(device, c.seed)([c.n], "f32", "offset");
      const expected = product(x.dense, weight.dense).map((sum, index) => silu(sum + bias.dense.at(index)));
      assertClose(
        linear(x.tensor, weight.tensor, { bias: bias.tensor, activation: "silu" }),
        expected,
        ROUNDED[c.dtype],
      );
    });
  });

  test("gatedLinear takes plain weights of any depth and in any view, and another activation", () => {
    checkProperty(
      device,
      2,
      { m: size(5), n: size(20), k: size(64, 0), dtype: realDType, where: placement, seed },
      (c) => {
        const sample = sampler(device, c.seed);
        const [x, gate, up] = [c.m, c.n, c.n].map((rows) => sample([rows, c.k], c.dtype, c.where));
        const expected = layer(x.dense, [gate.dense, up.dense], Math.tanh);
        assertClose(
          gatedLinear(x.tensor, gate.tensor, up.tensor, { activation: "tanh" }),
          expected,
          2 * TOLERANCES[c.dtype],
        );
      },
    );
  });

  test("activations of any size keep 15 bits per block, or 8 or all if asked, and a NaN stays in its row", () => {
    const weight = quantized(device, [9, 64], "q4_1", "whole", 1);
    const random = randomSource(2);
    for (const scales of [[1], [0], [1e-30], [1e30], [1, Number.NaN, 1e-3, Infinity, 0]]) {
      const values = Dense.from(
        [scales.length, 64],
        ([row, i]) => (Number.isFinite(scales[row]) || i === 40 ? scales[row] : 1) * random(),
      );
      const x = device.tensor(values.values, { shape: values.shape });
      const expected = product(new Dense(x.shape, x.readSync()), weight.dense);
      for (const [precision, tolerance] of [
        ["i8", 0.02],
        [undefined, 1e-4],
        ["f32", TOLERANCES.f32],
      ]) {
        const result = linear(x, weight.tensor, { precision });
        for (const [row, scale] of scales.entries()) {
          const got = result.slice(0, row, row + 1);
          const want = expected.values.subarray(9 * row, 9 * row + 9);
          if (Number.isFinite(scale)) assertClose(got, new Dense([1, 9], want), tolerance);
          else assert.ok(!got.readSync().some(Number.isFinite));
        }
      }
    }
  });

  test("the largest codes and activations do not overflow a sum", () => {
    for (const dtype of isHost ? BLOCK_DTYPES : ["q8_0"]) {
      const bytes = quantized(device, [1, 256], dtype, "whole", 1).tensor.storage.allocation.bytes;
      // As an f16, the pattern of the second is finite too.
      const pattern = dtype === "q8_0" ? [0x80, 0x80] : [0xff, 0x3f];
      const weight = device.tensorFromBytes(
        Uint8Array.from({ length: bytes }, (_, i) => pattern[i % 2]),
        { shape: [1, 256], dtype },
      );
      const sum = weight.readSync().reduce((a, b) => a + b);
      const x = device.tensor(new Float32Array(256).fill(-1), { shape: [256] });
      assertClose(linear(x, weight), new Dense([1], [-sum]));
    }
  });

  test("i8 is only a permission, which plain weights take too", () => {
    const sample = sampler(device, 3);
    const [x, weight] = [2, 5].map((rows) => sample([rows, 32], "f32"));
    const precision = "i8";
    assertClose(linear(x.tensor, weight.tensor, { precision }), product(x.dense, weight.dense));
    const gated = gatedLinear(x.tensor, weight.tensor, weight.tensor, { precision });
    assertClose(gated, layer(x.dense, [weight.dense, weight.dense]), 2 * TOLERANCES.f32);
  });

  test("refuses weights that do not fit", () => {
    const x = device.zeros({ shape: [2, 64] });
    const weight = device.zeros({ shape: [3, 64], dtype: "q8_0" });
    for (const [action, code, pattern] of [
      [() => linear(x.slice(1, 32), weight), "INVALID_SHAPE", /must agree on in/],
      [() => linear(weight, weight), "UNSUPPORTED", /x is the block format q8_0/],
      [() => linear(x, weight, { precision: "int8" }), "INVALID_ARGUMENT", /precision/],
      [() => gatedLinear(x, weight, x), "INVALID_ARGUMENT", /gate is q8_0 and up is f32/],
      [() => gatedLinear(x, weight, weight.slice(0, 1)), "INVALID_SHAPE", /one shape/],
      [() => gatedLinear(x, weight), "INVALID_ARGUMENT", /up must be a tensor/],
      [() => gatedLinear(x, weight, weight, { bias: x }), "INVALID_ARGUMENT", /unknown key "bias"/],
    ])
      assertThrows(action, code, pattern);
  });
});

test("a full-sized layer takes one launch for up to 16 rows, and few kernels for all counts", async () => {
  for (const target of ["sm_80", "sm_90a"]) {
    const device = openDevice("emulator", { target, execute: false });
    for (const dtype of ["q4_k", "f16"]) {
      const [gate, up] = [0, 1].map(() => device.empty({ shape: [14336, 4096], dtype }));
      const kernels = new Set();
      for (let m = 1; m <= 16; m++) {
        const launches = await device.record(() =>
          gatedLinear(device.empty({ shape: [m, 4096], dtype: "f16" }), gate, up),
        );
        assert.equal(launches.length, 1, `${target} ${dtype} ${m}`);
        kernels.add(launches[0].ptx);
      }
      assert.ok(kernels.size <= 4, `${kernels.size} kernels`);
    }
  }
});
