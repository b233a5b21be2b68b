// Arithmetic on two or more operands.

import { lazy } from "../../../core/collections.js";
import { fail } from "../../../core/errors.js";
import { type Expression, formula } from "../../../engines/formula/trace.js";
import { add, binary, div, mul, sub } from "../../../ops/elementwise/binary.js";
import { clamp, compare } from "../../../ops/elementwise/compare.js";
import { map } from "../../../ops/elementwise/map.js";
import type { Scalar } from "../../../ops/numeric.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Call, Translation, Translations } from "../../call.js";
import type { ElementType } from "../../element-types.js";
import { Operand } from "../../operand.js";
import { isOnHost, scalar } from "../common/host.js";
import { allInputs, checkOneElement, commonType, inputOf, isFloatType } from "../common/inputs.js";
import { reshaped } from "../common/movement.js";
import { asNumber, asTensor, combine, commutative, type Pairwise, pairwise } from "../common/pairwise.js";
import { divideU64, inSignedOrder, isUnsigned, wrap } from "../common/widened.js";
import { converted } from "./casts.js";

function floatsFromLeft(body: (a: Expression, b: Expression) => Expression): Pairwise["fromLeft"] {
  const traced = lazy(() => formula(body));
  return (a, b, type) => (isFloatType(type) ? map([a, b], traced()) : undefined);
}

export const ADD = commutative({
  floats: (a, b) => a + b,
  integers: (a, b) => a + b,
  tensors: (a, b, type) => wrap(add(a, b), type),
});

const SUB: Pairwise = {
  floats: (a, b) => a - b,
  integers: (a, b) => a - b,
  tensors: (a, b, type) => wrap(sub(a, b), type),
  fromLeft: floatsFromLeft((a, b) => a.sub(b)),
};

export const MUL = commutative({
  floats: (a, b) => a * b,
  integers: (a, b) => a * b,
  tensors: (a, b, type) => wrap(mul(a, b), type),
});

const checkDivisor = (b: bigint): bigint => b || fail("INVALID_ARGUMENT", "integers cannot be divided by zero");

/** Rounds toward zero, so a negative quotient that is not exact lies one above the floor. */
function truncatedQuotient(a: Tensor, b: Tensor | Scalar, type: ElementType): Tensor {
  if (type === "u64") return divideU64(a, asTensor(b, a));
  const floor = binary(a, b, "floorDiv");
  if (isUnsigned(type)) return floor;
  return add(floor, binary(compare(floor, 0, "lt"), compare(mul(floor, b), a, "ne"), "logicalAnd"));
}

export const DIV: Pairwise = {
  floats: (a, b) => a / b,
  integers: (a, b) => a / checkDivisor(b),
  tensors: (a, b, type) => (isFloatType(type) ? div(a, b) : wrap(truncatedQuotient(a, b, type), type)),
  fromLeft: floatsFromLeft((a, b) => a.div(b)),
};

const FLOAT_FMOD = formula((a, b) => a.abs().lt(b.abs()).select(a, a.abs().remainder(b.abs()).mul(a.sign())));

/** The remainder with the sign of `a`. */
const FMOD: Pairwise = {
  floats: (a, b) => a % b,
  integers: (a, b) => a % checkDivisor(b),
  tensors: (a, b, type) =>
    isFloatType(type) ? map([a, b], FLOAT_FMOD) : sub(a, mul(truncatedQuotient(a, b, type), b)),
};

/** The remainder with the sign of `b`. */
const MOD: Pairwise = {
  integers: (a, b) => ((a % checkDivisor(b)) + b) % b,
  tensors: (a, b, type) => (type === "u64" ? FMOD.tensors(a, b, type) : binary(a, b, "remainder")),
};

/** Squares 64 times at most, and wraps as the device does. A negative power is zero, unless the base is ±1. */
function integerPower(base: bigint, exponent: bigint): bigint {
  if (exponent < 0n) return base * base === 1n ? base ** (exponent & 1n) : 0n;
  if (exponent === 0n) return 1n;
  return BigInt.asIntN(64, integerPower(base, exponent >> 1n) ** 2n * base ** (exponent & 1n));
}

