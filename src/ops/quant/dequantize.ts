import { BLOCK_DTYPES } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { defineOperator, type Tensor } from "../../runtime/operator/index.js";
import { addConverted, type ConversionOptions } from "./conversion.js";
import { planValues } from "./values.js";
import { checkWeights, isQuantized, type Quantized } from "./weights.js";

export type { ConversionOptions };

/**
 * The values of what `quantize` or `importWeight` gave, or of a tensor in one of GGML's block formats. In f32 the
 * latter are GGML's values, bit for bit.
 *
 * @example
 * const weight = dequantize(quantized, { dtype: "bf16" });
 */
export const dequantize: (t: Tensor | Quantized, options?: ConversionOptions) => Tensor = defineOperator({
  name: "dequantize",
  parameters: ["t"],
  options: ["dtype", "out"],
  infer(results, t, options) {
    const weights = checkWeights("t", t);
    const { data, shape } = weights;
    if (!isQuantized(weights))
      fail(
        "INVALID_ARGUMENT",
        `t is ${data.dtype}, and must be one of ${BLOCK_DTYPES.join(", ")}, or what quantize gave; copy converts the others`,
      );
    return { result: addConverted(results, data, shape, options), weights };
  },
  plan: (planner, { result, weights }) => planValues(planner, weights, result),
  examples: [
    "7x256:q6_k",
    "2x3x96:q4_1 dtype=bf16",
    '{"format":"int4","codes":"@9x35:u8","scale":"@9x3","zeroPoint":"@9x3:u8:0..15","block":32}',
    '{"format":"e4m3","codes":"@9x45:e4m3","scale":"@1x45","axis":1} dtype=f16',
    '{"format":"int8","codes":"@9x1:i8","scale":"@1x1","order":"@1:i32"}',
  ],
  workloads: [{ call: "14336x4096:q4_k dtype=bf16" }],
});
