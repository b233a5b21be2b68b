// A safetensors file is the length of a JSON header in 8 bytes, that header, and then the tensors' bytes.
import type { FileHandle } from "node:fs/promises";
import { checkElements, DTYPES, type DType, type ElementDType, sizeOf } from "../core/dtypes.js";
import { fail, isPlainObject, show } from "../core/errors.js";
import { product, roundUp } from "../core/integers.js";
import { MAX_ELEMENTS, MAX_RANK, type Shape } from "../core/shapes.js";
import { type Extent, readExactly } from "./files.js";
import { encodeJson, JSON_LIMITS, jsonMembers } from "./json.js";

const LENGTH_BYTES = 8;
export const METADATA_KEY = "__metadata__";

const NAMES: Readonly<Record<ElementDType, string>> = {
  f64: "F64",
  f32: "F32",
  f16: "F16",
  bf16: "BF16",
  e4m3: "F8_E4M3",
  e5m2: "F8_E5M2",
  i64: "I64",
  i32: "I32",
  u32: "U32",
  i8: "I8",
  u8: "U8",
  bool: "BOOL",
};

export interface StoredType {
  readonly dtype: DType;
  /** The file's array type, for integers that are converted to 32 bits as they are loaded. */
  readonly convertFrom?: typeof BigInt64Array | typeof BigUint64Array | typeof Int16Array | typeof Uint16Array;
}

export const STORED_TYPES: ReadonlyMap<string, StoredType> = new Map<string, StoredType>([
  ...DTYPES.map((dtype) => [NAMES[dtype], { dtype }] as const),
  ["I64", { dtype: "i32", convertFrom: BigInt64Array }],
  ["U64", { dtype: "u32", convertFrom: BigUint64Array }],
  ["I16", { dtype: "i32", convertFrom: Int16Array }],
  ["U16", { dtype: "u32", convertFrom: Uint16Array }],
]);

export interface Entry extends Extent {
  /** The dtype, as the file spells it. */
  readonly type: string;
}

export type Metadata = Readonly<Record<string, string>>;

export function isMetadata(value: unknown): value is Metadata {
  return isPlainObject(value) && Object.values(value).every((item) => typeof item === "string");
}

const isCountList = (value: unknown): value is number[] =>
  Array.isArray(value) && value.every((item) => Number.isSafeInteger(item) && item >= 0);

function parseEntry(path: string, name: string, description: unknown, dataStart: number): Entry {
  const reject = (problem: string): never => fail("INVALID_FILE", `${path}: the tensor ${show(name)} ${problem}`);
  if (!isPlainObject(description)) return reject("is not described by an object");
  const { dtype: type, shape, data_offsets: offsets } = description;
  const hasRange = isCountList(offsets) && offsets.length === 2 && offsets[0] <= offsets[1];
  if (typeof type !== "string" || !isCountList(shape) || !hasRange)
    return reject("needs a dtype, a shape and two ascending data_offsets");
  if (shape.length > MAX_RANK) reject(`has ${shape.length} axes, and the limit is ${MAX_RANK}`);
  if (product(shape.filter((size) => size > 0)) > MAX_ELEMENTS) reject(`is ${show(shape)}, which no file could hold`);
  const stored = STORED_TYPES.get(type);
  const bytes = offsets[1] - offsets[0];
  const needed = stored ? product(shape) * (stored.convertFrom?.BYTES_PER_ELEMENT ?? sizeOf(stored.dtype)) : bytes;
  if (bytes !== needed) reject(`is ${type}${show(shape)}, which takes ${needed} bytes, but has ${bytes}`);
  return { name, type, shape, start: dataStart + offsets[0], bytes };
}

/** Reads and checks the header. The entries come in the order of their data, which must fill the rest of the file. */
export async function readHeader(path: string, file: FileHandle): Promise<{ entries: Entry[]; metadata: Metadata }> {
  const reject = (problem: string): never => fail("INVALID_FILE", `${path}: ${problem}`);
  const { size } = await file.stat();
  if (size < LENGTH_BYTES) reject(`it has ${size} bytes, too few for a safetensors file`);
  const prefix = Buffer.from(await readExactly(file, new Uint8Array(LENGTH_BYTES), 0));
  const length = Number(prefix.readBigUInt64LE());
  if (prefix.toString() === "version ")
    reject("it is a Git LFS pointer, not the weights; fetch them with git lfs pull");
  if (length > JSON_LIMITS.bytes)
    reject(
      `it is not a safetensors file: its header would have ${length} bytes, and the limit is ${JSON_LIMITS.bytes}`,
    );
  if (LENGTH_BYTES + length > size)
    reject(`it is truncated: the header has ${length} bytes, and the file only ${size}`);

  let metadata: unknown;
  const byName = new Map<string, Entry>();
  const json = await readExactly(file, new Uint8Array(length), LENGTH_BYTES);
  for (const [name, value] of jsonMembers(path, "the header", json)) {
    if (name === METADATA_KEY) metadata = value;
    else byName.set(name, parseEntry(path, name, value, LENGTH_BYTES + length));
  }
  if (metadata !== undefined && metadata !== null && !isMetadata(metadata))
    reject(`${METADATA_KEY} must map names to strings`);
  const entries = [...byName.values()];
  let end = LENGTH_BYTES + length;
  for (const { name, start, bytes } of entries.sort((a, b) => a.start - b.start || a.bytes - b.bytes)) {
    if (start !== end)
      reject(`the data of ${show(name)} ${start < end ? "overlaps the tensor before it" : "follows a gap"}`);
    end += bytes;
  }
  if (end > size) reject(`it is truncated: its tensors need ${end} bytes, and it has ${size}`);
  if (end < size) reject(`it has ${size - end} bytes after its last tensor`);
  return { entries, metadata: (metadata as Metadata | undefined) ?? {} };
}

/** The bytes that go before the data of these tensors, stored in this order. */
export function encodeHeader(
  tensors: readonly (readonly [string, { dtype: DType; shape: Shape }])[],
  metadata: Metadata,
): Uint8Array {
  let end = 0;
  const entries = tensors.map(([name, { dtype, shape }]) => {
    const start = end;
    end += product(shape) * sizeOf(dtype);
    return [name, { dtype: NAMES[checkElements(show(name), dtype)], shape, data_offsets: [start, end] }];
  });
  const json = encodeJson("the header", Object.fromEntries([[METADATA_KEY, metadata], ...entries]));
  // Padded with spaces, so that readers that map the file find the data aligned.
  const header = Buffer.alloc(LENGTH_BYTES + roundUp(json.length, 8), " ");
  header.writeBigUInt64LE(BigInt(header.length - LENGTH_BYTES));
  header.set(json, LENGTH_BYTES);
  return header;
}