const POW: Pairwise = {
  // JavaScript alone makes NaN of 1 to the power of NaN, and of ±1 to the power of infinity.
  floats: (a, b) => (a === 1 || (a === -1 && Math.abs(b) === Infinity) ? 1 : a ** b),
  integers: integerPower,
  tensors: (a, b, type) => wrap(binary(a, b, "pow"), type),
  fromLeft: floatsFromLeft((a, b) => a.pow(b)),
};

/** A type that holds both operands of Pow, whose exponent has a type of its own. */
function typeOfPower(base: Operand, { type, values }: Operand): ElementType {
  const isSmallWhole =
    values?.length === 1 && Number.isInteger(Number(values[0])) && Math.abs(Number(values[0])) <= 256;
  if (type === base.type || (isSmallWhole && isFloatType(base.type))) return base.type;
  if (!isFloatType(base.type)) return isFloatType(type) ? "f64" : "i64";
  return base.type === "f64" || type === "f64" || !isFloatType(type) ? "f64" : "f32";
}

function power(call: Call): Operand {
  const base = inputOf(call, 0, "numbers");
  const exponent = inputOf(call, 1, "numbers");
  if (base.type === "u64") fail("UNSUPPORTED", "a base of u64 is not supported");
  const type = typeOfPower(base, exponent);
  const result = combine(call, POW, converted(call, base, type), converted(call, exponent, type));
  return converted(call, result, base.type);
}

const extreme = (name: "maximum" | "minimum"): Pairwise =>
  commutative({
    floats: name === "maximum" ? Math.max : Math.min,
    integers: (a, b) => (a > b === (name === "maximum") ? a : b),
    tensors: (a, b, type) => inSignedOrder(binary(inSignedOrder(a, type), inSignedOrder(b, type), name), type),
  });

export const MAX = extreme("maximum");
export const MIN = extreme("minimum");

function fold(call: Call, rule: Pairwise): Operand {
  inputOf(call, 0, "numbers");
  return allInputs(call).reduce((a, b) => combine(call, rule, a, b));
}

const variadic = (rule: Pairwise): Translation => ({ takesWidened: true, lower: (call) => fold(call, rule) });

function boundOf(call: Call, name: string, index: number): Operand | undefined {
  const x = call.input(0);
  const bound = call.inputs[index];
  if (!bound) return call.has(name) ? scalar(call, inputOf(call, 0, "floats").type, call.float(name)) : undefined;
  commonType(x, bound);
  return reshaped(call, checkOneElement(name, bound), []);
}

function clip(call: Call): Operand {
  const x = inputOf(call, 0, "numbers");
  const min = boundOf(call, "min", 1);
  const max = boundOf(call, "max", 2);
  if (!min && !max) return x;
  if (isOnHost(x) || x.type === "u64") {
    const raised = min ? combine(call, MAX, x, min) : x;
    return max ? combine(call, MIN, raised, max) : raised;
  }
  const operandOf = (bound?: Operand): Tensor | Scalar | undefined => bound && (asNumber(bound, []) ?? bound.tensor);
  return Operand.of(clamp(x.tensor, { min: operandOf(min), max: operandOf(max) }), x.type);
}

export const ARITHMETIC: Translations = {
  Add: pairwise("numbers", ADD),
  Sub: pairwise("numbers", SUB),
  Mul: pairwise("numbers", MUL),
  Div: pairwise("numbers", DIV),
  Mod: {
    attributes: ["fmod"],
    takesWidened: true,
    lower: (call) => combine(call, call.flag("fmod") ? FMOD : MOD, inputOf(call, 0, "numbers"), call.input(1)),
  },
  Pow: { takesWidened: true, lower: power },
  Sum: variadic(ADD),
  Max: variadic(MAX),
  Min: variadic(MIN),
  Mean: {
    lower: (call) =>
      combine(call, DIV, fold(call, ADD), scalar(call, inputOf(call, 0, "floats").type, call.inputs.length)),
  },
  Clip: { attributes: ["min", "max"], takesWidened: true, lower: clip },
  "com.microsoft.BiasAdd": { lower: (call) => add(add(call.tensor(0), call.tensor(1)), call.tensor(2)) },
};
