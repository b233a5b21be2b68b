import { checkOptions } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { checkReal, checkTyped } from "../../engines/checks.js";
import { defineOperator, type Planned, type Tensor, type View } from "../../runtime/operator/index.js";
import type { TensorSpec } from "../../runtime/tensor-spec.js";
import { CODECS } from "./schemes/codecs.js";
import { planEncode, refuseNans } from "./schemes/plans.js";
import {
  checkCodesShape,
  checkRequest,
  isDynamic,
  PARAMETER_NAMES,
  type ParameterName,
  planMissing,
  QUANTIZATION_KEYS,
  type QuantizationOptions,
  quantizationFor,
} from "./schemes/request.js";
import { planRowwise } from "./schemes/rowwise.js";
import { QUANTIZED_KEYS, type Quantized } from "./weights.js";

export type { QuantizationFormat } from "./schemes/codecs.js";
export type { Quantized };

export interface QuantizeOptions extends QuantizationOptions {
  /** With `false`, what is too large becomes infinity in e5m2 and NaN in e4m3, as in a cast. Default `true`. */
  readonly saturate?: boolean;
  /** Tensors to write into, such as an earlier result. */
  readonly out?: Partial<Omit<Quantized, "order">>;
}

const OUT_KEYS = QUANTIZED_KEYS.filter((key) => key !== "order");

/**
 * Rounds to a narrow format, with a scale for the whole tensor, each channel or each block. The result holds any
 * parameters that were given, and not copies of them.
 *
 * @example
 * const { codes, scale } = quantize(tokens, { format: "e4m3", axis: 0 });
 */
export const quantize: (x: Tensor, options: QuantizeOptions) => Quantized = defineOperator({
  name: "quantize",
  parameters: ["x"],
  options: [...QUANTIZATION_KEYS, "saturate", "out"],
  infer(results, x, options) {
    const { out = {} } = options;
    checkOptions("out", out as Planned<Quantized>, OUT_KEYS);
    const request = checkRequest(checkReal("x", x), options);
    const result: Record<string, unknown> = {};
    const allocate = (spec: TensorSpec, key: "codes" | ParameterName): View => {
      const name = `out.${key}`;
      if (out[key] !== undefined) checkTyped(name, out[key], [spec.dtype ?? "f32"]);
      const view = results.add(spec, out[key], { name });
      result[key] = view;
      return view;
    };
    const quantization = quantizationFor(request, allocate);
    const { format } = request.scheme;
    const codes = allocate({ shape: checkCodesShape(format, request.blocks), dtype: CODECS[format].dtype }, "codes");
    for (const key of ["format", "axis", "block", ...PARAMETER_NAMES] as const)
      if (options[key] !== undefined) result[key] = options[key];
    const unused = PARAMETER_NAMES.find((key) => out[key] !== undefined && !result[key]);
    if (unused) fail("INVALID_ARGUMENT", `out.${unused} is given, but these options make none`);
    return { result, x, request, quantization, codes };
  },
  plan(planner, { x, request, quantization, codes }) {
    if (!isDynamic(request)) refuseNans(planner, request.scheme, x);
    else if (planRowwise(planner, quantization, x, codes)) return;
    planMissing(planner, request, quantization, x);
    planEncode(planner, quantization, x, codes);
  },
  examples: [
    "9x70 format=int8 axis=0",
    // Coarse values would fall exactly between two codes, where f32 and f64 arithmetic may round apart.
    "9x70:f32 format=int4 block=32 symmetric=false",
    "9x70 format=e4m3 block=4,32",
    "9x70 format=e5m2 scale=@1x1:f32:0.5..1 saturate=false",
    "9x70 format=int8 range.min=@1x1:-2..-1 range.max=@1x1:1..2",
    "5x70 format=nf4",
    "5x70 format=mxfp4",
    "5x70 format=nvfp4",
  ],
  workloads: [{ call: "16384x4096 format=e4m3 axis=0" }],
});
