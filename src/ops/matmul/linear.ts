import { fail } from "../../core/errors.js";
import { sameShape, showShape } from "../../core/shapes.js";
import { type Activation, checkActivation } from "../../engines/activation.js";
import {
  checkLayerPrecision,
  checkOptionalReal,
  checkReal,
  type LayerPrecisionOption,
  type OutOption,
} from "../../engines/checks.js";
import { type BatchNorm, checkStage, NO_EPILOGUE } from "../../engines/epilogue.js";
import type { DeviceBuffer } from "../../runtime/memory/buffer.js";
import { defineOperator, type Planned, type Results, type Tensor, type View } from "../../runtime/operator/index.js";
import { checkWeightsFor, formatName, type Quantized, type Weights } from "../quant/weights.js";
import { planLayer } from "./layer.js";

export interface LinearOptions extends OutOption, LayerPrecisionOption {
  /** One value per column of the result, in the input's dtype or f32. */
  readonly bias?: Tensor;
  /** With one value per column of the result, as for `conv`. */
  readonly batchNorm?: BatchNorm;
  /** Added after the batch norm and before the activation. It may be `out` itself. */
  readonly residual?: Tensor;
  readonly activation?: Activation;
  /** Holds the partial sums of split-K, and any weights that are dequantized first. Default: from the pool. */
  readonly workspace?: DeviceBuffer;
}

export interface GatedLinearOptions extends OutOption, LayerPrecisionOption {
  /** Default `"silu"`, which makes SwiGLU. `"gelu-tanh"` makes Gemma's GeGLU. */
  readonly activation?: Activation;
  /** Default: from the pool. */
  readonly workspace?: DeviceBuffer;
}

function checkMatrix(name: string, value: unknown, x: View): Weights {
  const weights = checkWeightsFor(name, value, checkReal("x", x).dtype);
  const { shape } = weights;
  if (shape.length === 2 && x.shape.at(-1) === shape[1]) return weights;
  return fail(
    "INVALID_SHAPE",
    `x [..., in] and ${name} [out, in] must agree on in, got ${showShape(x.shape)} and ${showShape(shape)}`,
  );
}

/** Declares the result of a layer with `n` outputs. A lone vector becomes one row. */
function inferRows(
  results: Results,
  x: View,
  n: number,
  options: Planned<OutOption & LayerPrecisionOption>,
  residual?: View,
) {
  const spec = { shape: x.shape.with(-1, n), dtype: x.dtype };
  const result = results.add(spec, checkOptionalReal("out", options.out), { inPlace: [residual] });
  const [rows, output] = [x, result].map((view) => (view.rank === 1 ? view.unsqueeze(0) : view));
  return { result, x: rows, output, precision: checkLayerPrecision(options) };
}

/** The words for random int4 weights `[21, 64]` with zero points. */
const INT4 = '{"format":"int4","codes":"@21x32:u8","scale":"@21x2:0..0.1","zeroPoint":"@21x2:u8:0..15","block":32}';

/**
 * activation(x · weightᵀ + bias + residual), where `weight` is `[out, in]` and may be a narrower float than `x`, or
 * quantized. Against such weights the activations keep at least 15 bits in each block, unless `precision` is `"i8"`.
 *
 * @example
 * const hidden = linear(x, weight, { bias, activation: "gelu" });
 */
