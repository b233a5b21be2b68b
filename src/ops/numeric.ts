// The rules of dtypes for operators that take integers and plain numbers as well as floats.
import type { Real } from "../core/arithmetic.js";
import { type DType, decodeValues, encodeValues, isFloat, isReal, REAL_DTYPES, sizeOf } from "../core/dtypes.js";
import { fail, show } from "../core/errors.js";
import { FORMATS } from "../core/exact.js";
import { checkReal } from "../engines/checks.js";
import type { Accumulator } from "../engines/reduce/index.js";
import { precisionOfAll } from "../engines/views.js";
import { checkView, View } from "../runtime/plan/view.js";

export type Operand = View | number;

export const INTEGER_RANGES: Partial<Record<DType, readonly [lowest: number, highest: number]>> = {
  // The highest is the last f64 below 2⁶³.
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

export function checkOperand(name: string, value: unknown): Operand {
  if (typeof value === "number") return value;
  if (value instanceof View) return checkNumeric(name, value);
  return fail("INVALID_ARGUMENT", `${name} must be a tensor or a number, got ${show(value)}`);
}

export function holds(dtype: DType, value: number): boolean {
  const bounds = INTEGER_RANGES[dtype];
  return !bounds || (Number.isInteger(value) && value >= bounds[0] && value <= bounds[1]);
}

/** A number that is to be stored as it is. */
export function checkFill(name: string, value: unknown, dtype: DType): number {
  if (typeof value === "number" && holds(dtype, value)) return value;
  return fail("INVALID_ARGUMENT", `${name} must be a number that ${dtype} can hold, got ${show(value)}`);
}

/** A bound beyond the far end of an integer dtype would be every result, and would wrap. */
export function checkBound(name: string, bound: Operand, side: "min" | "max", dtype: DType): void {
  const [lowest, highest] = INTEGER_RANGES[dtype] ?? [-Infinity, Infinity];
  if (typeof bound === "number" && (side === "min" ? bound > highest : bound < lowest)) checkFill(name, bound, dtype);
}

/** The nearest number of a float dtype. One beyond its range stays as it is, and so apart from zero and infinity. */
export function roundedWithin(dtype: DType, value: number): number {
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
 * The dtype that the float tensors promote to, or f32 beside a fractional number. Undefined where all are integers. As in
 * PyTorch, a float tensor of no axes has no say beside one that has some.
 */
export function floatDTypeOf(operands: readonly Operand[]): DType | undefined {
  const floats = tensorsAmong(operands).filter(({ dtype }) => isFloat(dtype));
  const deciding = floats.some(({ rank }) => rank > 0) ? floats.filter(({ rank }) => rank > 0) : floats;
  if (deciding.length > 0) return deciding.map(({ dtype }) => dtype).reduce(promote);
  return operands.some((it) => typeof it === "number" && !Number.isSafeInteger(it)) ? "f32" : undefined;
}

/** Whether a number is too large for f32, or too small for it to keep all its bits. */
export function isBeyondF32(operand: Operand): boolean {
  if (typeof operand !== "number" || Object.is(Math.fround(operand), operand)) return false;
  return Math.abs(operand) < 2 ** FORMATS.f32.minExponent || !Number.isFinite(Math.fround(operand));
}

/** Whether there are only integer tensors, and f32 cannot hold all that they may. */
export function areWideIntegers(operands: readonly Operand[]): boolean {
  const dtypes = tensorsAmong(operands).map(({ dtype }) => dtype);
  return !dtypes.some(isFloat) && dtypes.some((dtype) => sizeOf(dtype) >= 4);
}

/** The smallest dtype that holds all the integer tensors. As in PyTorch, a number widens nothing but bool. */
export function integerDTypeOf(operands: readonly Operand[]): DType {
  const dtypes = new Set(tensorsAmong(operands).map(({ dtype }) => dtype));
  dtypes.delete("bool");
  if (dtypes.size === 0) return operands.some((it) => typeof it === "number") ? "i32" : "bool";
  if (dtypes.size === 1) return [...dtypes][0];
  if (dtypes.has("i64")) return "i64";
  if (!dtypes.has("u32")) return "i32";
  if (dtypes.size === 2 && dtypes.has("u8")) return "u32";
  return fail("UNSUPPORTED", `no dtype holds all of ${[...dtypes].join(" and ")}; convert one with copy`);
}

/** An `out` for a result of `dtype`. It may not be of a lesser kind: a float is no integer, and an integer no bool. */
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
