// Operators whose elements follow from their places.

import { checkAxis, checkInteger } from "../../../core/check.js";
import { decodeValues } from "../../../core/dtypes.js";
import { fail } from "../../../core/errors.js";
import { clamp, product } from "../../../core/integers.js";
import { checkShape, showShape } from "../../../core/shapes.js";
import type { Scalar } from "../../../ops/numeric.js";
import type { Call } from "../../call.js";
import { dtypeOf, type ElementType } from "../../element-types.js";
import { Operand } from "../../operand.js";
import { arange } from "../common/arange.js";
import { scalar } from "../common/host.js";
import {
  checkOneElement,
  commonType,
  forAnyType,
  inputOf,
  integersOf,
  optionalInteger,
  typeAttribute,
} from "../common/inputs.js";
import { along, expanded, reshaped, sliced } from "../common/movement.js";
import { combine } from "../common/pairwise.js";
import { fromFront } from "../common/tensors.js";
import { converted } from "../math/casts.js";
import { AT_MOST, EQUAL, where } from "../math/logic.js";

function rangeOf(call: Call): Operand {
  const first = inputOf(call, 0, "numbers");
  const [start, limit, delta] = [0, 1, 2].map((index) => {
    commonType(first, checkOneElement(`input ${index}`, call.input(index)));
    return call.values(index)[0];
  });
  if (Number(delta) === 0) fail("INVALID_ARGUMENT", "delta must not be 0");
  // onnxruntime rounds the span to the type, which can change the count by one.
  const exact = typeof start === "bigint" ? Number(BigInt(limit) - start) : Number(limit) - start;
  const span = first.type === "f32" ? Math.fround(exact) : exact;
  const [count] = checkShape("the range", [Math.max(Math.ceil(span / Number(delta)), 0)]);
  return arange(call, first.type, count, start, delta);
}

function fillOf(call: Call): [ElementType, Scalar] {
  if (!call.has("value")) return ["f32", 0];
  const { type, shape, bytes } = call.stored("value");
  if (product(shape) !== 1) fail("INVALID_FILE", `value must have one element, got ${showShape(shape)}`);
  return [type, decodeValues(Uint8Array.from(bytes), dtypeOf(type))[0]];
}

function constantOfShape(call: Call): Operand {
  const [type, value] = call.once(() => fillOf(call));
  return expanded(call, scalar(call, type, value), integersOf(call, 0));
}

/** For each element of the last two axes, the column in which diagonal `k` crosses its row, and its own column. */
function diagonalAndColumn(call: Call, x: Operand, k: number): [Operand, Operand] {
  if (x.rank < 2) fail("INVALID_SHAPE", `the input must have two axes or more, got ${showShape(x.shape)}`);
  const [rows, columns] = x.shape.slice(-2);
  const diagonal = arange(call, "i32", rows, clamp(k, -rows, columns));
  return [along(call, diagonal, 0, 2), arange(call, "i32", columns)];
}

function eyeLike(call: Call): Operand {
  const x = call.input(0);
  if (x.rank !== 2) fail("INVALID_SHAPE", `the input must be a matrix, got ${showShape(x.shape)}`);
  const isOnDiagonal = combine(call, EQUAL, ...diagonalAndColumn(call, x, call.int("k", 0)));
  return converted(call, isOnDiagonal, typeAttribute(call, "dtype", x.type));
}

function triangle(call: Call): Operand {
  const x = call.input(0);
  const [diagonal, column] = diagonalAndColumn(call, x, optionalInteger(call, 1) ?? 0);
  const isKept = call.flag("upper", true)
    ? combine(call, AT_MOST, diagonal, column)
    : combine(call, AT_MOST, column, diagonal);
  return where(call, isKept, x, scalar(call, x.type, 0));
}

function oneHot(call: Call): Operand {
  const indices = converted(call, inputOf(call, 0, "numbers"), "i64");
  const depth = checkInteger("depth", Math.trunc(call.number(1)), 1);
  const values = call.input(2);
  if (values.count !== 2) fail("INVALID_SHAPE", `values must have two elements, got ${values.count}`);
  const [off, on] = [0, 1].map((i) => reshaped(call, sliced(call, reshaped(call, values, [2]), 0, i, 1), []));
  const axis = checkAxis("axis", call.int("axis", -1), indices.rank + 1);
  const places = reshaped(call, Operand.of(fromFront(indices.tensor, depth)), indices.shape.toSpliced(axis, 0, 1));
  const classes = along(call, arange(call, "i64", depth), axis, places.rank);
  return where(call, combine(call, EQUAL, places, classes), on, off);
}

export const GENERATORS = forAnyType({
  // Whichever type `stash_type` asks for, f64 is at least as exact.
  Range: { attributes: ["stash_type"], lower: rangeOf },
  ConstantOfShape: { attributes: ["value"], lower: constantOfShape },
  EyeLike: { attributes: ["dtype", "k"], check: (node) => typeAttribute(node, "dtype", "f32"), lower: eyeLike },
  Trilu: { attributes: ["upper"], lower: triangle },
  OneHot: { attributes: ["axis"], lower: oneHot },
});
