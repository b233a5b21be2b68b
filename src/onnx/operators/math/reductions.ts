// Reductions, and ArgMax and ArgMin.

import { checkAxis } from "../../../core/check.js";
import { product, range } from "../../../core/integers.js";
import { denseStrides } from "../../../core/shapes.js";
import { cast, reshape } from "../../../ops/composite.js";
import { sub } from "../../../ops/elementwise/binary.js";
import { compare } from "../../../ops/elementwise/compare.js";
import { unary } from "../../../ops/elementwise/unary.js";
import type { Scalar } from "../../../ops/numeric.js";
import { type Reduction, reduce } from "../../../ops/reduce/reduce.js";
import { argmax } from "../../../ops/sampling/tokens.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Call, Translation, Translations } from "../../call.js";
import type { ElementType } from "../../element-types.js";
import { Operand } from "../../operand.js";
import { isOnHost, offsetOf, scalar, tabulate } from "../common/host.js";
import { checkAxes, inputOf, isFloatType, optionalList } from "../common/inputs.js";
import { expanded, flipped } from "../common/movement.js";
import { combine, onHost, type Pairwise } from "../common/pairwise.js";
import { bitsOf, inSignedOrder, isUnsigned } from "../common/widened.js";
import { ADD, DIV, MAX, MIN, MUL } from "./arithmetic.js";
import { converted } from "./casts.js";

/** Reduces an operand over the node's axes. The result keeps the operand's type. */
type Reducer = (x: Operand, reduction: Reduction) => Operand;

const ON_HOST: Partial<Record<Reduction, Pairwise>> = { sum: ADD, prod: MUL, max: MAX, min: MIN };

/** The maximum or minimum of no elements. */
function identityOf(type: ElementType, reduction: "max" | "min"): Scalar {
  if (isFloatType(type)) return reduction === "max" ? -Infinity : Infinity;
  const values = type === "bool" ? 2n : 2n ** BigInt(bitsOf(type));
  const lowest = type === "bool" || isUnsigned(type) ? 0n : -values / 2n;
  return reduction === "max" ? lowest : lowest + values - 1n;
}

function reduced(call: Call, x: Operand, reduction: Reduction, axes: readonly number[], keepAxes: boolean): Operand {
  const { type } = x;
  const kept = x.shape.map((size, axis) => (axes.includes(axis) ? 1 : size));
  const shape = keepAxes ? kept : kept.filter((_, axis) => !axes.includes(axis));
  const terms = product(axes.map((axis) => x.shape[axis]));
  const rule = ON_HOST[reduction];
  const apply = rule && onHost(rule, type);
  if (apply && isOnHost(x) && x.count > 0) {
    const strides = denseStrides(x.shape);
    const inner = { shape: axes.map((axis) => x.shape[axis]), strides: axes.map((axis) => strides[axis]) };
    return tabulate(call, type, shape, (i) => {
      const first = offsetOf({ shape: kept, strides }, i);
      let total: Scalar = x.values[first];
      for (let term = 1; term < terms; term++) total = apply(total, x.values[first + offsetOf(inner, term)]);
      return total;
    });
  }
  const isExtreme = reduction === "max" || reduction === "min";
  if (terms === 0 && rule) {
    const identity = isExtreme ? identityOf(type, reduction) : Number(reduction === "prod");
    return expanded(call, scalar(call, type, identity), shape);
  }
  if (!isExtreme) return Operand.of(reduce(x.tensor, reduction, { axes, keepAxes }), type);
  return Operand.of(inSignedOrder(reduce(inSignedOrder(x.tensor, type), reduction, { axes, keepAxes }), type), type);
}

