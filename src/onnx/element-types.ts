// ONNX's element types, and the dtypes that hold them on a device.
import { DTYPES, type ElementDType, encodeValues, sizeOf } from "../core/dtypes.js";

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

export const bytesOf = ({ buffer, byteOffset, byteLength }: ArrayBufferView): Uint8Array =>
  new Uint8Array(buffer, byteOffset, byteLength);

/** The bits that an element takes in a file or a feed. */
export function bitsOf(type: ElementType): number {
  if (type === "i4" || type === "u4") return 4;
  return type === "i16" || type === "u16" ? 16 : 8 * sizeOf(dtypeOf(type));
}

export const packedBytes = (type: ElementType, count: number): number => Math.ceil((count * bitsOf(type)) / 8);

/** From `count` elements as a file or a feed has them, to the bytes of `dtypeOf(type)`. Most types need no copy. */
export function widen(type: ElementType, packed: Uint8Array, count: number): Uint8Array {
  if (type === "i16" || type === "u16")
    return encodeValues(new (type === "i16" ? Int16Array : Uint16Array)(new Uint8Array(packed).buffer), "i32");
  if (bitsOf(type) !== 4) return packed;
  const bytes = new Uint8Array(count);
  const sign = type === "i4" ? 8 : 0;
  for (let i = 0; i < count; i++) bytes[i] = (((packed[i >>> 1] >> (4 * (i & 1))) & 15) ^ sign) - sign;
  return bytes;
}

/** The inverse of `widen`, for aligned bytes. */
export function narrow(type: ElementType, bytes: Uint8Array): Uint8Array {
  if (type === "i16" || type === "u16")
    return bytesOf(new Uint16Array(new Int32Array(bytes.buffer, bytes.byteOffset, bytes.length / 4)));
  if (bitsOf(type) !== 4) return bytes;
  const packed = new Uint8Array(packedBytes(type, bytes.length));
  for (let i = 0; i < bytes.length; i++) packed[i >>> 1] |= (bytes[i] & 15) << (4 * (i & 1));
  return packed;
}
