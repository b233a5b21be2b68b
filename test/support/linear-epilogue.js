// `linear`'s batch norm and residual with each kind of weight, against sums in float64.
import { dequantize, formula, linear, quantize } from "warpsmith";
import { Dense, sumOver } from "./arrays.js";
import { BLOCK_DTYPES, blockSizeOf, quantized } from "./blocks.js";
import { sampleStage } from "./epilogue.js";
import { assertClose, randomSource, sampler, TOLERANCES } from "./tensors.js";

const SCHEMES = {
  nvfp4: {},
  mxfp4: {},
  nf4: {},
  int4: { block: 32, symmetric: false },
  int8: { axis: 0 },
  e4m3: { axis: 0 },
};
export const KINDS = ["float", ...Object.keys(SCHEMES), ...BLOCK_DTYPES];
const GATING = formula((sum, other) => sum.mul(other).add(1));

function weightOf(device, kind, shape, dtype, sample, seed) {
  if (BLOCK_DTYPES.includes(kind)) return quantized(device, shape, kind, "whole", seed);
  if (kind === "float") return sample(shape, dtype);
  const tensor = quantize(sample(shape, "f32").tensor, { format: kind, ...SCHEMES[kind] });
  return { tensor, dense: new Dense(shape, dequantize(tensor).readSync()) };
}

/** The seed draws the dtype, the number of rows and the options. */
export function checkLinear(device, kind, seed) {
  const random = randomSource(Math.imul(seed, 0x9e3779b1));
  const pick = (...list) => list[Math.floor(Math.abs(random()) * list.length) % list.length];
  const sample = sampler(device, seed);
  const dtype = pick("f32", "f16", "bf16");
  const [rows, n, k] = [pick([], [1], [3], [2, 6], [70]), pick(21, 24), Math.max(64, blockSizeOf(kind))];
  const shape = [...rows, n];
  const use = pick("none", "whole", "row", "out", "formula");
  const x = sample([...rows, k], dtype);
  const weight = weightOf(device, kind, [n, k], dtype, sample, seed);
  const residual =
    use === "none" ? undefined : sample(use === "row" ? [n] : shape, pick(dtype, "f32"), pick("contiguous", "offset"));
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
