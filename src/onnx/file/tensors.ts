// Reads the tensors of a file, and checks that their shapes agree with their bytes.
import type { PbfReader } from "pbf";
import { decodeValues, sizeOf } from "../../core/dtypes.js";
import { fail, show } from "../../core/errors.js";
import { product } from "../../core/integers.js";
import { denseStrides, MAX_ELEMENTS, MAX_RANK, type Shape, showShape } from "../../core/shapes.js";
import { bitsOf, bytesOf, dtypeOf, type ElementType, packedBytes, TYPE_OF_CODE, widen } from "../element-types.js";
import type { ExternalTensor, Initializer, StoredTensor } from "../model.js";
import { readInteger } from "./decode.js";
import type { Budget } from "./limits.js";
import type { Integer, SparseProto, TensorProto } from "./schema.js";

const EXTERNAL = 1;

const OTHER_TYPES: Readonly<Record<number, string | undefined>> = {
  8: "string",
  14: "complex64",
  15: "complex128",
  18: "float8e4m3fnuz",
  20: "float8e5m2fnuz",
  23: "float4e2m1",
  24: "float8e8m0",
  25: "uint2",
  26: "int2",
  27: "float6e2m3",
  28: "float6e3m2",
};

export function typeOf(code: Integer = 0): ElementType {
  const index = Number(code);
  if (index <= 0) fail("INVALID_FILE", "it has no element type");
  return TYPE_OF_CODE[index] ?? fail("UNSUPPORTED", `the element type ${OTHER_TYPES[index] ?? code} is not supported`);
}

export function checkRank(rank: number): void {
  if (rank > MAX_RANK) fail("UNSUPPORTED", `tensors of more than ${MAX_RANK} axes are not supported`);
}

function shapeOf(dims: readonly Integer[] = []): Shape {
  const shape = dims.map(Number);
  if (shape.some((size) => size < 0) || product(shape.filter(Boolean)) > MAX_ELEMENTS)
    fail("INVALID_FILE", `no tensor can have the shape ${show(dims)}`);
  checkRank(shape.length);
  return shape;
}

function checkSize(type: ElementType, shape: Shape, bytes: number): void {
  const needed = packedBytes(type, product(shape));
  if (bytes !== needed) fail("INVALID_FILE", `${type}${showShape(shape)} takes ${needed} bytes, but it has ${bytes}`);
}

function join(runs: readonly PbfReader[] = []): Uint8Array {
  return runs.length === 1 ? runs[0].buf : bytesOf(Buffer.concat(runs.map(({ buf }) => buf)));
}

/** Each varint is one element's bits, or two of 4 bits. */
function packVarints(type: ElementType, shape: Shape, runs: readonly PbfReader[] = []): Uint8Array {
  const width = Math.ceil(bitsOf(type) / 8);
  let count = 0;
  for (const { buf } of runs) {
    if (buf[buf.length - 1] >= 128) fail("INVALID_FILE", "its last number is cut short");
    for (let i = 0; i < buf.length; i++) count += 1 - (buf[i] >> 7);
  }
  checkSize(type, shape, count * width);
  const words = new ({ 1: Uint8Array, 2: Uint16Array, 4: Uint32Array }[width] ?? BigInt64Array)(count);
  let i = 0;
  try {
    for (const run of runs)
      for (run.pos = 0; run.pos < run.length; i++)
        words[i] = width === 8 ? BigInt(readInteger(run)) : run.readVarint(true);
  } catch {
    fail("INVALID_FILE", `its element ${i} has more than 64 bits`);
  }
  return bytesOf(words);
}

function externalOf(type: ElementType, shape: Shape, { external = [] }: TensorProto): ExternalTensor {
  const entries = new Map(external.map(({ key, value }) => [key, value]));
  const numberAt = (key: string): number | undefined => {
    const text = entries.get(key);
    if (text === undefined) return undefined;
    return /^\d{1,15}$/.test(text)
      ? Number(text)
      : fail("INVALID_FILE", `its external data has the ${key} ${show(text)}`);
  };
  // Some writers give a length of 0 for "as long as it takes".
  checkSize(type, shape, numberAt("length") || packedBytes(type, product(shape)));
  const location = entries.get("location") || fail("INVALID_FILE", "its external data has no location");
  return { type, shape, location, offset: numberAt("offset") ?? 0 };
}

export function readTensor(proto: TensorProto = {}): Initializer {
  const type = typeOf(proto.type);
  const shape = shapeOf(proto.dims);
  if (proto.location === EXTERNAL) return externalOf(type, shape, proto);
  let packed = proto.raw;
  if (!packed?.length)
    packed =
      type === "f32" || type === "f64"
        ? join(type === "f32" ? proto.floats : proto.doubles)
        : packVarints(type, shape, proto.varints);
  checkSize(type, shape, packed.length);
  return { type, shape, bytes: widen(type, packed, product(shape)) };
}

export function readSparse(proto: SparseProto = {}, budget: Budget): StoredTensor {
  const values = readTensor(proto.values);
  const indices = readTensor(proto.indices);
  if (!("bytes" in values && "bytes" in indices))
    return fail("UNSUPPORTED", "sparse tensors with external data are not supported");
  const shape = shapeOf(proto.dims);
  const count = product(values.shape);
  // An index is an element's place in row-major order, or else its coordinates.
  const bounds = indices.shape.length === 1 ? [product(shape)] : shape;
  if (!indices.type.startsWith("i") || product(indices.shape) !== count * bounds.length)
    fail("INVALID_FILE", `${count} values have the indices ${indices.type}${showShape(indices.shape)}`);
  const size = sizeOf(dtypeOf(values.type));
  budget.spend(product(shape) * size);
  const bytes = new Uint8Array(product(shape) * size);
  const coordinates = decodeValues(new Uint8Array(indices.bytes), dtypeOf(indices.type));
  const strides = denseStrides(bounds);
  for (let i = 0; i < count; i++) {
    let place = 0;
    for (const [axis, bound] of bounds.entries()) {
      const index = Number(coordinates[i * bounds.length + axis]);
      if (index < 0 || index >= bound) fail("INVALID_FILE", `the index ${index} lies outside ${showShape(shape)}`);
      place += index * strides[axis];
    }
    bytes.set(values.bytes.subarray(i * size, (i + 1) * size), place * size);
  }
  return { type: values.type, shape, bytes };
}
