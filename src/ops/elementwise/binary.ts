import { checkChoice } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import type { OutOption } from "../../engines/checks.js";
import { BINARY, type BinaryName, SIMPLE_POWERS } from "../../engines/formula/functions.js";
import type { MapFormula } from "../../engines/map/index.js";
import { checkRange, type RangeRule } from "../../engines/range-check.js";
import { defineOperator, type Planner, type Tensor, type View, type Workload } from "../../runtime/operator/index.js";
import {
  checkBound,
  checkNumeric,
  checkOperand,
  floatDTypeOf,
  integerDTypeOf,
  isBeyondF32,
  isScalar,
  type Operand,
  truthOf,
} from "../numeric.js";
import { BITWISE, INTEGER_BINARY } from "./integers.js";
import {
  type Computation,
  type ElementwiseProblem,
  inferElementwise,
  onIntegers,
  planElementwise,
  unaryFormula,
} from "./operands.js";

/** On zeros and ones, each of these is nonzero just where the logical operation is true. */
const LOGICAL = { logicalAnd: BINARY.mul, logicalOr: BINARY.add, logicalXor: BINARY.sub } as const;

export type BinaryOperation = BinaryName | keyof typeof LOGICAL | keyof typeof BITWISE;
const OPERATIONS = [BINARY, LOGICAL, BITWISE].flatMap(Object.keys) as BinaryOperation[];
const NOT_FOR_BOOL: readonly BinaryOperation[] = ["sub", "floorDiv", "remainder", "pow", "shiftLeft", "shiftRight"];

const NOT_ZERO: RangeRule = {
  name: "not zero",
  nearest(value) {
    const sign = value.max(-1).min(1);
    return value.add(sign.mul(sign).mul(-1).add(1));
  },
};

interface BinaryComputation extends Computation {
  /** A tensor of integers that must not hold a zero. */
  readonly divisor?: View;
}

function computationOf(name: BinaryOperation, a: View, b: Operand): BinaryComputation {
  const operands = [checkNumeric("a", a), checkOperand("b", b)];
  // A number that f32 would turn into zero or infinity can still give a result that fits. Maximum and minimum only
  // pick one of their operands, so they lose nothing.
  const needsF64 = isBeyondF32(b) && name !== "maximum" && name !== "minimum";
  if (name in LOGICAL) {
    const { apply } = LOGICAL[name as keyof typeof LOGICAL];
    const formula: MapFormula = { name, needsF64, apply: ([x, y]) => truthOf(apply(truthOf(x), truthOf(y))) };
    return { formula, operands, dtype: "bool" };
  }
  const float = floatDTypeOf(operands);
  const whole = float ? undefined : INTEGER_BINARY[name];
  if (whole) {
    const dtype = integerDTypeOf(operands);
    if (dtype === "bool" && NOT_FOR_BOOL.includes(name))
      fail("UNSUPPORTED", `${name} does not take two bool tensors; convert one with copy`);
    // The sum of two bools is 0 or 1, even in a wider `out`.
    if (dtype === "bool" && name === "add") return computationOf("bitwiseOr", a, b);
    const divides = name === "floorDiv" || name === "remainder";
    if (divides && (b === 0 || b === 0n)) fail("INVALID_ARGUMENT", "integers cannot be divided by zero, and b is 0");
    if (name === "maximum" || name === "minimum") checkBound("b", b, name === "maximum" ? "min" : "max", dtype);
    const formula = onIntegers(name, operands, ([x, y], math) => whole(x, y, math));
    return { formula, operands, dtype, divisor: divides && typeof b === "object" ? b : undefined };
  }
  if (name in BITWISE) fail("UNSUPPORTED", `${name} takes integers or bool, got ${a} and ${b}`);
  const simple = name === "pow" && isScalar(b) && SIMPLE_POWERS.get(Number(b));
  if (simple) return { formula: unaryFormula(simple), operands: [a], dtype: float };
  const { apply } = BINARY[name as BinaryName];
  return { formula: { name, needsF64, apply: ([x, y]) => apply(x, y) }, operands };
}

function planBinary(planner: Planner, problem: ElementwiseProblem & BinaryComputation): void {
  const values = problem.divisor;
  if (values)
    checkRange(planner, { name: "b", values, expected: "a divisor other than zero", rule: NOT_ZERO, scalars: [] });
  planElementwise(planner, problem);
}

function defineArithmetic(
  name: BinaryName,
  examples: readonly string[],
  code?: Workload["code"],
): (a: Tensor, b: Tensor | number | bigint, options?: OutOption) => Tensor {
  return defineOperator({
    name,
    parameters: ["a", "b"],
    options: ["out"],
    infer: (results, a, b, { out }) => inferElementwise(results, computationOf(name, a, b), out),
    plan: planBinary,
    examples,
    workloads: [{ call: "16384x4096 16384x4096", code }],
  });
}

/**
 * a + b, with broadcasting.
 *
 * @example
 * add(hidden, update, { out: hidden }); // in place
 */
export const add = defineArithmetic("add", ["37x200 200", "2x5x7x3:channels-last 5x1x1", "37x9:i64:-999..999 9:i8"], {
  title: "Add",
  rules: ["wide-accesses", "fewest-bytes"],
});

/**
 * a − b, with broadcasting.
 *
 * @example
 * const error = sub(predicted, target);
 */
export const sub = defineArithmetic("sub", ["37x200 37x1", "37x9:u8 3.0"]);

/**
 * a × b, element by element, with broadcasting.
 *
 * @example
 * const gated = mul(values, gates);
 */
export const mul = defineArithmetic("mul", ["37x200 37x200", "9x7:transposed 0.5"]);

/**
 * a / b, with broadcasting. Integers give f32; `binary(a, b, "floorDiv")` keeps them whole.
 *
 * @example
 * const scaled = div(pixels, 255);
 */
export const div = defineArithmetic("div", ["37x200 200:1..2", "37x9:u8 255.0"]);

/**
 * Applies a function of two arguments to each pair of elements, with broadcasting.
 *
 * @example
 * const larger = binary(a, b, "maximum");
 */
export const binary: (
  a: Tensor,
  b: Tensor | number | bigint,
  operation: BinaryOperation,
  options?: OutOption,
) => Tensor = defineOperator({
  name: "binary",
  parameters: ["a", "b", "operation"],
  options: ["out"],
  infer: (results, a, b, operation, { out }) =>
    inferElementwise(results, computationOf(checkChoice("operation", operation, OPERATIONS), a, b), out),
  plan: planBinary,
  examples: [
    "37x200 200 maximum",
    "37x9:1..2 9 pow",
    "37x9:i32:-999..999 9:i32:1..9 floorDiv",
    "37x9:u8 9:u8 bitwiseXor",
    "37x9:bool 9:bool logicalAnd",
  ],
  workloads: [{ call: "16384x4096 16384x4096 maximum" }],
});
