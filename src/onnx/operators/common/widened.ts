// Arithmetic on ONNX's types that have no dtype: a wider one holds those of 4 and 16 bits, and i64 the bits of a u64.
import { sizeOf } from "../../../core/dtypes.js";
import { add, binary, mul, sub } from "../../../ops/elementwise/binary.js";
import { compare, select } from "../../../ops/elementwise/compare.js";
import type { Scalar } from "../../../ops/numeric.js";
import type { Tensor } from "../../../runtime/tensor.js";
import { dtypeOf, type ElementType } from "../../element-types.js";

const SIGN_BIT = -(2n ** 63n);

const NARROW_BITS: Partial<Record<ElementType, number>> = { i16: 16, u16: 16, i4: 4, u4: 4 };

export const bitsOf = (type: ElementType): number => NARROW_BITS[type] ?? 8 * sizeOf(dtypeOf(type));
export const isUnsigned = (type: ElementType): boolean => type.startsWith("u");

/** Keeps the low bits that `type` has. */
export function wrap(x: Tensor, type: ElementType): Tensor {
  const bits = NARROW_BITS[type];
  if (!bits) return x;
  if (isUnsigned(type)) return binary(x, 2 ** bits - 1, "bitwiseAnd");
  const spare = 8 * sizeOf(x.dtype) - bits;
  return binary(binary(x, spare, "shiftLeft"), spare, "shiftRight");
}

/** Flips the top bit of a u64, so that signed comparisons order it rightly. It is its own inverse. */
export function inSignedOrder<T extends Tensor | Scalar>(x: T, type: ElementType): T {
  if (type !== "u64") return x;
  return (typeof x === "object" ? binary(x, SIGN_BIT, "bitwiseXor") : BigInt(x) ^ SIGN_BIT) as T;
}

/** Half of a u64, which an i64 holds. */
export const halved = (x: Tensor): Tensor => binary(binary(x, 1, "shiftRight"), ~SIGN_BIT, "bitwiseAnd");

/**
 * Unsigned division from the signed one. Half of `a` is never negative, and twice its quotient falls short by one at
 * most. A divisor with its top bit set goes into `a` once at most, so its estimate is zero.
 */
export function divideU64(a: Tensor, b: Tensor): Tensor {
  const estimate = select(compare(b, 0, "lt"), 0, mul(binary(halved(a), b, "floorDiv"), 2));
  const rest = sub(a, mul(estimate, b));
  return add(estimate, compare(inSignedOrder(rest, "u64"), inSignedOrder(b, "u64"), "ge"));
}

/** Shifts zeros in. Halving first clears the top bit, and a count that is out of range then leaves nothing. */
export function shiftRightU64(x: Tensor, count: Tensor): Tensor {
  return select(compare(count, 0, "eq"), x, binary(halved(x), sub(count, 1), "shiftRight"));
}
