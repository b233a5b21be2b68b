// Writes terms out as the steps of one formula.
import { remember } from "../../core/collections.js";
import { ACTIVATION_NAMES, type ActivationName } from "../../engines/formula/activations.js";
import { BINARY, COMPARISONS } from "../../engines/formula/functions.js";
import { type Formula, isFormula, print, programOf, type Step, textOf } from "../../engines/formula/program.js";
import { isTerm, type Operand, type Term } from "./elementwise.js";

/** Every leaf of `root` must be among `inputs`, or else a number, which then becomes part of the text. */
export function formulaOf(root: Term, inputs: readonly Operand[]): { formula: Formula; steps: number } {
  const steps: Step[] = inputs.map((_, index) => ({ kind: "input", index }));
  const byText = new Map<string, number>();
  const byTerm = new Map<Term, number>();
  /** For each truth value, the condition that it was made from. */
  const conditions = new Map<number, number>();
  const add = (step: Step): number => remember(byText, textOf(step), () => steps.push(step) - 1);
  const constant = (value: number): number => add({ kind: "constant", value });
  const call = (kind: string, name: string, operands: readonly number[]): number =>
    add({ kind, name, operands } as Step);

  const inline = (formula: Formula<boolean>, operands: readonly number[]): number => {
    const program = programOf(formula);
    const places: number[] = [];
    for (const step of program.steps) {
      if (step.kind === "input") places.push(operands[step.index]);
      else places.push(add("operands" in step ? { ...step, operands: step.operands.map((it) => places[it]) } : step));
    }
    return places[program.results[0]];
  };
  const apply = (name: string, operands: readonly number[]): number => {
    const [first, ...rest] = operands;
    if (name === "copy") return first;
    if (isFormula(name)) return inline(name, operands);
    if (name === "select")
      return call(name, name, [conditions.get(first) ?? call("comparison", "ne", [first, constant(0)]), ...rest]);
    if (name in COMPARISONS) {
      const condition = call("comparison", name, operands);
      const truth = call("select", "select", [condition, constant(1), constant(0)]);
      conditions.set(truth, condition);
      return truth;
    }
    return call(
      name in BINARY ? "binary" : ACTIVATION_NAMES.includes(name as ActivationName) ? "activation" : "unary",
      name,
      operands,
    );
  };
  const visit = (operand: Operand | Term): number => {
    if (isTerm(operand)) return remember(byTerm, operand, () => apply(operand.name, operand.operands.map(visit)));
    const index = inputs.findIndex((input) => Object.is(input, operand));
    return index >= 0 ? index : constant(operand as number);
  };
  const results = [visit(root)];
  return {
    formula: print({ inputs: inputs.length, steps, results, isList: false }) as Formula,
    steps: steps.length - inputs.length,
  };
}
