import { checkOptions } from "../../core/check.js";
import { fail, isPlainObject } from "../../core/errors.js";
import { checkReal, checkTyped } from "../../engines/checks.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import type { TensorSpec } from "../../runtime/tensor-spec.js";
import { type ConversionOptions, dequantizeBlocks, resultFor } from "../embedding/index.js";
import { CODECS } from "./codecs.js";
import {
  checkCodesShape,
  checkQuantized,
  checkRequest,
  PARAMETER_NAMES,
  QUANTIZATION_KEYS,
  QUANTIZED_KEYS,
  type QuantizationOptions,
  type Quantized,
} from "./options.js";
import { planValues } from "./order.js";
import { planEncode, refuseNans } from "./plans.js";
import { planRowwise } from "./rowwise.js";

export interface QuantizeOptions extends QuantizationOptions {
  /** With `false`, what is too large becomes infinity in e5m2 and NaN in e4m3, as in a cast. Default `true`. */
  readonly saturate?: boolean;
  /** Tensors to write into, such as an earlier result. */
  readonly out?: Partial<Omit<Quantized, "order">>;
}

const runQuantize = operator("quantize", ["x"], (planner, x: View, options: Planned<QuantizeOptions>) => {
  const { out = {} } = checkOptions("the options", options, [...QUANTIZATION_KEYS, "saturate", "out"]);
  checkOptions(
    "out",
    out as Planned<Quantized>,
    QUANTIZED_KEYS.filter((key) => key !== "order"),
  );
  const results: Record<string, View> = {};
  const allocate = (spec: TensorSpec, key: "codes" | (typeof PARAMETER_NAMES)[number]): View => {
    const name = `out.${key}`;
    const given = out[key];
    if (given !== undefined) checkTyped(name, given, [spec.dtype ?? "f32"]);
    results[key] = planner.result(spec, given, { name });
    return results[key];
  };
  const request = checkRequest(planner, checkReal("x", x), options, allocate);
  const { format } = request.scheme;
  const codes = allocate({ shape: checkCodesShape(format, request.blocks), dtype: CODECS[format].dtype }, "codes");
  const unused = PARAMETER_NAMES.find((key) => out[key] !== undefined && !results[key] && !options[key]);
  if (unused) fail("INVALID_ARGUMENT", `out.${unused} is given, but these options make none`);
  if (!request.isDynamic) refuseNans(planner, request.scheme, x);
  if (!request.isDynamic || !planRowwise(planner, request, x, codes)) {
    request.fit();
    planEncode(planner, request, x, codes);
  }
  return results;
});

/**
 * Rounds to a narrow format, with a scale for the whole tensor, each channel or each block. The result holds any
 * parameters that were given, and not copies of them.
 *
 * @example
 * const { codes, scale } = quantize(tokens, { format: "e4m3", axis: 0 });
 */
export function quantize(x: Tensor, options: QuantizeOptions): Quantized {
  const result: Record<string, unknown> = runQuantize(x, options);
  for (const key of ["format", "axis", "block", ...PARAMETER_NAMES] as const)
    if (options[key] !== undefined) result[key] = options[key];
  return result as unknown as Quantized;
}

const runDequantize = operator(
  "dequantize",
  ["t.codes", "t"],
  (planner, _: View, t: Planned<Quantized>, options: Planned<ConversionOptions>) => {
    const stored = checkQuantized("t", t);
    const result = resultFor(planner, stored.codes, stored.blocks.shape, options);
    planValues(planner, stored, result);
    return result;
  },
);

/**
 * The values of what `quantize` or `importWeight` gave, or of a tensor in one of GGML's block formats. Those are
 * GGML's, bit for bit in f32.
 *
 * @example
 * const weight = dequantize(quantized, { dtype: "bf16" });
 */
export function dequantize(t: Tensor | Quantized, options: ConversionOptions = {}): Tensor {
  return isPlainObject(t) ? runDequantize(t.codes, t, options) : dequantizeBlocks(t, options);
}
