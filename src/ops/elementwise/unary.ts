import type { Real } from "../../core/arithmetic.js";
import { checkChoice } from "../../core/check.js";
import { isReal } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import type { OutOption } from "../../engines/checks.js";
import { type Chooser, COMPARISONS, UNARY, type UnaryName } from "../../engines/formula/functions.js";
import type { MapFormula } from "../../engines/map/index.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { checkNumeric } from "../numeric.js";
import { INTEGER_UNARY } from "./integers.js";
import { onIntegers, planElementwise } from "./operands.js";

type Test = <V extends Real<V>>(x: V) => Chooser<V>;

const TESTS = {
  isNaN: (x) => COMPARISONS.ne(x, x),
  isInfinite: (x) => COMPARISONS.eq(x.abs(), x.constant(Infinity)),
  isFinite: (x) => COMPARISONS.lt(x.abs(), x.constant(Infinity)),
  logicalNot: (x) => COMPARISONS.eq(x, x.constant(0)),
} satisfies Record<string, Test>;

export type UnaryOperation = UnaryName | keyof typeof TESTS | "bitwiseNot";
const OPERATIONS = [...Object.keys(UNARY), ...Object.keys(TESTS), "bitwiseNot"] as UnaryOperation[];

export function unaryFormula(name: UnaryName): MapFormula {
  return { name, apply: ([x]) => UNARY[name].apply(x) };
}

const run = operator(
  "unary",
  ["x", "operation"],
  (planner, x: View, operation: UnaryOperation, options: Planned<OutOption>) => {
    const { dtype } = checkNumeric("x", x);
    const asked = checkChoice("operation", operation, OPERATIONS);
    const name = dtype === "bool" && asked === "bitwiseNot" ? "logicalNot" : asked;
    if (name in TESTS) {
      const test: Test = TESTS[name as keyof typeof TESTS];
      return planElementwise(
        planner,
        { name, apply: ([it]) => test(it)(it.constant(1), it.constant(0)) },
        [x],
        "bool",
        options,
      );
    }
    if (dtype === "bool" && name === "neg") fail("UNSUPPORTED", `x is bool, which has no negative; use "logicalNot"`);
    const whole = isReal(dtype) ? undefined : INTEGER_UNARY[name];
    if (whole)
      return planElementwise(
        planner,
        onIntegers(name, [x], ([it]) => whole(it, dtype)),
        [x],
        dtype,
        options,
      );
    if (name === "bitwiseNot") fail("UNSUPPORTED", `bitwiseNot takes integers or bool, got ${dtype}`);
    return planElementwise(planner, unaryFormula(name as UnaryName), [x], isReal(dtype) ? dtype : "f32", options);
  },
);

/**
 * Applies a function to each element. Tests such as `"isNaN"` give bool, and a function with fractional values gives
 * f32 for integers.
 *
 * @example
 * const logs = unary(probabilities, "log");
 */
export function unary(x: Tensor, operation: UnaryOperation, options: OutOption = {}): Tensor {
  return run(x, operation, options);
}
