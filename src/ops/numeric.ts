// The rules of dtypes for operators that take integers and plain numbers as well as floats.
import type { Real } from "../core/arithmetic.js";
import { type DType, decodeValues, encodeValues, isFloat, isReal, REAL_DTYPES, sizeOf } from "../core/dtypes.js";
import { fail, show } from "../core/errors.js";
import { FORMATS } from "../core/exact.js";
import { checkReal } from "../engines/checks.js";
import type { Accumulator } from "../engines/reduce/index.js";
import { precisionOfAll } from "../engines/views.js";
import { checkView, View } from "../runtime/plan/view.js";

export type Scalar = number | bigint;
export type Operand = View | Scalar;

export const INTEGER_RANGES: Partial<Record<DType, readonly [lowest: number, highest: number]>> = {
  // This is the highest f64 below 2⁶³. A bigint may be higher.
  i64: [-(2 ** 63), 2 ** 63 - 2 ** 10],
  i32: [-(2 ** 31), 2 ** 31 - 1],
  u32: [0, 2 ** 32 - 1],
  i8: [-128, 127],
  u8: [0, 255],
  bool: [0, 1],
};

/** A tensor of floats that arithmetic takes, of integers, or of truth values. */
export function checkNumeric(name: string, value: unknown): View {
  const view = checkView(name, value);
  if (isReal(view.dtype) || view.dtype in INTEGER_RANGES) return view;
  const allowed = [...REAL_DTYPES, ...Object.keys(INTEGER_RANGES)].join(", ");
  return fail("UNSUPPORTED", `${name} is ${view.dtype}, and must be one of ${allowed}; convert it with copy`);
}

export const isScalar = (value: unknown): value is Scalar => typeof value === "number" || typeof value === "bigint";

export function checkOperand(name: string, value: unknown): Operand {
  if (typeof value === "number") return value;
  if (typeof value === "bigint") return checkFill(name, value, "i64");
  if (value instanceof View) return checkNumeric(name, value);
  return fail("INVALID_ARGUMENT", `${name} must be a tensor or a number, got ${show(value)}`);
}

export function holds(dtype: DType, value: Scalar): boolean {
  if (dtype === "i64" && typeof value === "bigint") return BigInt.asIntN(64, value) === value;
  const bounds = INTEGER_RANGES[dtype];
  return !bounds || (Number.isInteger(Number(value)) && value >= bounds[0] && value <= bounds[1]);
}

/** A number that is to be stored as it is. */
export function checkFill(name: string, value: unknown, dtype: DType): Scalar {
  if (isScalar(value) && holds(dtype, value)) return value;
  return fail("INVALID_ARGUMENT", `${name} must be a number that ${dtype} can hold, got ${show(value)}`);
}

/** Refuses a minimum above an integer dtype's range, or a maximum below it. Every result would be that bound, wrapped. */
export function checkBound(name: string, bound: Operand, side: "min" | "max", dtype: DType): void {
  const [lowest, highest] = INTEGER_RANGES[dtype] ?? [-Infinity, Infinity];
  if (isScalar(bound) && (side === "min" ? bound > highest : bound < lowest)) checkFill(name, bound, dtype);
}

/** Rounds a value to a float dtype, unless it would become zero or infinite. */
export function roundedWithin(dtype: DType, value: Scalar): Scalar {
  const rounded = Number(decodeValues(encodeValues([value], dtype), dtype)[0]);
  return rounded === 0 || !Number.isFinite(rounded) ? value : rounded;
}

export const tensorsAmong = (operands: readonly Operand[]): View[] => operands.filter((it) => it instanceof View);

/** The smallest dtype that holds every value of two floats. */
function promote(a: DType, b: DType): DType {
  if (a === b) return a;
  if (sizeOf(a) === sizeOf(b)) return sizeOf(a) === 1 ? "f16" : "f32";
  return sizeOf(a) > sizeOf(b) ? a : b;
}

/**
 * The dtype that the float tensors promote to. Without any it is f32 if a number is not whole, and else undefined. As in
 * PyTorch, a float tensor with no axes is ignored if another float tensor has some.
 */
export function floatDTypeOf(operands: readonly Operand[]): DType | undefined {
  const floats = tensorsAmong(operands).filter(({ dtype }) => isFloat(dtype));
  const deciding = floats.some(({ rank }) => rank > 0) ? floats.filter(({ rank }) => rank > 0) : floats;
  if (deciding.length > 0) return deciding.map(({ dtype }) => dtype).reduce(promote);
  const hasI64 = tensorsAmong(operands).some(({ dtype }) => dtype === "i64");
  const isWhole = (value: number): boolean => (hasI64 ? holds("i64", value) : Number.isSafeInteger(value));
  return operands.some((it) => typeof it === "number" && !isWhole(it)) ? "f32" : undefined;
}

/** Whether a number is too large for f32, or too small for it to keep all its bits. */
export function isBeyondF32(operand: Operand): boolean {
  if (typeof operand !== "number" || Object.is(Math.fround(operand), operand)) return false;
  return Math.abs(operand) < 2 ** FORMATS.f32.minExponent || !Number.isFinite(Math.fround(operand));
}

/** Whether all the tensors are integers, and some have values that f32 cannot hold. */
export function areWideIntegers(operands: readonly Operand[]): boolean {
  const dtypes = tensorsAmong(operands).map(({ dtype }) => dtype);
  return !dtypes.some(isFloat) && dtypes.some((dtype) => sizeOf(dtype) >= 4);
}

/** The smallest dtype that holds all the integer tensors. As in PyTorch, a scalar widens only bool. */
export function integerDTypeOf(operands: readonly Operand[]): DType {
  const dtypes = new Set(tensorsAmong(operands).map(({ dtype }) => dtype));
  dtypes.delete("bool");
  if (dtypes.size === 0 && operands.some((it) => typeof it === "bigint")) return "i64";
  if (dtypes.size === 0) return operands.some(isScalar) ? "i32" : "bool";
  if (dtypes.size === 1) return [...dtypes][0];
  if (dtypes.has("i64")) return "i64";
  if (!dtypes.has("u32")) return "i32";
  if (dtypes.size === 2 && dtypes.has("u8")) return "u32";
  return fail("UNSUPPORTED", `no 32-bit dtype holds all of ${[...dtypes].join(" and ")}; convert one to i64 with copy`);
}

/** Checks an `out` for a result of `dtype`. A float result cannot go into integers, nor an integer result into bool. */
export function checkOut(name: string, out: unknown, dtype: DType): View | undefined {
  if (out === undefined) return undefined;
  if (isReal(dtype)) return checkReal(name, out);
  const view = checkNumeric(name, out);
  if (view.dtype !== "bool" || dtype === "bool") return view;
  return fail("INVALID_ARGUMENT", `${name} is bool, which cannot take a result of ${dtype}`);
}

export function summedDTypeOf(dtype: DType): DType {
  return isReal(dtype) || dtype === "u32" || dtype === "i64" ? dtype : "i32";
}

export const truthOf = <V extends Real<V>>(x: V): V => x.eq(0).select(x.constant(0), x.constant(1));

/** Integers are summed as integers, unless the result is a float. */
export function accumulatorOf(x: View, result: View): Accumulator {
  if (isReal(result.dtype)) return precisionOfAll([x, result]);
  return result.dtype === "i64" ? "i64" : (summedDTypeOf(x.dtype) as Accumulator);
}
