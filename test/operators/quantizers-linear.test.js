import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { dequantize, importWeight, linear, openDevice, quantize } from "warpsmith";
import { DEQUANTIZING, UNPACKING_ALGORITHMS } from "#internal/ops";
import { Dense } from "../support/arrays.js";
import { onMostDevices } from "../support/devices.js";
import { CHECKPOINTS, fixture, sweeps, unpack, varied } from "../support/quantizers.js";
import {
  assertClose,
  assertThrows,
  checkProperty,
  placed,
  placement,
  randomSource,
  sampler,
  seed,
  size,
  TOLERANCES,
} from "../support/tensors.js";

/** Weights may be rounded to the activations' dtype, and on the CPU activations and NF4's levels to 16 bits. */
const ROUNDED = { ...TOLERANCES, f32: 1e-4, f16: 2e-3, bf16: 1.6e-2 };

function checkpoint(device, name, where) {
  const { values: _, someValues, x, levels, ...stored } = fixture(name);
  const tensors = Object.entries(stored).map(([key, it]) => [key, it.on(device, undefined, where)]);
  return { ...CHECKPOINTS[name], ...Object.fromEntries(tensors) };
}

/** With "i8" every activation is the largest size in its block or zero, so that rounding to 8 bits changes none. */
function checkLinear(device, weight, values, { m, dtype, precision, from, to, seed }) {
  const [n, k] = values.shape;
  const draw = sampler(device, seed);
  const random = randomSource(seed);
  const x = draw([m, k], dtype, from, (uniform) => (precision === "i8" ? 0.75 * Math.round(1.4 * random()) : uniform));
  const bias = draw([n], dtype);
  const want = Dense.from([m, n], ([row, line]) => {
    let sum = bias.dense.values[line];
    for (let i = 0; i < k; i++) sum += x.dense.values[row * k + i] * values.values[line * k + i];
    return sum;
  });
  const options = { bias: bias.tensor, out: placed(device, [m, n], dtype, to), precision };
  assertClose(linear(x.tensor, weight, options), want, (precision === "f32" ? TOLERANCES : ROUNDED)[dtype]);
}

const CALL = {
  m: fc.oneof(fc.constant(1), size(8), size(80, 40)),
  dtype: fc.constantFrom("f32", "f16", "f32", "f16", "bf16", "f64"),
  precision: fc.constantFrom(undefined, undefined, "i8", "f32"),
  from: placement,
  to: placement,
  seed,
};

