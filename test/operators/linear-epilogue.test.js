// `linear`'s batch norm and residual, with each kind of weight.
import { test } from "node:test";
import { dequantize, formula, linear, quantize } from "warpsmith";
import { Dense, sumOver } from "../support/arrays.js";
import { BLOCK_DTYPES, blockSizeOf, quantized } from "../support/blocks.js";
import { onEachDevice } from "../support/devices.js";
import { sampleStage } from "../support/epilogue.js";
import { assertClose, assertThrows, randomSource, sampler, TOLERANCES } from "../support/tensors.js";

const SCHEMES = {
  nvfp4: {},
  mxfp4: {},
  nf4: {},
  int4: { block: 32, symmetric: false },
  int8: { axis: 0 },
  e4m3: { axis: 0 },
};
const KINDS = ["float", ...Object.keys(SCHEMES), ...BLOCK_DTYPES];
const GATING = formula((sum, other) => sum.mul(other).add(1));
const SEED = Number(process.env.WARPSMITH_TEST_SEED ?? 1);
const SCALE = Number(process.env.WARPSMITH_TEST_SCALE ?? 1);

onEachDevice("linear's epilogue", (device) => {
  function weightOf(kind, shape, dtype, sample, seed) {
    if (BLOCK_DTYPES.includes(kind)) return quantized(device, shape, kind, "whole", seed);
    if (kind === "float") return sample(shape, dtype);
    const tensor = quantize(sample(shape, "f32").tensor, { format: kind, ...SCHEMES[kind] });
    return { tensor, dense: new Dense(shape, dequantize(tensor).readSync()) };
  }

  function check(kind, seed) {
    const random = randomSource(Math.imul(seed, 0x9e3779b1));
    const pick = (...list) => list[Math.floor(Math.abs(random()) * list.length) % list.length];
    const sample = sampler(device, seed);
    const dtype = pick("f32", "f16", "bf16");
    const [rows, n, k] = [pick([], [1], [3], [2, 6], [70]), pick(21, 24), Math.max(64, blockSizeOf(kind))];
    const shape = [...rows, n];
    const use = pick("none", "whole", "row", "out", "formula");
    const x = sample([...rows, k], dtype);
    const weight = weightOf(kind, [n, k], dtype, sample, seed);
    const residual =
      use === "none"
        ? undefined
        : sample(use === "row" ? [n] : shape, pick(dtype, "f32"), pick("contiguous", "offset"));
    const norm = pick("none", "folded", "statistics", "affine");
    const activation = use === "formula" ? undefined : pick(undefined, "relu");
    const { options, apply } = sampleStage(
      sample,
      { bias: pick(true, false), norm, wide: pick(true, false), activation },
      n,
      dtype,
    );
    const got = linear(x.tensor, weight.tensor, {
      ...options,
      residual: residual?.tensor,
      ...(use === "formula" && { activation: GATING }),
      ...(use === "out" && { out: residual.tensor }),
      ...(kind !== "float" && dtype === "f32" && { precision: "f32" }),
    });
    const values = Array.from({ length: (x.dense.values.length / k) * n }, (_, i) => {
      const [row, column] = [Math.floor(i / n), i % n];
      const sum = sumOver([k], ([j]) => x.dense.values[row * k + j] * weight.dense.values[column * k + j]);
      const other = residual?.dense.values[use === "row" ? column : i];
      return use === "formula" ? apply(sum, column) * other + 1 : apply(sum, column, other);
    });
    assertClose(got, { shape, values }, (kind === "float" ? 1 : 4) * TOLERANCES[dtype]);
  }

  // Each device starts at another kind, and a scale of 5 reaches them all.
  const start = SEED + `${device.kind}${device.info.emitter}${device.info.target}`.length;
  for (let i = 0; i < 3 * SCALE; i++) {
    const kind = KINDS[(start + i) % KINDS.length];
    test(`${kind} weights, case ${i}`, () => device.scope(() => check(kind, 1000 * start + i)));
  }

  test("lines beyond f16's range, which a GPU does twice, add a residual that is also out only once", () =>
    device.scope(() => {
      const filled = (shape, value, dtype) =>
        device.tensor(new Array(shape[0] * shape[1]).fill(value), { shape, dtype });
      const weight = quantize(filled([8, 64], 7 * 1024, "f32"), { format: "int4", block: 32 });
      const residual = filled([40, 8], 1, "f16");
      linear(filled([40, 64], 2 ** -12, "f16"), weight, { residual, out: residual });
      assertClose(residual, { shape: [40, 8], values: new Array(320).fill(113) });
    }));

  test("a residual must broadcast to the result", () =>
    device.scope(() => {
      const [x, weight] = [2, 3].map((rows) => device.zeros({ shape: [rows, 4] }));
      assertThrows(() => linear(x, weight, { residual: x }), "INVALID_SHAPE", /residual/);
    }));
});
