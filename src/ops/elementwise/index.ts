import { checkOptions } from "../../core/check.js";
import { checkDType, type DType, isBlock } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { checkLayout, isDense, type Layout, layoutOf } from "../../core/shapes.js";
import { type Activation, applyActivation, checkActivation, kernelNameOf } from "../../engines/activation.js";
import { checkReal, type OutOption } from "../../engines/checks.js";
import { SWIGLU } from "../../engines/map/formulas.js";
import { COPY, type MapFormula, planMap } from "../../engines/map/index.js";
import { operator, type Planned } from "../../runtime/operator.js";
import { checkView, type View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { planBlockCopy } from "../quant/unpack/copy.js";
import { planOnFloats } from "./operands.js";

export { add, type BinaryOperation, binary, div, mul, sub } from "./binary.js";
export { type ClampOptions, clamp, compare, select } from "./compare.js";
export { map } from "./map.js";
export { type UnaryOperation, unary } from "./unary.js";

const runActivate = operator(
  "activate",
  ["x", "activation"],
  (planner, x: View, name: Activation, options: Planned<OutOption>) => {
    const activation = checkActivation("activation", name);
    const formula: MapFormula = {
      name: kernelNameOf(activation),
      variant: activation,
      apply: ([value]) => applyActivation(activation, value),
    };
    return planOnFloats(planner, formula, [checkReal("x", x)], options);
  },
);

/**
 * Applies an activation function to each element.
 *
 * @example
 * const y = activate(x, "gelu");
 */
export function activate(x: Tensor, activation: Activation, options: OutOption = {}): Tensor {
  return runActivate(x, activation, options);
}

const runSwiglu = operator("swiglu", ["gate", "up"], (planner, gate: View, up: View, options: Planned<OutOption>) =>
  planOnFloats(planner, SWIGLU, [checkReal("gate", gate), checkReal("up", up)], options),
);

/**
 * silu(gate) × up, with broadcasting.
 *
 * @example
 * const both = linear(x, gateAndUp);
 * const inner = swiglu(both.slice(-1, 0, width), both.slice(-1, width));
 */
export function swiglu(gate: Tensor, up: Tensor, options: OutOption = {}): Tensor {
  return runSwiglu(gate, up, options);
}

export interface CopyOptions extends OutOption {
  /** Default: that of `x`. */
  readonly dtype?: DType;
  /** Default: that of `x`. */
  readonly layout?: Layout;
}

const runCopy = operator("copy", ["x"], (planner, x: View, options: Planned<CopyOptions>) => {
  const { out, dtype, layout } = checkOptions("the options", options, ["dtype", "layout", "out"]);
  if (isBlock(x.dtype) && (dtype ?? x.dtype) === x.dtype && layout === undefined) return planBlockCopy(planner, x, out);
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
  const result = planner.result(spec, out, { inPlace: [x] });
  planMap(planner, COPY, result, [x.broadcast("x", shape)]);
  return result;
});

/**
 * Copies a tensor or view, with a change of dtype or layout if asked. With `out` it fills that, broadcasting `x`.
 *
 * @example
 * const half = copy(image, { dtype: "f16", layout: "channels-last" });
 */
export function copy(x: Tensor, options: CopyOptions = {}): Tensor {
  return runCopy(x, options);
}
