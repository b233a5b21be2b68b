import { checkOptions } from "../../core/check.js";
import { fail, show } from "../../core/errors.js";
import { checkHasTensor, checkList, type OutOption } from "../../engines/checks.js";
import { evaluate } from "../../engines/formula/evaluate.js";
import { type Formula, isFormula, programOf } from "../../engines/formula/program.js";
import { planMap } from "../../engines/map/index.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import {
  areWideIntegers,
  checkNumeric,
  checkOperand,
  floatDTypeOf,
  isBeyondF32,
  type Operand,
  tensorsAmong,
} from "../numeric.js";
import { resultSpecOf } from "./operands.js";

export interface MapListOptions {
  /** For each result, a tensor or view to write into, or undefined for a new one. */
  readonly out?: readonly (Tensor | undefined)[];
}

const run = operator(
  "map",
  ["inputs", "formula"],
  (planner, inputs: readonly Operand[], formula: Formula<boolean>, options: Planned<OutOption | MapListOptions>) => {
    const { out } = checkOptions("the options", options, ["out"]);
    if (!isFormula(formula)) fail("INVALID_ARGUMENT", `formula must be made by formula(), got ${show(formula)}`);
    const { inputs: count, results, isList } = programOf(formula);
    const operands = checkList("inputs", inputs, checkOperand, count);
    const tensors = tensorsAmong(operands);
    const spec = resultSpecOf(operands, floatDTypeOf(operands) ?? "f32");
    const given = isList && out !== undefined ? checkList("out", out, (_, item) => item, results.length) : [out];
    const outputs = results.map((_, i) => {
      const name = isList ? `out[${i}]` : "out";
      return planner.result(spec, given[i] === undefined ? undefined : checkNumeric(name, given[i]), {
        name,
        inPlace: tensors,
      });
    });
    const needsF64 =
      operands.some(isBeyondF32) || areWideIntegers(operands) || outputs.some((it) => areWideIntegers([it]));
    planMap(
      planner,
      { name: "formula", variant: formula, needsF64, apply: (values) => evaluate(formula, values) },
      outputs,
      operands,
    );
    return isList ? (Object.fromEntries(outputs.entries()) as Record<string, View>) : outputs[0];
  },
);

/**
 * Applies a formula to the elements of `inputs`, with broadcasting, in one launch. It computes in f32, or in f64 if any
 * tensor is f64 or the inputs are 32-bit integers. A formula that returns an array gives an array.
 *
 * @example
 * const lerp = formula((a, b, t) => b.sub(a).mul(t).add(a));
 * map([average, weights, 0.01], lerp, { out: average });
 */
export function map(inputs: readonly (Tensor | number)[], formula: Formula, options?: OutOption): Tensor;
export function map(inputs: readonly (Tensor | number)[], formula: Formula<true>, options?: MapListOptions): Tensor[];
export function map(
  inputs: readonly (Tensor | number)[],
  formula: Formula<boolean>,
  options: OutOption | MapListOptions = {},
): Tensor | Tensor[] {
  const result = run(checkHasTensor("map", "inputs", inputs), formula, options);
  return programOf(formula).isList ? Object.values(result) : (result as Tensor);
}
