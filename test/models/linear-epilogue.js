// `linear`'s batch norm and residual, with every kind of weight and under each algorithm that can take it.
import assert from "node:assert/strict";
import { test } from "node:test";
import { linear, openDevice, quantize } from "warpsmith";
import { prefer } from "../support/choices.js";
import { checkLinear, KINDS } from "../support/linear-epilogue.js";
import { assertClose } from "../support/tensors.js";

const SEED = Number(process.env.WARPSMITH_TEST_SEED ?? 1);
const SCALE = Number(process.env.WARPSMITH_TEST_SCALE ?? 1);
const ON_GPUS = [
  "unpacking-gemv",
  "unpacking-skinny-tensor-core",
  "unpacking-tensor-core",
  "unpacking-fma",
  "dense",
  "dequantized",
];
const CASES = [
  ["cpu", { threads: 1 }, ["host-unpacking-gemv", "host-unpacking-product"], 1],
  ["emulator", { target: "sm_80" }, ON_GPUS, 3],
  ["emulator", { target: "sm_90a" }, ON_GPUS, 6],
];

// On the emulator each algorithm gets a share of the kinds, and always nvfp4, whose global scale joins the epilogue.
for (const [kind, options, algorithms, stride] of CASES)
  for (const [place, algorithm] of algorithms.entries())
    test(`${algorithm} on ${options.target ?? kind}`, () => {
      const device = openDevice(kind, options);
      prefer(device, { algorithm: `quant/${algorithm}` });
      for (let round = SEED; round < SEED + SCALE; round++)
        for (const [i, weights] of KINDS.entries())
          if (weights === "nvfp4" || (i + place + round) % stride === 0)
            device.scope(() => checkLinear(device, weights, 1000 * round + 100 * place + 20 * stride + i));
      device.dispose();
    });

test("lines beyond f16's range, which a GPU stores twice, add a residual that is also out only once", async () => {
  const device = openDevice("emulator", { target: "sm_80" });
  prefer(device, { algorithm: "quant/unpacking-tensor-core" });
  const filled = (shape, value, dtype) => device.tensor(new Array(shape[0] * shape[1]).fill(value), { shape, dtype });
  const weight = quantize(filled([8, 64], 7 * 1024, "f32"), { format: "int4", block: 32 });
  const residual = filled([2, 8], 1, "f16");
  const launches = await device.record(() =>
    linear(filled([2, 64], 2 ** -12, "f16"), weight, { residual, out: residual }),
  );
  assert.match(launches.at(-1).name, /^redo/);
  assertClose(residual, { shape: [2, 8], values: new Array(16).fill(113) });
  device.dispose();
});
