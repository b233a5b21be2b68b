import { checkChoice } from "../../core/check.js";
import { isReal } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { maximum, minimum } from "../../core/functions.js";
import { checkTyped, type OutOption } from "../../engines/checks.js";
import { COMPARISONS, type Comparison } from "../../engines/formula/functions.js";
import type { MapFormula } from "../../engines/map/index.js";
import { defineOperator, type Tensor } from "../../runtime/operator/index.js";
import {
  areWideIntegers,
  checkBound,
  checkFill,
  checkNumeric,
  checkOperand,
  floatDTypeOf,
  integerDTypeOf,
  isBeyondF32,
  isScalar,
  roundedWithin,
} from "../numeric.js";
import { inferElementwise, onIntegers, planElementwise } from "./operands.js";

/**
 * Compares each pair of elements, with broadcasting, and gives bool. With a NaN on either side, only `"ne"` holds.
 *
 * @example
 * const correct = compare(argmax(logits), labels, "eq");
 */
export const compare: (a: Tensor, b: Tensor | number | bigint, comparison: Comparison, options?: OutOption) => Tensor =
  defineOperator({
    name: "compare",
    parameters: ["a", "b", "comparison"],
    options: ["out"],
    infer(results, a, b, comparison, { out }) {
      const given = [checkNumeric("a", a), checkOperand("b", b)];
      const name = checkChoice("comparison", comparison, Object.keys(COMPARISONS) as Comparison[]);
      // An f16 that was made from 0.1 equals 0.1.
      const operands = isReal(a.dtype) && isScalar(b) ? [a, roundedWithin(a.dtype, b)] : given;
      const needsF64 = operands.some(isBeyondF32) || areWideIntegers(operands);
      const formula: MapFormula = floatDTypeOf(given)
        ? { name, needsF64, apply: ([x, y]) => COMPARISONS[name](x, y)(x.constant(1), x.constant(0)) }
        : onIntegers(name, operands, ([x, y], math) => x[name](y).select(math.constant(1), 0));
      return inferElementwise(results, { formula, operands, dtype: "bool" }, out);
    },
    plan: planElementwise,
    examples: ["37x200 200 lt", "37x9 0.25 ge", "37x9:i32:0..3 9:u8:0..3 eq"],
    workloads: [{ call: "16384x4096 16384x4096 lt" }],
  });

/**
 * `ifTrue` where the bool `condition` holds and `ifFalse` elsewhere, with broadcasting. It is PyTorch's `where`.
 *
 * @example
 * const masked = select(visible, scores, -Infinity);
 */
export const select: (
  condition: Tensor,
  ifTrue: Tensor | number | bigint,
  ifFalse: Tensor | number | bigint,
  options?: OutOption,
) => Tensor = defineOperator({
  name: "select",
  parameters: ["condition", "ifTrue", "ifFalse"],
  options: ["out"],
  infer(results, condition, ifTrue, ifFalse, { out }) {
    checkTyped("condition", condition, ["bool"]);
    const choices = [checkOperand("ifTrue", ifTrue), checkOperand("ifFalse", ifFalse)];
    const operands = [...choices, condition];
    // JavaScript cannot tell 1 from 1.0, so two numbers give the default dtype.
    const float = choices.every((it) => typeof it === "number") ? "f32" : floatDTypeOf(choices);
    const dtype = float ?? integerDTypeOf(choices);
    for (const [i, choice] of choices.entries())
      if (isScalar(choice)) checkFill(["ifTrue", "ifFalse"][i], choice, dtype);
    const formula: MapFormula = float
      ? { name: "select", apply: ([yes, no, test]) => test.eq(0).select(no, yes) }
      : onIntegers("select", operands, ([yes, no, test]) => test.eq(0).select(no, yes));
    return inferElementwise(results, { formula, operands, dtype }, out);
  },
  plan: planElementwise,
  examples: ["37x200:bool 37x200 200", "37x9:bool 37x9 0.5", "37x1:bool 9:i32:-999..999 -1"],
  workloads: [{ call: "16384x4096:bool 16384x4096 16384x4096" }],
});

export interface ClampOptions extends OutOption {
  /** Either bound may be left out, but not both. A tensor broadcasts. */
  readonly min?: Tensor | number | bigint;
  readonly max?: Tensor | number | bigint;
}

/**
 * Brings each element within bounds. A NaN stays, and where the bounds cross, `max` wins.
 *
 * @example
 * const bounded = clamp(x, { min: 0, max: 1 });
 */
export const clamp: (x: Tensor, options: ClampOptions) => Tensor = defineOperator({
  name: "clamp",
  parameters: ["x"],
  options: ["min", "max", "out"],
  infer(results, x, options) {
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
    return inferElementwise(results, { formula, operands, dtype }, options.out);
  },
  plan: planElementwise,
  examples: ["37x200 min=-0.5 max=0.5", "37x9 min=@9", "37x9:i8 max=50"],
  workloads: [{ call: "16384x4096 min=-0.5 max=0.5" }],
});
