import { checkElements, type DType } from "../../core/dtypes.js";
import { bf16, e4m3, e5m2, type Float, type FloatName, f16, f32, f64 } from "./float.js";
import { i8, i32, i64, u8, u32 } from "./int.js";
import { ANY, checkCall } from "./signature.js";
import type { Type } from "./value.js";

/** The GPU type of a tensor's elements. A `bool` is a `u8`. */
export function elementType(dtype: FloatName): Type<Float>;
export function elementType(dtype: DType): Type;
export function elementType(dtype: DType): Type {
  checkCall("elementType", arguments, { dtype: ANY });
  return { f64, f32, f16, bf16, e4m3, e5m2, i64, i32, u32, i8, u8, bool: u8 }[checkElements("the dtype", dtype)];
}
