import { BLOCK_FORMATS, type BlockDType } from "./block-formats.js";
import { checkChoice } from "./check.js";
import { fail, show } from "./errors.js";
import { encodeFloat, FLOAT_FORMATS, isNarrowFloat } from "./floats.js";
import { decodeBlocks } from "./weight-format.js";

const STORAGE = {
  f64: Float64Array,
  f32: Float32Array,
  f16: Uint16Array,
  bf16: Uint16Array,
  e4m3: Uint8Array,
  e5m2: Uint8Array,
  i64: BigInt64Array,
  i32: Int32Array,
  u32: Uint32Array,
  i8: Int8Array,
  u8: Uint8Array,
  bool: Uint8Array,
} as const;

/** The dtypes whose elements each have bytes of their own. */
export type ElementDType = keyof typeof STORAGE;
export type DType = ElementDType | BlockDType;
export const DTYPES = Object.keys(STORAGE) as readonly ElementDType[];
export const BLOCK_DTYPES = Object.keys(BLOCK_FORMATS) as readonly BlockDType[];

/** The dtypes that the arithmetic operators take. */
export const REAL_DTYPES = ["f64", "f32", "f16", "bf16"] as const;
export type RealDType = (typeof REAL_DTYPES)[number];
/** The dtypes that arithmetic is done in. */
export type Precision = "f32" | "f64";

export type NumericArray = Float64Array | Float32Array | Int32Array | Uint32Array | Int8Array | Uint8Array;
/** The array that a tensor of dtype `D` is read as. */
export type ArrayOf<D extends DType> = D extends "i64" ? BigInt64Array : NumericArray;
/** A flat list in logical row-major order. */
export type Values = ArrayLike<number | bigint | boolean>;

export function isBlock(dtype: unknown): dtype is BlockDType {
  return (BLOCK_DTYPES as readonly unknown[]).includes(dtype);
}

/** Refuses a block format. `what` names the argument that has it. */
export function checkElements(what: string, dtype: DType): ElementDType {
  if (!isBlock(dtype)) return dtype;
  return fail(
    "UNSUPPORTED",
    `${what} is the block format ${dtype}, which serves only as the weight of a linear layer or the table of an embedding; dequantize gives its values`,
  );
}

/** Any dtype that a tensor can have. */
export function checkStoredDType(name: string, value: unknown): DType {
  return checkChoice(name, value, [...DTYPES, ...BLOCK_DTYPES]);
}

export function checkDType(name: string, value: unknown): ElementDType {
  return isBlock(value) ? checkElements(name, value) : checkChoice(name, value, DTYPES);
}

/** Bytes per element. A block format gives a fraction, which is exact since a block's length is a power of two. */
export function sizeOf(dtype: DType): number {
  return SIZES[dtype];
}

const SIZES = Object.fromEntries([
  ...DTYPES.map((dtype) => [dtype, STORAGE[dtype].BYTES_PER_ELEMENT]),
  ...Object.values(BLOCK_FORMATS).map(({ name, blockBytes, blockSize }) => [name, blockBytes[0] / blockSize]),
]) as Readonly<Record<DType, number>>;

export function isReal(dtype: DType): dtype is RealDType {
  return (REAL_DTYPES as readonly DType[]).includes(dtype);
}

export function isFloat(dtype: DType): boolean {
  return isReal(dtype) || isNarrowFloat(dtype);
}

export function precisionOf(dtype: DType): Precision {
  return dtype === "f64" ? "f64" : "f32";
}

/**
 * A bigint as an f64 that a narrower float can be rounded from. Rounding to nearest twice could cross a tie, so the
 * bits that f64 drops set its last bit instead (round to odd).
 */
function roundToOdd(value: bigint): number {
  if (Number.isSafeInteger(Number(value))) return Number(value);
  const dropped = BigInt((value < 0n ? -value : value).toString(2).length - 53);
  const kept = value >> dropped;
  return Number((kept << dropped === value ? kept : kept | 1n) << dropped);
}

function itemAt(values: Values, i: number): number | bigint {
  const item = values[i];
  if (typeof item === "number" || typeof item === "bigint") return item;
  if (typeof item === "boolean") return Number(item);
  return fail("INVALID_ARGUMENT", `values must be a flat list of numbers, but values[${i}] is ${show(item)}`);
}

function refuseItem(values: Values, i: number, dtype: DType): never {
  return fail("INVALID_ARGUMENT", `values[${i}] is ${values[i]}, which ${dtype} cannot hold`);
}

function encodeI64(values: Values): Uint8Array {
  const stored = new BigInt64Array(values.length);
  for (let i = 0; i < values.length; i++) {
    const item = itemAt(values, i);
    if (typeof item === "number" && !Number.isFinite(item)) refuseItem(values, i, "i64");
    const whole = typeof item === "number" ? BigInt(Math.trunc(item)) : item;
    stored[i] = whole;
    if (stored[i] !== whole) refuseItem(values, i, "i64");
  }
  return new Uint8Array(stored.buffer);
}

/** `values` rounded to `dtype`, as stored bytes. The result may share memory with `values`. */
export function encodeValues(values: Values, dtype: DType): Uint8Array {
  if (isBlock(dtype)) {
    fail("UNSUPPORTED", `values cannot be rounded to the block format ${dtype}; pass its bytes to tensorFromBytes`);
  }
  const narrow = isNarrowFloat(dtype) ? FLOAT_FORMATS[dtype] : undefined;
  if (!narrow && dtype !== "bool" && values instanceof STORAGE[dtype]) {
    return new Uint8Array(values.buffer, values.byteOffset, values.byteLength);
  }
  if (dtype === "i64") return encodeI64(values);
  const stored = new STORAGE[dtype](values.length);
  const integer = !isFloat(dtype);
  for (let i = 0; i < values.length; i++) {
    const item = itemAt(values, i);
    const value = typeof item === "bigint" && dtype !== "f64" ? roundToOdd(item) : Number(item);
    if (narrow) stored[i] = encodeFloat(narrow, value);
    else if (dtype === "bool") stored[i] = value === 0 ? 0 : 1;
    else {
      stored[i] = value;
      if (integer && stored[i] !== Math.trunc(value)) refuseItem(values, i, dtype);
    }
  }
  return new Uint8Array(stored.buffer);
}

/** The values in `bytes`, which the result may take over. Narrow floats and blocks are widened to f32. */
export function decodeValues(bytes: Uint8Array, dtype: DType): ArrayOf<DType> {
  if (isBlock(dtype)) return decodeBlocks(BLOCK_FORMATS[dtype], [bytes]);
  if (dtype === "bool") return bytes.map((byte) => (byte === 0 ? 0 : 1));
  const range = [bytes.buffer as ArrayBuffer, bytes.byteOffset, bytes.length / sizeOf(dtype)] as const;
  if (!isNarrowFloat(dtype)) return new STORAGE[dtype](...range);
  const stored = new STORAGE[dtype](...range);
  const table = FLOAT_FORMATS[dtype].values();
  const values = new Float32Array(stored.length);
  for (let i = 0; i < values.length; i++) values[i] = table[stored[i]];
  return values;
}
