import { checkChoice } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import type { OutOption } from "../../engines/checks.js";
import { BINARY, type BinaryName, SIMPLE_POWERS } from "../../engines/formula/functions.js";
import { checkRange, type RangeRule } from "../../engines/range-check.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import {
  checkBound,
  checkNumeric,
  checkOperand,
  floatDTypeOf,
  integerDTypeOf,
  isBeyondF32,
  type Operand,
  truthOf,
} from "../numeric.js";
import { BITWISE, INTEGER_BINARY } from "./integers.js";
import { onIntegers, planElementwise } from "./operands.js";
import { unaryFormula } from "./unary.js";

/** Each takes zeros and ones, and is true where it gives anything but zero. */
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

function checkDivisor(planner: Planner, b: Operand): void {
  if (b === 0) fail("INVALID_ARGUMENT", "integers cannot be divided by zero, and b is 0");
  if (typeof b !== "number")
    checkRange(planner, { name: "b", values: b, expected: "a divisor other than zero", rule: NOT_ZERO, scalars: [] });
}

function planBinary(planner: Planner, name: BinaryOperation, a: View, b: Operand, options: Planned<OutOption>): View {
  const operands = [checkNumeric("a", a), checkOperand("b", b)];
  // A number that f32 would turn into zero or infinity can still give a result that fits. A bound is only chosen.
  const needsF64 = isBeyondF32(b) && name !== "maximum" && name !== "minimum";
  if (name in LOGICAL) {
    const { apply } = LOGICAL[name as keyof typeof LOGICAL];
    return planElementwise(
      planner,
      { name, needsF64, apply: ([x, y]) => truthOf(apply(truthOf(x), truthOf(y))) },
      operands,
      "bool",
      options,
    );
  }
  const float = floatDTypeOf(operands);
  const whole = float ? undefined : INTEGER_BINARY[name];
  if (whole) {
    const dtype = integerDTypeOf(operands);
    if (dtype === "bool" && NOT_FOR_BOOL.includes(name))
      fail("UNSUPPORTED", `${name} does not take two bool tensors; convert one with copy`);
    // The sum of two truths is a truth, in an `out` of any dtype.
    if (dtype === "bool" && name === "add") return planBinary(planner, "bitwiseOr", a, b, options);
    if (name === "floorDiv" || name === "remainder") checkDivisor(planner, b);
    if (name === "maximum" || name === "minimum") checkBound("b", b, name === "maximum" ? "min" : "max", dtype);
    return planElementwise(
      planner,
      onIntegers(name, operands, ([x, y]) => whole(x, y)),
      operands,
      dtype,
      options,
    );
  }
  if (name in BITWISE) fail("UNSUPPORTED", `${name} takes integers or bool, got ${a} and ${b}`);
  const simple = name === "pow" && SIMPLE_POWERS.get(b as number);
  if (simple) return planElementwise(planner, unaryFormula(simple), [a], float ?? "f32", options);
  const { apply } = BINARY[name as BinaryName];
  return planElementwise(
    planner,
    { name, needsF64, apply: ([x, y]) => apply(x, y) },
    operands,
    float ?? "f32",
    options,
  );
}

const [runAdd, runSub, runMul, runDiv] = (["add", "sub", "mul", "div"] as const).map((name) =>
  operator(name, ["a", "b"], (planner, a: View, b: Operand, options: Planned<OutOption>) =>
    planBinary(planner, name, a, b, options),
  ),
);

const runBinary = operator(
  "binary",
  ["a", "b", "operation"],
  (planner, a: View, b: Operand, operation: BinaryOperation, options: Planned<OutOption>) =>
    planBinary(planner, checkChoice("operation", operation, OPERATIONS), a, b, options),
);

/**
 * a + b, with broadcasting.
 *
 * @example
 * add(hidden, update, { out: hidden }); // in place
 */
export function add(a: Tensor, b: Tensor | number, options: OutOption = {}): Tensor {
  return runAdd(a, b, options);
}

/**
 * a − b, with broadcasting.
 *
 * @example
 * const error = sub(predicted, target);
 */
export function sub(a: Tensor, b: Tensor | number, options: OutOption = {}): Tensor {
  return runSub(a, b, options);
}

/**
 * a × b, element by element, with broadcasting.
 *
 * @example
 * const gated = mul(values, gates);
 */
export function mul(a: Tensor, b: Tensor | number, options: OutOption = {}): Tensor {
  return runMul(a, b, options);
}

/**
 * a / b, with broadcasting. Integers give f32; `binary(a, b, "floorDiv")` keeps them whole.
 *
 * @example
 * const scaled = div(pixels, 255);
 */
export function div(a: Tensor, b: Tensor | number, options: OutOption = {}): Tensor {
  return runDiv(a, b, options);
}

/**
 * Applies a function of two arguments to each pair of elements, with broadcasting.
 *
 * @example
 * const larger = binary(a, b, "maximum");
 */
export function binary(a: Tensor, b: Tensor | number, operation: BinaryOperation, options: OutOption = {}): Tensor {
  return runBinary(a, b, operation, options);
}