export const linear: (x: Tensor, weight: Tensor | Quantized, options?: LinearOptions) => Tensor = defineOperator({
  name: "linear",
  parameters: ["x", "weight"],
  options: ["bias", "batchNorm", "residual", "activation", "precision", "out", "workspace"],
  infer(results, x, weight, options) {
    const weights = [checkMatrix("weight", weight, x)];
    const [n] = weights[0].shape;
    const residual = checkOptionalReal("residual", options.residual);
    const rows = inferRows(results, x, n, options, residual);
    const addend = residual?.broadcast("residual", rows.result.shape).broadcast("residual", rows.output.shape);
    const epilogue = { ...checkStage(options, n, x.dtype), addend };
    return { weights, epilogue, mayBeInPlace: options.out !== undefined, ...rows };
  },
  plan: (planner, layer) => planLayer(planner, layer),
  examples: [
    "136x128 136x128 bias=@136 activation=relu",
    "4x512 96x512 residual=@4x96 batchNorm.scale=@96 batchNorm.shift=@96",
    "16x512 96x512",
    "1x43 29x43:e4m3",
    "37x43 29x43:e5m2",
    "1x256 21x256:q4_k precision=f32",
    "37x96 21x96:q8_0 precision=f32 residual=@37x21",
    "5x96:f16 21x96:q5_1",
    `3x64:f16 ${INT4} bias=@21:f32`,
    '3x40 {"format":"e4m3","codes":"@21x40:e4m3","scale":"@21x1","axis":0} precision=f32',
    '2x64 {"format":"int8","codes":"@21x64:i8","scale":"@1x1:0..0.01","order":"@64:i32:0..63"} precision=f32',
  ],
  workloads: [
    {
      call: "4096x4096 4096x4096",
      code: { title: "Matmul 4096³", rules: ["tensor-cores", "async-copies", "dense-main-loop"] },
    },
    {
      call: "16x4096 4096x4096",
      code: { title: "Matmul 16×4096×4096", rules: ["tensor-cores", "wide-accesses", "fewest-bytes"] },
    },
    { call: "1x4096 14336x4096:q4_k", code: { title: "q4_k `linear`", rules: ["wide-accesses", "fewest-bytes"] } },
    { call: "128x768 3072x768", on: "cpu", suite: "products" },
    {
      call: "128x768 3072x768 bias=@3072 activation=silu",
      demo: {
        title: "linear + SiLU",
        small: "16x64 128x64 bias=@128 activation=silu",
        flops: ([m, k], [n]) => 2 * m * k * n,
      },
    },
    // Against quantized weights, the CPU keeps only 15 bits of each block of activations.
    { call: "1x2048 2048x2048:q4_k", demo: { title: "linear, q4_k", small: "1x256 32x256:q4_k", tolerance: 2 ** -13 } },
  ],
});

/**
 * activation(x · gateᵀ) × (x · upᵀ): the first half of a transformer's feed-forward layer. The weights are as for
 * `linear`, and have one shape, and one dtype or format. One kernel does all of it where that is possible and faster.
 *
 * @example
 * const update = linear(gatedLinear(x, gate, up), down);
 */
export const gatedLinear: (
  x: Tensor,
  gate: Tensor | Quantized,
  up: Tensor | Quantized,
  options?: GatedLinearOptions,
) => Tensor = defineOperator({
  name: "gatedLinear",
  parameters: ["x", "gate", "up"],
  options: ["activation", "precision", "out", "workspace"],
  infer(results, x, gate, up, options) {
    const weights = [checkMatrix("gate", gate, x), checkMatrix("up", up, x)];
    const formats = weights.map(formatName);
    const shapes = weights.map(({ shape }) => shape);
    if (formats[0] !== formats[1])
      fail("INVALID_ARGUMENT", `gate is ${formats[0]} and up is ${formats[1]}; for two formats use linear and swiglu`);
    if (!sameShape(shapes[0], shapes[1]))
      fail("INVALID_SHAPE", `gate and up must have one shape, got ${shapes.map(showShape).join(" and ")}`);
    const activation = checkActivation("activation", options.activation ?? "silu");
    return { weights, gate: activation, epilogue: NO_EPILOGUE, ...inferRows(results, x, shapes[0][0], options) };
  },
  plan: (planner, layer) => planLayer(planner, layer),
  examples: [
    "5x64 21x64 21x64",
    "3x45 21x45 21x45 activation=gelu-tanh",
    "1x256 21x256:q6_k 21x256:q6_k precision=f32",
    "9x96:f16 21x96:q4_0 21x96:q4_0",
    `3x64 ${INT4} ${INT4} precision=f32`,
  ],
  workloads: [{ call: "1x4096 14336x4096:q4_k 14336x4096:q4_k" }],
});
