// Conversions between dtypes in GPU kernels. `compiler/host/convert.ts` gives the same results on the CPU.
import { roundToOdd } from "../compiler/host/index.js";
import { type DType, isFloat } from "../core/dtypes.js";
import { elementType, f64, type I64, type Int, i32, i64, type Type, u8, u64, type Value, type Vec } from "../kernel.js";

const truth = (values: Vec<Value>): Vec<Value> => values.map((lane) => (lane as Int).ne(0).to(u8));

/** Converts loaded elements to the type that the kernel computes in. For a bool, any byte but zero is true. */
export function widen<V extends Value>(values: Vec<Value>, dtype: DType, type: Type<V>): Vec<V> {
  return (dtype === "bool" ? truth(values) : values).to(type);
}

/** An f64 that f32 holds exactly, and whose nearest bf16 is the integer's. */
function beforeBf16(x: I64): Value {
  const isExact = x
    .add(2 ** 53)
    .to(u64)
    .lt(2 ** 54);
  const double = isExact.select(x, roundToOdd<I64>(x, 11)).to(f64);
  return roundToOdd<I64>(double.bitcast(i64), 29).bitcast(f64);
}

/** Converts as PyTorch does: anything but zero is true, and a narrow integer takes the low bits. */
export function narrow(values: Vec<Value>, dtype: DType): Vec<Value> {
  if (dtype === "bool") return truth(values);
  if (dtype === "bf16" && values.type === i64)
    return values.map((lane) => beforeBf16(lane as I64)).to(elementType(dtype));
  const wraps = values.type.kind === "float" && !isFloat(dtype) && elementType(dtype).bits < 32;
  return (wraps ? values.to(i32) : values).to(elementType(dtype));
}

export function cast(values: Vec<Value>, from: DType, to: DType): Vec<Value> {
  return narrow(from === "bool" ? truth(values) : values, to);
}