onMostDevices("linear on quantized weights", (device) => {
  for (const [index, name] of Object.keys(CHECKPOINTS).entries()) {
    test(`${name}, as its tool packed it`, () => {
      checkProperty(device, 1, varied(index, CALL), (call) => {
        const weight = importWeight(checkpoint(device, name, call.to));
        const { values, someValues } = fixture(name);
        const got = dequantize(weight);
        const kept = Array.from(got.readSync()).filter((_, i) => values || i % 31 === 0);
        assert.deepEqual(kept, (values ?? someValues).values);
        if (sweeps(device) || weight.order)
          checkLinear(device, weight, new Dense(got.shape, dequantize(weight, { dtype: "f64" }).readSync()), call);
      });
    });
  }

  test("gptq_v2 stores zero points as they are, and groupSize stands in for gIdx", () => {
    const { gIdx: _, ...source } = checkpoint(device, "gptq");
    const [first, second] = ["gptq", "gptq_v2"].map((format) => importWeight({ ...source, format, groupSize: 64 }));
    assert.deepEqual(Array.from(dequantize(first).readSync()), fixture("gptq").values.values);
    assert.deepEqual(
      second.zeroPoint.readSync().map((zero) => zero + 1),
      first.zeroPoint.readSync(),
    );
  });

  if (!sweeps(device)) return;
  const kernels = [...UNPACKING_ALGORITHMS, DEQUANTIZING.codes].filter(
    ({ name }) => name.startsWith("host") === (device.kind === "cpu"),
  );
  for (const [index, algorithm] of kernels.entries()) {
    test(`${algorithm.name} unpacks levels and zero points`, (context) => {
      context.mock.method(algorithm, "cost", () => 0);
      const plan = context.mock.method(algorithm, "plan");
      const formats = fc.constantFrom(
        { format: "nf4" },
        { format: "nvfp4" },
        { format: "int4", symmetric: false },
        { format: "int8", symmetric: false },
      );
      const layer = { options: formats, block: fc.constantFrom(16, 32, 64, 128, 256), blocks: size(3), n: size(20) };
      const m = algorithm.name.endsWith("gemv") ? fc.constant(1) : size(20);
      checkProperty(device, 1, varied(index, { ...CALL, ...layer, m }), ({ options, block, blocks, n, ...call }) => {
        // No other test has these sizes, so none has left a plan for them.
        const shape = [41 + 4 * n + index, blocks * Math.max(block, 32)];
        const weight = quantize(sampler(device, call.seed + 2)(shape, "f32").tensor, { ...options, block });
        checkLinear(device, weight, unpack(weight).values, { ...call, dtype: "f16", precision: undefined });
      });
      assert.ok(plan.mock.callCount() > 0);
    });
  }

  for (const [index, formats] of [["int8", "int4"], ["e4m3", "e5m2", "nf4"], ["mxfp4"], ["nvfp4"]].entries()) {
    test(`${formats.join(", ")}, as quantize gives it`, () => {
      const blocks = [16, 32, 64, 128, 256, [2, 64]].map((block) => ({ block }));
      const layer = {
        format: fc.constantFrom(...formats),
        n: size(40),
        k: fc.constantFrom(40, 96, 256, 384, 512),
        granularity: fc.constantFrom({ axis: 0 }, { axis: 1 }, ...blocks),
        symmetric: index === 0 ? fc.boolean() : fc.constant(true),
      };
      checkProperty(device, 1, varied(index, { ...CALL, ...layer }), (call) => {
        const { tensor } = sampler(device, call.seed + 2)([call.n, call.k], "f32");
        const weight = quantize(tensor, { format: call.format, symmetric: call.symmetric, ...call.granularity });
        checkLinear(device, weight, unpack(weight).values, call);
      });
    });
  }
});

test("4-bit layers of a real size are one launch that unpacks in registers", async () => {
  const device = openDevice("emulator", { target: "sm_80", execute: false });
  for (const options of [{ format: "int4", block: 128, symmetric: false }, { format: "nf4" }]) {
    const weight = quantize(device.empty({ shape: [4096, 4096], dtype: "f16" }), options);
    for (const m of [1, 16]) {
      const launches = await device.record(() => linear(device.empty({ shape: [m, 4096], dtype: "f16" }), weight));
      assert.match(launches.map(({ algorithm }) => algorithm).join(), /^unpacking[^,]*$/);
    }
  }
  device.dispose();
});

test("importWeight refuses what is not a whole layer", () => {
  const device = openDevice("emulator");
  const [gptq, awq, nested] = ["gptq", "awq", "nf4 nested"].map((name) => checkpoint(device, name));
  const uneven = device.tensor(fixture("gptq").gIdx.values.with(95, 7), { shape: [96], dtype: "i32" });
  for (const [weight, code, pattern] of [
    [gptq.qweight, "INVALID_ARGUMENT", /importWeight: weight must be a plain object/],
    [{ ...gptq, format: "awq" }, "INVALID_SHAPE", /awq takes qweight \[in, out \/ 8\]/],
    [{ ...gptq, qzeros: undefined }, "INVALID_ARGUMENT", /qzeros must be a tensor/],
    [{ ...gptq, gIdx: uneven }, "UNSUPPORTED", /gIdx must put 64 columns/],
    [{ ...awq, groupSize: 32 }, "INVALID_SHAPE", /do not make 2 groups of 32/],
    [{ ...nested, shape: [66, 256] }, "INVALID_SHAPE", /weight must be/],
    [{ ...nested, nestedOffset: undefined }, "INVALID_ARGUMENT", /nestedOffset/],
    [{ ...nested, nestedBlocksize: 64 }, "INVALID_SHAPE", /nestedAbsmax must be \[5\]/],
    [{ ...nested, blocksize: 128 }, "INVALID_SHAPE", /absmax must be \[134\]/],
  ])
    assertThrows(() => importWeight(weight), code, pattern);
  assertThrows(() => linear(device.empty({ shape: [64] }), importWeight(awq)), "INVALID_SHAPE", /must agree on in/);
  device.dispose();
});
