// Packs a launch's arguments into the bytes of a kernel's parameters.

import { divisorWords } from "../../compiler/dsl/divisor.js";
import {
  DivisorParam,
  isLeaf,
  MapParam,
  type Param,
  type ParamLayout,
  PointerParam,
} from "../../compiler/dsl/params.js";
import { checkInteger, checkOptions } from "../../core/check.js";
import { fail, isPlainObject, show } from "../../core/errors.js";
import { encodeFloat, FLOAT_FORMATS, isNarrowFloat } from "../../core/floats.js";
import { TENSOR_MAP_BYTES } from "../../core/tensor-map.js";

export function writeAddress(into: DataView, offset: number, address: number): void {
  // Each store truncates its value to 32 bits.
  into.setUint32(offset, address, true);
  into.setUint32(offset + 4, address * 2 ** -32, true);
}

export interface ScalarType {
  readonly name: string;
  readonly bits: number;
  /** `either` takes signed and unsigned integers alike. */
  readonly kind: string;
}

export function writeScalar(into: DataView, offset: number, name: string, type: ScalarType, value: unknown): void {
  if (typeof value !== "number" && typeof value !== "bigint")
    fail("INVALID_ARGUMENT", `${name} must be a number, got ${show(value)}`);
  if (type.name === "f32" || type.name === "f64") {
    into[type.name === "f32" ? "setFloat32" : "setFloat64"](offset, Number(value), true);
    return;
  }
  let pattern: bigint;
  if (isNarrowFloat(type.name)) pattern = BigInt(encodeFloat(FLOAT_FORMATS[type.name], Number(value)));
  else {
    const half = 2n ** BigInt(type.bits - 1);
    const lowest = type.kind === "unsigned" ? 0n : -half;
    const end = type.kind === "signed" ? half : 2n * half;
    if ((typeof value === "number" && !Number.isInteger(value)) || value < lowest || value >= end) {
      fail(
        "INVALID_ARGUMENT",
        `${name} is a ${type.name}, so it must be an integer from ${lowest} to ${end - 1n}, got ${show(value)}`,
      );
    }
    pattern = BigInt(value);
  }
  for (let i = 0; i < type.bits / 8; i++) into.setUint8(offset + i, Number((pattern >> BigInt(8 * i)) & 0xffn));
}

/** Checks that a user's arguments have the nesting and the names of the schema. */
export function checkStructure(name: string, param: Param, value: unknown): void {
  if (param === undefined || isLeaf(param)) return;
  if (Array.isArray(param)) {
    if (!Array.isArray(value) || value.length !== param.length) {
      fail("INVALID_ARGUMENT", `${name} must be an array of ${param.length}, got ${show(value)}`);
    }
  } else if (!isPlainObject(value)) fail("INVALID_ARGUMENT", `${name} must be an object, got ${show(value)}`);
  else checkOptions(name, value, Object.keys(param));
  for (const [key, item] of Object.entries(param))
    checkStructure(`${name}.${key}`, item, (value as Record<string, unknown>)[key]);
}

/** What is passed beside a tensor map's tensor, if anything is. */
export function splitMapArgument(value: unknown): { readonly tensor: unknown } {
  return isPlainObject(value) ? { tensor: undefined, ...value } : { tensor: value };
}

/** `pointer` is told of each pointer argument, and gives the address to store. `map` encodes each tensor map. */
export function packArguments(
  { fields, bytes }: ParamLayout,
  args: unknown,
  pointer: (name: string, param: PointerParam, value: unknown, offset: number) => number,
  map: (name: string, param: MapParam, value: unknown, into: Uint8Array) => void,
): Uint8Array {
  const packed = new DataView(new ArrayBuffer(bytes));
  for (const { path, leaf, offset } of fields) {
    const name = path.join(".");
    const value = path.reduce((parent, key) => (parent as Record<string, unknown>)[key], args);
    if (leaf instanceof PointerParam) writeAddress(packed, offset, pointer(name, leaf, value, offset));
    else if (leaf instanceof MapParam) map(name, leaf, value, new Uint8Array(packed.buffer, offset, TENSOR_MAP_BYTES));
    else if (leaf instanceof DivisorParam) {
      for (const [i, word] of divisorWords(checkInteger(name, value, 1, 2 ** 32 - 1)).entries())
        packed.setUint32(offset + 4 * i, word, true);
    } else writeScalar(packed, offset, name, leaf, value);
  }
  return new Uint8Array(packed.buffer);
}
