// Comparisons, choices, and operations on truth values and bits.

import type { Comparison } from "../../../engines/formula/functions.js";
import { type BinaryOperation, binary } from "../../../ops/elementwise/binary.js";
import { compare, select } from "../../../ops/elementwise/compare.js";
import { unary } from "../../../ops/elementwise/unary.js";
import type { Scalar } from "../../../ops/numeric.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Attributes } from "../../attributes.js";
import type { Call, Translation, Translations } from "../../call.js";
import { Operand } from "../../operand.js";
import { broadcastReader, fitsHost, isOnHost, tabulate } from "../common/host.js";
import type { Kind } from "../common/inputs.js";
import { commonShape, commonType, inputOf } from "../common/inputs.js";
import { asNumber, asTensor, combine, commutative, type Pairwise, pairwise } from "../common/pairwise.js";
import { inSignedOrder, shiftRightU64, wrap } from "../common/widened.js";

/** `mirrored` holds of the same operands in the other order. */
function comparison(name: Comparison, mirrored: Comparison, holds: (a: Scalar, b: Scalar) => boolean): Pairwise {
  const onHost = (a: Scalar, b: Scalar): number => Number(holds(a, b));
  return {
    floats: onHost,
    integers: onHost,
    tensors: (a, b, type) => compare(inSignedOrder(a, type), inSignedOrder(b, type), name),
    fromLeft: (a, b, type) => compare(inSignedOrder(b, type), inSignedOrder(a, type), mirrored),
    result: "bool",
  };
}

export const EQUAL = comparison("eq", "eq", (a, b) => a === b);
export const LESS = comparison("lt", "gt", (a, b) => a < b);
export const AT_MOST = comparison("le", "ge", (a, b) => a <= b);
const GREATER = comparison("gt", "lt", (a, b) => a > b);
const AT_LEAST = comparison("ge", "le", (a, b) => a >= b);

const onBits = (kind: Kind, operation: BinaryOperation, integers: Pairwise["integers"]): Translation =>
  pairwise(kind, commutative({ integers, tensors: (a, b) => binary(a, b, operation) }));

const SHIFTS = {
  LEFT: { tensors: (a, b, type) => wrap(binary(a, b, "shiftLeft"), type) },
  RIGHT: { tensors: (a, b, type) => (type === "u64" ? shiftRightU64(a, asTensor(b, a)) : binary(a, b, "shiftRight")) },
} satisfies Record<string, Pairwise>;

const shiftOf = (node: Attributes): Pairwise => SHIFTS[node.choice("direction", ["LEFT", "RIGHT"])];

export function where(call: Call, condition: Operand, ifTrue: Operand, ifFalse: Operand): Operand {
  const type = commonType(ifTrue, ifFalse);
  const inputs = [condition, ifTrue, ifFalse];
  if (inputs.every(isOnHost)) {
    const shape = commonShape(commonShape(condition.shape, ifTrue.shape), ifFalse.shape);
    const [holds, yes, no] = inputs.map((input) => broadcastReader(input, shape));
    if (fitsHost(shape)) return tabulate(call, type, shape, (i) => (holds(i) ? yes(i) : no(i)));
  }
  const no = asNumber(ifFalse, ifTrue.rank > condition.rank ? ifTrue.shape : condition.shape);
  // Two numbers give f32, and two bigints i64. For any other type, one of them stays a tensor.
  const keepsType = no === undefined || type === "f32" || type === "i64";
  const beside = no === undefined && ifFalse.rank > condition.rank ? ifFalse : condition;
  const yes: Tensor | Scalar = (keepsType ? asNumber(ifTrue, beside.shape) : undefined) ?? ifTrue.tensor;
  return Operand.of(select(condition.tensor, yes, no ?? ifFalse.tensor), type);
}

function not(call: Call): Operand | Tensor {
  const x = inputOf(call, 0, "bool");
  return isOnHost(x) ? tabulate(call, "bool", x.shape, (i) => Number(!x.values[i])) : unary(x.tensor, "logicalNot");
}

function isInfinite(call: Call): Tensor {
  const x = inputOf(call, 0, "floats").tensor;
  const positive = call.flag("detect_positive", true);
  const negative = call.flag("detect_negative", true);
  if (positive && negative) return unary(x, "isInfinite");
  // Nothing equals NaN.
  return compare(x, positive ? Infinity : negative ? -Infinity : Number.NaN, "eq");
}

export const LOGIC: Translations = {
  Equal: { takesWidened: true, lower: (call) => combine(call, EQUAL, call.input(0), call.input(1)) },
  Less: pairwise("numbers", LESS),
  LessOrEqual: pairwise("numbers", AT_MOST),
  Greater: pairwise("numbers", GREATER),
  GreaterOrEqual: pairwise("numbers", AT_LEAST),
  IsNaN: { lower: (call) => unary(inputOf(call, 0, "floats").tensor, "isNaN") },
  IsInf: { attributes: ["detect_negative", "detect_positive"], lower: isInfinite },
  Where: { takesWidened: true, lower: (call) => where(call, inputOf(call, 0, "bool"), call.input(1), call.input(2)) },
  Not: { lower: not },
  And: onBits("bool", "logicalAnd", (a, b) => a & b),
  Or: onBits("bool", "logicalOr", (a, b) => a | b),
  Xor: onBits("bool", "logicalXor", (a, b) => a ^ b),
  BitwiseAnd: onBits("integers", "bitwiseAnd", (a, b) => a & b),
  BitwiseOr: onBits("integers", "bitwiseOr", (a, b) => a | b),
  BitwiseXor: onBits("integers", "bitwiseXor", (a, b) => a ^ b),
  BitwiseNot: {
    takesWidened: true,
    lower(call) {
      const { tensor, type } = inputOf(call, 0, "integers");
      return Operand.of(wrap(unary(tensor, "bitwiseNot"), type), type);
    },
  },
  BitShift: {
    attributes: ["direction"],
    takesWidened: true,
    check: shiftOf,
    lower: (call) => combine(call, shiftOf(call), inputOf(call, 0, "integers"), call.input(1)),
  },
};
