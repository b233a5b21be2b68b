import { fail, show } from "../../core/errors.js";
import { checkList, type OutOption } from "../../engines/checks.js";
import { evaluate } from "../../engines/formula/evaluate.js";
import { type Formula, isFormula, programOf } from "../../engines/formula/program.js";
import { type MapFormula, planMap } from "../../engines/map/index.js";
import { defineOperator, type Tensor } from "../../runtime/operator/index.js";
import { areWideIntegers, checkNumeric, checkOperand, floatDTypeOf, isBeyondF32, tensorsAmong } from "../numeric.js";
import { resultSpecOf } from "./operands.js";

export interface MapListOptions {
  /** For each result, a tensor or view to write into, or undefined for a new one. */
  readonly out?: readonly (Tensor | undefined)[];
}

/** A formula's text as one word of a command line: a JSON string with its spaces escaped. */
const asWord = (text: string): string => `"${text.replaceAll(" ", "\\u0020")}"`;

/**
 * Applies a formula to the elements of `inputs`, with broadcasting, in one launch. It computes in f32, or in f64 if any
 * tensor is f64 or the inputs are integers of 32 or 64 bits. A formula that returns an array gives an array.
 *
 * @example
 * const lerp = formula((a, b, t) => b.sub(a).mul(t).add(a));
 * map([average, weights, 0.01], lerp, { out: average });
 */
export const map: {
  (inputs: readonly (Tensor | number | bigint)[], formula: Formula, options?: OutOption): Tensor;
  (inputs: readonly (Tensor | number | bigint)[], formula: Formula<true>, options?: MapListOptions): Tensor[];
} = defineOperator({
  name: "map",
  parameters: ["inputs", "formula"],
  options: ["out"],
  infer(results, inputs, text: unknown, { out }: { readonly out?: unknown }) {
    if (!isFormula(text)) fail("INVALID_ARGUMENT", `formula must be made by formula(), got ${show(text)}`);
    const program = programOf(text);
    const { isList } = program;
    const operands = checkList("inputs", inputs, checkOperand, program.inputs);
    const spec = resultSpecOf(operands, floatDTypeOf(operands) ?? "f32");
    const given =
      isList && out !== undefined ? checkList("out", out, (_, item) => item, program.results.length) : [out];
    const outputs = program.results.map((_, i) => {
      const name = isList ? `out[${i}]` : "out";
      const view = given[i] === undefined ? undefined : checkNumeric(name, given[i]);
      return results.add(spec, view, { name, inPlace: tensorsAmong(operands) });
    });
    const needsF64 =
      operands.some(isBeyondF32) || areWideIntegers(operands) || outputs.some((it) => areWideIntegers([it]));
    const formula: MapFormula = { name: "formula", variant: text, needsF64, apply: (values) => evaluate(text, values) };
    return { result: isList ? outputs : outputs[0], formula, outputs, operands };
  },
  plan: (planner, { formula, outputs, operands }) => planMap(planner, formula, outputs, operands),
  examples: [
    `["@37x200","@200"] ${asWord("formula x0 x1 binary:mul(0,1) unary:exp(2) -> 3")}`,
    `["@9x7:transposed",2] ${asWord("formula x0 x1 binary:add(0,1) activation:silu(0) -> [2,3]")}`,
  ],
});
