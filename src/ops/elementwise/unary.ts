import type { Real } from "../../core/arithmetic.js";
import { checkChoice } from "../../core/check.js";
import { isReal } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import type { OutOption } from "../../engines/checks.js";
import { type Chooser, COMPARISONS, UNARY, type UnaryName } from "../../engines/formula/functions.js";
import type { MapFormula } from "../../engines/map/index.js";
import { defineOperator, type Tensor, type View } from "../../runtime/operator/index.js";
import { checkNumeric } from "../numeric.js";
import { INTEGER_UNARY } from "./integers.js";
import { type Computation, inferElementwise, onIntegers, planElementwise, unaryFormula } from "./operands.js";

type Test = <V extends Real<V>>(x: V) => Chooser<V>;

const TESTS = {
  isNaN: (x) => COMPARISONS.ne(x, x),
  isInfinite: (x) => COMPARISONS.eq(x.abs(), x.constant(Infinity)),
  isFinite: (x) => COMPARISONS.lt(x.abs(), x.constant(Infinity)),
  logicalNot: (x) => COMPARISONS.eq(x, x.constant(0)),
} satisfies Record<string, Test>;

export type UnaryOperation = UnaryName | keyof typeof TESTS | "bitwiseNot";
const OPERATIONS = [...Object.keys(UNARY), ...Object.keys(TESTS), "bitwiseNot"] as UnaryOperation[];

function computationOf(operation: UnaryOperation, x: View): Computation {
  const { dtype } = x;
  const operands = [x];
  const name = dtype === "bool" && operation === "bitwiseNot" ? "logicalNot" : operation;
  if (name in TESTS) {
    const test: Test = TESTS[name as keyof typeof TESTS];
    const formula: MapFormula = { name, apply: ([it]) => test(it)(it.constant(1), it.constant(0)) };
    return { formula, operands, dtype: "bool" };
  }
  if (dtype === "bool" && name === "neg") fail("UNSUPPORTED", `x is bool, which has no negative; use "logicalNot"`);
  const whole = isReal(dtype) ? undefined : INTEGER_UNARY[name];
  if (whole) return { formula: onIntegers(name, operands, ([it]) => whole(it, dtype)), operands, dtype };
  if (name === "bitwiseNot") fail("UNSUPPORTED", `bitwiseNot takes integers or bool, got ${dtype}`);
  return { formula: unaryFormula(name as UnaryName), operands };
}

/**
 * Applies a function to each element. Tests such as `"isNaN"` give bool, and a function with fractional values gives
 * f32 for integers.
 *
 * @example
 * const logs = unary(probabilities, "log");
 */
export const unary: (x: Tensor, operation: UnaryOperation, options?: OutOption) => Tensor = defineOperator({
  name: "unary",
  parameters: ["x", "operation"],
  options: ["out"],
  infer(results, x, operation, { out }) {
    checkNumeric("x", x);
    return inferElementwise(results, computationOf(checkChoice("operation", operation, OPERATIONS), x), out);
  },
  plan: planElementwise,
  examples: ["37x200:1..2 log", "37x9 isFinite", "37x9:i32:-999..999 abs", "37x9:u8 sqrt"],
  workloads: [{ call: "16384x4096 log" }],
});
