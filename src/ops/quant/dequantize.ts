import { BLOCK_DTYPES, isBlock } from "../../core/dtypes.js";
import { fail, isPlainObject } from "../../core/errors.js";
import { checkWeight, defineOperator, type Tensor, View } from "../../runtime/operator/index.js";
import { addConverted, type ConversionOptions } from "./conversion.js";
import { planLookup } from "./lookup/index.js";
import { planValues } from "./order.js";
import { checkQuantized, type Quantized } from "./schemes/request.js";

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
  infer(results, given, options) {
    const t = isPlainObject(given) ? checkQuantized("t", given) : checkWeight("t", given);
    if (!(t instanceof View)) return { result: addConverted(results, t.codes, t.blocks.shape, options), t };
    if (!isBlock(t.dtype))
      fail(
        "INVALID_ARGUMENT",
        `t is ${t.dtype}, and must be one of ${BLOCK_DTYPES.join(", ")}, or what quantize gave; copy converts the others`,
      );
    return { result: addConverted(results, t, t.shape, options), t };
  },
  plan(planner, { result, t }) {
    if (t instanceof View) planLookup(planner, t, undefined, result);
    else planValues(planner, t, result);
  },
  examples: [
    "7x256:q6_k",
    "2x3x96:q4_1 dtype=bf16",
    '{"format":"int4","codes":"@9x35:u8","scale":"@9x3","zeroPoint":"@9x3:u8:0..15","block":32}',
    '{"format":"e4m3","codes":"@9x45:e4m3","scale":"@1x45","axis":1} dtype=f16',
    '{"format":"int8","codes":"@9x1:i8","scale":"@1x1","order":"@1:i32"}',
  ],
  workloads: [{ call: "14336x4096:q4_k dtype=bf16" }],
});
