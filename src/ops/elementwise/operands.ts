// What the elementwise operators share: the shape and layout of the result, and its plan.
import type { DType } from "../../core/dtypes.js";
import { layoutOf, sameShape } from "../../core/shapes.js";
import { checkBroadcast } from "../../engines/checks.js";
import { UNARY, type UnaryName } from "../../engines/formula/functions.js";
import { type MapFormula, planMap } from "../../engines/map/index.js";
import type { IntegerFormula } from "../../engines/map/integers.js";
import type { Planner, Results, View } from "../../runtime/operator/index.js";
import type { TensorSpec } from "../../runtime/tensor-spec.js";
import { checkOut, floatDTypeOf, holds, isScalar, type Operand, tensorsAmong } from "../numeric.js";

/** A formula in an integer type that every operand fits. */
export function onIntegers(name: string, operands: readonly Operand[], apply: IntegerFormula): MapFormula {
  const isWide = operands.some((it) => (isScalar(it) ? !holds("i32", it) : it.dtype === "u32" || it.dtype === "i64"));
  return { name, integers: { type: isWide ? "i64" : "i32", apply } };
}

export function unaryFormula(name: UnaryName): MapFormula {
  return { name, apply: ([x]) => UNARY[name].apply(x) };
}

/** The shape that the operands broadcast to, and the layout of the first operand that has that shape. */
export function resultSpecOf(operands: readonly Operand[], dtype: DType): TensorSpec {
  const tensors = tensorsAmong(operands);
  const shape = tensors.map((view) => view.shape).reduce((a, b) => checkBroadcast("the inputs", a, b));
  // An input that is broadcast, such as a bias, says nothing about the layout.
  const model =
    tensors.find((view) => sameShape(view.shape, shape)) ?? tensors.find((view) => view.rank === shape.length);
  return { shape, dtype, layout: model && layoutOf(model) };
}

/** What an elementwise call computes. */
export interface Computation {
  readonly formula: MapFormula;
  readonly operands: readonly Operand[];
  /** The result's dtype where there is no `out`. Default: what the operands promote to as floats. */
  readonly dtype?: DType;
}

export interface ElementwiseProblem extends Computation {
  readonly result: View;
}

export function inferElementwise(results: Results, computation: Computation, out?: View): ElementwiseProblem {
  const { operands, dtype = floatDTypeOf(operands) ?? "f32" } = computation;
  const given = checkOut("out", out, dtype);
  const result = results.add(resultSpecOf(operands, dtype), given, { inPlace: tensorsAmong(operands) });
  const { formula } = computation;
  // An i64 result has room for what would wrap in 32 bits.
  const integers =
    formula.integers && result.dtype === "i64" ? { ...formula.integers, type: "i64" as const } : undefined;
  return { ...computation, formula: integers ? { ...formula, integers } : formula, result };
}

export function planElementwise(planner: Planner, { formula, result, operands }: ElementwiseProblem): void {
  planMap(planner, formula, result, operands);
}
