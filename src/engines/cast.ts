import { type DType, isFloat } from "../core/dtypes.js";
import { elementType, type Int, i32, type Type, u8, type Value, type Vec } from "../kernel.js";

const truth = (values: Vec<Value>): Vec<Value> => values.map((lane) => (lane as Int).ne(0).to(u8));

/** Elements as loaded, in the type that is computed in. Any byte but zero is true. */
export function widen<V extends Value>(values: Vec<Value>, dtype: DType, type: Type<V>): Vec<V> {
  return (dtype === "bool" ? truth(values) : values).to(type);
}

/** Converts as PyTorch does: anything but zero is true, and a narrow integer takes the low bits. */
export function narrow(values: Vec<Value>, dtype: DType): Vec<Value> {
  if (dtype === "bool") return truth(values);
  const wraps = values.type.kind === "float" && !isFloat(dtype) && elementType(dtype).bits < 32;
  return (wraps ? values.to(i32) : values).to(elementType(dtype));
}

export function cast(values: Vec<Value>, from: DType, to: DType): Vec<Value> {
  return narrow(from === "bool" ? truth(values) : values, to);
}