/** `typeOf` gives the type in which `body` works. */
function reducing(
  typeOf: (call: Call) => ElementType,
  body: (x: Operand, over: Reducer, call: Call) => Operand,
): Translation {
  return {
    attributes: ["axes", "keepdims", "noop_with_empty_axes"],
    takesWidened: true,
    lower(call) {
      const x = call.input(0);
      const listed = optionalList(call, "axes", 1) ?? [];
      const isAll = listed.length === 0 && !call.flag("noop_with_empty_axes");
      const axes = isAll ? range(x.rank) : checkAxes(listed, x.rank);
      const over: Reducer = (it, reduction) => reduced(call, it, reduction, axes, call.flag("keepdims", true));
      return converted(call, body(converted(call, x, typeOf(call)), over, call), x.type);
    },
  };
}

const ownType = (call: Call): ElementType => call.input(0).type;

/** Integers are summed in 64 bits, and then wrap in their own type. */
export function summedType(call: Call): ElementType {
  const { type } = inputOf(call, 0, "numbers");
  return isFloatType(type) || type === "u64" ? type : "i64";
}

/** For a result that takes two steps, between which a narrow float could overflow. */
const stagedType = (call: Call): ElementType => (bitsOf(summedType(call)) === 16 ? "f32" : summedType(call));
/** For results that are not whole, integers become f64. */
const stagedFloatType = (call: Call): ElementType => (isFloatType(stagedType(call)) ? stagedType(call) : "f64");
const floatType = (call: Call): ElementType => (isFloatType(summedType(call)) ? ownType(call) : "f64");

function mean(x: Operand, over: Reducer, call: Call): Operand {
  if (isFloatType(x.type)) return over(x, "mean");
  const sum = over(x, "sum");
  return combine(call, DIV, sum, scalar(call, x.type, x.count / sum.count || 1));
}

const magnitude = (x: Operand): Operand => (isUnsigned(x.type) ? x : Operand.of(unary(x.tensor, "abs")));

/** Floats whose first maximum lies where `x` has its first extreme. Integers may be too long for any float. */
function keysOf(x: Operand, axis: number, extreme: "max" | "min"): Tensor {
  if (isFloatType(x.type)) return extreme === "max" ? x.tensor : unary(x.tensor, "neg");
  const values = inSignedOrder(x.tensor, x.type);
  return cast(compare(values, reduce(values, extreme, { axes: axis, keepAxes: true }), "eq"), "f32");
}

function search(extreme: "max" | "min"): Translation {
  return {
    attributes: ["axis", "keepdims", "select_last_index"],
    takesWidened: true,
    lower(call) {
      const x = inputOf(call, 0, "numbers");
      const axis = checkAxis("axis", call.int("axis", 0), x.rank);
      const takesLast = call.flag("select_last_index");
      const found = argmax(keysOf(takesLast ? flipped(call, x, axis) : x, axis, extreme), { axis });
      const places = cast(takesLast ? unary(sub(found, x.shape[axis] - 1), "neg") : found, "i64");
      return call.flag("keepdims", true) ? reshape(places, x.shape.with(axis, 1)) : places;
    },
  };
}

export const REDUCTIONS: Translations = {
  ReduceSum: reducing(summedType, (x, over) => over(x, "sum")),
  ReduceProd: reducing(summedType, (x, over) => over(x, "prod")),
  ReduceMean: reducing(summedType, mean),
  ReduceMax: reducing(ownType, (x, over) => over(x, "max")),
  ReduceMin: reducing(ownType, (x, over) => over(x, "min")),
  ReduceL1: reducing(summedType, (x, over) => over(magnitude(x), "sum")),
  ReduceL2: reducing(floatType, (x, over) => over(x, "norm")),
  ReduceSumSquare: reducing(stagedType, (x, over) => over(Operand.of(unary(x.tensor, "square"), x.type), "sum")),
  ReduceLogSum: reducing(stagedFloatType, (x, over) => Operand.of(unary(over(x, "sum").tensor, "log"))),
  ReduceLogSumExp: reducing(floatType, (x, over) => over(x, "logSumExp")),
  ArgMax: search("max"),
  ArgMin: search("min"),
};
