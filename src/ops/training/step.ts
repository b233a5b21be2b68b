// The two operators that make up an optimizer's step. Their arguments name the rule, so all optimizers share them.
import { checkList, checkReal } from "../../engines/checks.js";
import { type MapFormula, planMap } from "../../engines/map/index.js";
import { defineOperator, type Results, type Tensor, type View } from "../../runtime/operator/index.js";
import { type RuleName, type RuleOptions, ruleOf } from "./rules.js";

const OPTIONS = ["momentum", "dampening", "nesterov", "weightDecay", "betas", "eps"] as const;

type Stage = (state: readonly Tensor[], inputs: readonly Tensor[], rule: RuleName, options: RuleOptions) => Tensor[];

/** Declares `count` tensors of one shape, which the call overwrites. */
function addState(results: Results, state: unknown, count: number): View[] {
  const views = checkList("state", state, checkReal, count);
  return views.map((view, i) => results.add(views[0], view, { name: `state[${i}]` }));
}

/**
 * Counts a step, and computes its coefficients. `state` is the step count, then a set of coefficients for each
 * precision that the parameters have. `inputs` is the learning rate.
 */
export const prepareStep: Stage = defineOperator({
  name: "prepareStep",
  parameters: ["state", "inputs", "rule"],
  options: OPTIONS,
  infer(results, state, inputs, rule, options) {
    const { coefficients, prepare } = ruleOf(rule, options);
    const sets = state.length > 1 + coefficients ? 2 : 1;
    const result = addState(results, state, 1 + sets * coefficients);
    const apply: MapFormula["apply"] = (values) => {
      const [step, ...set] = (prepare.formula.apply?.(values) ?? []) as typeof values;
      return sets === 1 ? [step, ...set] : [step, ...set, ...set];
    };
    const [rate] = checkList("inputs", inputs, checkReal, 1);
    return { result, formula: { ...prepare.formula, apply }, inputs: [result[0], rate, ...prepare.scalars] };
  },
  plan: (planner, { result, formula, inputs }) => planMap(planner, formula, result, inputs),
  examples: [
    '["@1:f64:3","@1","@1"] ["@1:f64:0.1"] sgd momentum=0.9 dampening=0.1',
    '["@1:f64:3","@1","@1","@1"] ["@1:f64:0.1"] adamW betas=0.8,0.9',
  ],
});

/** Updates one parameter. `state` is the parameter and its slots. `inputs` is its gradient and the coefficients. */
export const updateParameter: Stage = defineOperator({
  name: "updateParameter",
  parameters: ["state", "inputs", "rule"],
  options: OPTIONS,
  infer(results, state, inputs, rule, options) {
    const { slots, coefficients, update } = ruleOf(rule, options);
    const result = addState(results, state, 1 + slots.length);
    const read = checkList("inputs", inputs, checkReal, 1 + coefficients);
    return { result, formula: update.formula, inputs: [...result, ...read, ...update.scalars] };
  },
  plan: (planner, { result, formula, inputs }) => planMap(planner, formula, result, inputs),
  examples: [
    '["@37x200"] ["@37x200","@1:-0.1","@1:1"] sgd',
    '["@37x9","@37x9"] ["@37x9","@1:-0.1","@1:1"] sgd momentum=0.9 nesterov=true weightDecay=0.01',
    '["@37x9","@37x9","@37x9:1..2"] ["@37x9","@1:-0.1","@1:2","@1:-0.01"] adamW eps=1e-6',
  ],
});
