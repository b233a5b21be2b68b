import { checkDType, type DType, isBlock } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { checkLayout, isDense, type Layout, layoutOf } from "../../core/shapes.js";
import type { OutOption } from "../../engines/checks.js";
import { COPY, planMap } from "../../engines/map/index.js";
import {
  checkView,
  checkWeight,
  defineOperator,
  type Planned,
  type Tensor,
  type View,
} from "../../runtime/operator/index.js";
import type { TensorSpec } from "../../runtime/tensor-spec.js";
import { planBlockCopy } from "../quant/copy.js";

export interface CopyOptions extends OutOption {
  /** Default: the dtype of `x`. */
  readonly dtype?: DType;
  /** Default: the layout of `x`. */
  readonly layout?: Layout;
}

function specOfCopy(x: View, { dtype, layout, out }: Planned<CopyOptions>): TensorSpec {
  if (isBlock(x.dtype) && (dtype ?? x.dtype) === x.dtype && layout === undefined) {
    if (out === undefined || checkWeight("out", out).dtype === x.dtype) return { shape: x.shape, dtype: x.dtype };
    fail("UNSUPPORTED", `x is ${x.dtype} and out is ${out.dtype}, but copy does not convert blocks; dequantize does`);
  }
  checkView("x", x);
  const shape = out === undefined ? x.shape : checkView("out", out).shape;
  const spec = {
    shape,
    dtype: checkDType("dtype", dtype ?? out?.dtype ?? x.dtype),
    layout: checkLayout(layout ?? layoutOf(out ?? x), shape),
  };
  if (out && (spec.dtype !== out.dtype || (spec.layout !== layoutOf(out) && !isDense(out, spec.layout)))) {
    fail(
      "INVALID_ARGUMENT",
      `out is ${out.dtype} and ${layoutOf(out)}, but the options ask for ${spec.dtype} and ${spec.layout}`,
    );
  }
  return spec;
}

/**
 * Copies a tensor or view, with a change of dtype or layout if asked. With `out` it fills that, broadcasting `x`.
 *
 * @example
 * const half = copy(image, { dtype: "f16", layout: "channels-last" });
 */
export const copy: (x: Tensor, options?: CopyOptions) => Tensor = defineOperator({
  name: "copy",
  parameters: ["x"],
  options: ["dtype", "layout", "out"],
  infer(results, x, options) {
    const result = results.add(specOfCopy(checkWeight("x", x), options), options.out, { inPlace: [x] });
    return { result, source: isBlock(x.dtype) ? x : x.broadcast("x", result.shape) };
  },
  plan(planner, { result, source }) {
    if (isBlock(source.dtype)) planBlockCopy(planner, result, source);
    else planMap(planner, COPY, result, [source]);
  },
  examples: [
    "37x200 dtype=f16",
    "2x37x9x9 layout=channels-last",
    "37x9:i32:-999..999 dtype=f32",
    "37x9:-99..99 dtype=i8",
    "9 out=@5x9",
    "3x64:q8_0",
  ],
  workloads: [
    { call: "32x256x56x56 layout=channels-last" },
    { call: "1000x2000:transposed", demo: { title: "copy, transposed", small: "24x72:transposed" } },
  ],
});
