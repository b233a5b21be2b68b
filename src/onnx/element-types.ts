// ONNX's element types, and the dtypes that hold them on a device.
import { DTYPES, type ElementDType } from "../core/dtypes.js";

/** The types that no device has. A tensor of a wider dtype holds their values, and of `u64` its bits. */
const WIDENED = { i16: "i32", u16: "i32", u64: "i64", i4: "i8", u4: "u8" } as const;

export type ElementType = ElementDType | keyof typeof WIDENED;

export function isWidened(type: ElementType): boolean {
  return !(DTYPES as readonly string[]).includes(type);
}

export function dtypeOf(type: ElementType): ElementDType {
  return WIDENED[type as keyof typeof WIDENED] ?? type;
}

/** By the number of `TensorProto.DataType`. */
export const TYPE_OF_CODE: Readonly<Record<number, ElementType | undefined>> = {
  1: "f32",
  2: "u8",
  3: "i8",
  4: "u16",
  5: "i16",
  6: "i32",
  7: "i64",
  9: "bool",
  10: "f16",
  11: "f64",
  12: "u32",
  13: "u64",
  16: "bf16",
  17: "e4m3",
  19: "e5m2",
  21: "u4",
  22: "i4",
};
