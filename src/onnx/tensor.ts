// onnxruntime's tensor: elements on the host, with a type and a shape.
import type { ElementType } from "./element-types.js";

/** By onnxruntime's names. */
export const TENSOR_TYPES = {
  float32: ["f32", Float32Array],
  float64: ["f64", Float64Array],
  float16: ["f16", Uint16Array],
  int8: ["i8", Int8Array],
  uint8: ["u8", Uint8Array],
  int16: ["i16", Int16Array],
  uint16: ["u16", Uint16Array],
  int32: ["i32", Int32Array],
  uint32: ["u32", Uint32Array],
  int64: ["i64", BigInt64Array],
  uint64: ["u64", BigUint64Array],
  bool: ["bool", Uint8Array],
} as const satisfies Record<string, readonly [ElementType, unknown]>;

export type TensorType = keyof typeof TENSOR_TYPES;
export type TensorData = InstanceType<(typeof TENSOR_TYPES)[TensorType][1]>;

export class OnnxTensor {
  constructor(
    readonly type: TensorType,
    readonly data: TensorData,
    readonly dims: readonly number[] = [data.length],
  ) {}
}
