// What the elementwise operators share: the shape and layout of the result, and its plan.
import { checkOptions } from "../../core/check.js";
import type { DType } from "../../core/dtypes.js";
import { layoutOf, sameShape } from "../../core/shapes.js";
import { checkBroadcast, type OutOption } from "../../engines/checks.js";
import { type MapFormula, planMap } from "../../engines/map/index.js";
import type { Int } from "../../kernel.js";
import type { Planned } from "../../runtime/operator.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import type { TensorSpec } from "../../runtime/tensor-spec.js";
import { checkOut, floatDTypeOf, holds, type Operand, tensorsAmong } from "../numeric.js";

/** A formula in an integer type that every operand fits. */
export function onIntegers(
  name: string,
  operands: readonly Operand[],
  apply: (inputs: readonly Int[]) => Int,
): MapFormula {
  const isWide = operands.some((it) =>
    typeof it === "number" ? !holds("i32", it) : it.dtype === "u32" || it.dtype === "i64",
  );
  return { name, integers: { type: isWide ? "i64" : "i32", apply } };
}

/** The shape that the operands broadcast to, and the layout of the first that has it. */
export function resultSpecOf(operands: readonly Operand[], dtype: DType): TensorSpec {
  const tensors = tensorsAmong(operands);
  const shape = tensors.map((view) => view.shape).reduce((a, b) => checkBroadcast("the inputs", a, b));
  // An input that is broadcast, such as a bias, says nothing about the layout.
  const model =
    tensors.find((view) => sameShape(view.shape, shape)) ?? tensors.find((view) => view.rank === shape.length);
  return { shape, dtype, layout: model && layoutOf(model) };
}

export function planElementwise(
  planner: Planner,
  formula: MapFormula,
  operands: readonly Operand[],
  dtype: DType,
  options: Planned<OutOption>,
): View {
  const out = checkOut("out", checkOptions("the options", options, ["out"]).out, dtype);
  const result = planner.result(resultSpecOf(operands, dtype), out, { inPlace: tensorsAmong(operands) });
  planMap(planner, formula, result, operands);
  return result;
}

/** For a formula that takes only floats. The result has the dtype that they promote to. */
export function planOnFloats(
  planner: Planner,
  formula: MapFormula,
  operands: readonly View[],
  options: Planned<OutOption>,
): View {
  return planElementwise(planner, formula, operands, floatDTypeOf(operands) ?? "f32", options);
}
