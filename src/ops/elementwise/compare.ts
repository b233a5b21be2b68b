import { checkChoice, checkOptions } from "../../core/check.js";
import { isReal } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { maximum, minimum } from "../../core/functions.js";
import { checkTyped, type OutOption } from "../../engines/checks.js";
import { COMPARISONS, type Comparison } from "../../engines/formula/functions.js";
import type { MapFormula } from "../../engines/map/index.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import {
  areWideIntegers,
  checkBound,
  checkFill,
  checkNumeric,
  checkOperand,
  constant,
  floatDTypeOf,
  integerDTypeOf,
  isBeyondF32,
  type Operand,
  roundedWithin,
} from "../numeric.js";
import { onIntegers, planElementwise } from "./operands.js";

const runCompare = operator(
  "compare",
  ["a", "b", "comparison"],
  (planner, a: View, b: Operand, comparison: Comparison, options: Planned<OutOption>) => {
    const given = [checkNumeric("a", a), checkOperand("b", b)];
    const name = checkChoice("comparison", comparison, Object.keys(COMPARISONS) as Comparison[]);
    const float = floatDTypeOf(given);
    // An f16 that was made from 0.1 equals 0.1.
    const operands = isReal(a.dtype) && typeof b === "number" ? [a, roundedWithin(a.dtype, b)] : given;
    const needsF64 = operands.some(isBeyondF32) || areWideIntegers(operands);
    const formula: MapFormula = float
      ? { name, needsF64, apply: ([x, y]) => COMPARISONS[name](x, y)(x.constant(1), x.constant(0)) }
      : onIntegers(name, operands, ([x, y]) => x[name](y).select(constant(x, 1), 0));
    return planElementwise(planner, formula, operands, "bool", options);
  },
);

/**
 * Compares each pair of elements, with broadcasting, and gives bool. With a NaN on either side, only `"ne"` holds.
 *
 * @example
 * const correct = compare(argmax(logits), labels, "eq");
 */
export function compare(a: Tensor, b: Tensor | number, comparison: Comparison, options: OutOption = {}): Tensor {
  return runCompare(a, b, comparison, options);
}

const runSelect = operator(
  "select",
  ["condition", "ifTrue", "ifFalse"],
  (planner, condition: View, ifTrue: Operand, ifFalse: Operand, options: Planned<OutOption>) => {
    checkTyped("condition", condition, ["bool"]);
    const choices = [checkOperand("ifTrue", ifTrue), checkOperand("ifFalse", ifFalse)];
    const operands = [...choices, condition];
    // JavaScript cannot tell 1 from 1.0, so two numbers give the default dtype.
    const float = choices.every((it) => typeof it === "number") ? "f32" : floatDTypeOf(choices);
    const dtype = float ?? integerDTypeOf(choices);
    for (const [i, choice] of choices.entries())
      if (typeof choice === "number") checkFill(["ifTrue", "ifFalse"][i], choice, dtype);
    const formula: MapFormula = float
      ? { name: "select", apply: ([yes, no, test]) => test.eq(0).select(no, yes) }
      : onIntegers("select", operands, ([yes, no, test]) => test.eq(0).select(no, yes));
    return planElementwise(planner, formula, operands, dtype, options);
  },
);

/**
 * `ifTrue` where the bool `condition` holds and `ifFalse` elsewhere, with broadcasting. It is PyTorch's `where`.
 *
 * @example
 * const masked = select(visible, scores, -Infinity);
 */
export function select(
  condition: Tensor,
  ifTrue: Tensor | number,
  ifFalse: Tensor | number,
  options: OutOption = {},
): Tensor {
  return runSelect(condition, ifTrue, ifFalse, options);
}

export interface ClampOptions extends OutOption {
  /** Each may be left out, but not both. A tensor broadcasts. */
  readonly min?: Tensor | number;
  readonly max?: Tensor | number;
}

const runClamp = operator("clamp", ["x"], (planner, x: View, options: Planned<ClampOptions>) => {
  const { out } = checkOptions("the options", options, ["min", "max", "out"]);
  const sides = (["min", "max"] as const).filter((side) => options[side] !== undefined);
  if (sides.length === 0) fail("INVALID_ARGUMENT", "min or max is required");
  const operands = [checkNumeric("x", x), ...sides.map((side) => checkOperand(side, options[side]))];
  const name = `clamp_${sides.join("_")}`;
  const float = floatDTypeOf(operands);
  const formula: MapFormula = float
    ? {
        name,
        apply: ([first, ...bounds]) =>
          bounds.reduce((it, bound, i) => (sides[i] === "min" ? maximum : minimum)(it, bound), first),
      }
    : onIntegers(name, operands, ([first, ...bounds]) =>
        bounds.reduce((it, bound, i) => (sides[i] === "min" ? it.max(bound) : it.min(bound)), first),
      );
  const dtype = float ?? integerDTypeOf(operands);
  for (const [i, side] of sides.entries()) checkBound(side, operands[i + 1], side, dtype);
  return planElementwise(planner, formula, operands, dtype, { out });
});

/**
 * Brings each element within bounds. A NaN stays, and where the bounds cross, `max` wins.
 *
 * @example
 * const bounded = clamp(x, { min: 0, max: 1 });
 */
export function clamp(x: Tensor, options: ClampOptions): Tensor {
  return runClamp(x, options);
}
