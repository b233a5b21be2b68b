// onnxruntime's names for element types, and the arrays that hold them.
import { fail, show } from "../core/errors.js";
import { product } from "../core/integers.js";
import { checkShape, type Shape, showShape } from "../core/shapes.js";
import { type ElementType, packedBytes } from "./element-types.js";

export interface NumericArrayType {
  new (buffer: ArrayBufferLike, byteOffset: number, length: number): NumericData;
  readonly name: string;
  readonly BYTES_PER_ELEMENT: number;
}

export type NumericData = ArrayBufferView & ArrayLike<number | bigint>;

/** Node has it from release 24 on. */
const { Float16Array = Uint16Array } = globalThis as { Float16Array?: NumericArrayType };

/** Where two types have the same array, the first is the one that the array implies. */
const TYPES: readonly (readonly [name: string, ElementType, NumericArrayType])[] = [
  ["float32", "f32", Float32Array],
  ["float64", "f64", Float64Array],
  ["int8", "i8", Int8Array],
  ["uint8", "u8", Uint8Array],
  ["int16", "i16", Int16Array],
  ["uint16", "u16", Uint16Array],
  ["int32", "i32", Int32Array],
  ["uint32", "u32", Uint32Array],
  ["int64", "i64", BigInt64Array],
  ["uint64", "u64", BigUint64Array],
  ["float16", "f16", Float16Array],
  ["bool", "bool", Uint8Array],
  ["int4", "i4", Uint8Array],
  ["uint4", "u4", Uint8Array],
];

/** The other array that a type takes, for the same bytes. */
const ALSO: Readonly<Record<string, string>> = {
  float16: "Uint16Array",
  uint8: "Uint8ClampedArray",
  int4: "Int8Array",
};

const BY_NAME = new Map(TYPES.map(([name, type, Data]) => [name, { type, Data }]));
const NAMES = new Map(TYPES.map(([name, type]) => [type, name]));

/** Unlike `instanceof`, this knows the arrays of another realm, such as a test runner's. */
const kindOf = (data: unknown): unknown => ArrayBuffer.isView(data) && (data as Uint8Array)[Symbol.toStringTag];

export const nameOfType = (type: ElementType): string | undefined => NAMES.get(type);

export function typeNamed(name: unknown): { readonly type: ElementType; readonly Data: NumericArrayType } {
  return (
    BY_NAME.get(name as string) ??
    fail("INVALID_ARGUMENT", `the type must be one of ${[...BY_NAME.keys()].join(", ")}, got ${show(name)}`)
  );
}

export function impliedType(data: unknown): string {
  const kind = kindOf(data);
  if (kind === ALSO.uint8) return "uint8";
  if (Array.isArray(data) && typeof data[0] === "boolean") return "bool";
  if (Array.isArray(data) && typeof data[0] === "string") return "string";
  return (
    TYPES.find(([, , { name }]) => name === kind)?.[0] ??
    fail("INVALID_ARGUMENT", `the type cannot be told from ${show(data)}; pass it first, or pass a typed array`)
  );
}

export function checkArray(name: string, data: unknown): NumericData {
  const kind = kindOf(data);
  const wanted = typeNamed(name).Data.name;
  if (kind && (kind === wanted || kind === ALSO[name])) return data as NumericData;
  return fail("INVALID_ARGUMENT", `the data of ${name} must be a ${wanted}, got ${show(data)}`);
}

/** `data` holds elements of the type `name`. */
export function checkDims(name: string, data: ArrayLike<unknown>, dims: unknown): Shape {
  const shape = checkShape("dims", dims);
  const count = product(shape);
  // Two elements of 4 bits share a byte.
  const needed = name.endsWith("int4") ? packedBytes("u4", count) : count;
  if (data.length === needed) return shape;
  return fail("INVALID_SHAPE", `${name}${showShape(shape)} takes data of length ${needed}, got ${data.length}`);
}

/** The bytes must be aligned. */
export function viewAs(name: string, { buffer, byteOffset, byteLength }: ArrayBufferView): NumericData {
  const { Data } = typeNamed(name);
  return new Data(buffer, byteOffset, byteLength / Data.BYTES_PER_ELEMENT);
}
