// A GGUF file is a header of typed metadata and a list of tensors, and then the tensors' bytes, each aligned.
import type { FileHandle } from "node:fs/promises";
import { BLOCK_FORMATS } from "../core/block-formats.js";
import { BLOCK_DTYPES, type DType, isBlock, REAL_DTYPES, sizeOf } from "../core/dtypes.js";
import { fail, show } from "../core/errors.js";
import { isPowerOfTwo, product, range, roundUp } from "../core/integers.js";
import { MAX_ELEMENTS, MAX_RANK, showShape } from "../core/shapes.js";
import { type Extent, readExactly } from "./files.js";
import { GGUF_LIMITS, type GgufValue, HeaderReader, NeedsMore } from "./gguf-values.js";

const [MAGIC, LFS_POINTER] = ["GGUF", "vers"].map((text) => Buffer.from(text).readUInt32LE());
const DEFAULT_ALIGNMENT = 32;
/** A header does not say how long it is. This much is tried first, and then eight times as much. */
const FIRST_READ_BYTES = 2 ** 21;

/** GGML's types, by their numbers. A dash holds the place of one that was withdrawn. */
const TYPE_NAMES = [
  "f32 f16 q4_0 q4_1 - - q5_0 q5_1 q8_0 q8_1 q2_k q3_k q4_k q5_k q6_k q8_k",
  "iq2_xxs iq2_xs iq3_xxs iq1_s iq4_nl iq3_s iq2_s iq4_xs i8 i16 i32 i64 f64 iq1_m bf16 -",
  "- - tq1_0 tq2_0 - - - mxfp4 nvfp4 q1_0",
].flatMap((line) => line.split(" "));

export const GGUF_DTYPES: readonly DType[] = [...REAL_DTYPES, "i64", "i32", "i8", ...BLOCK_DTYPES];

export type GgufMetadata = Readonly<Record<string, GgufValue | undefined>>;

export interface GgufEntry extends Extent {
  readonly type: string;
  /** Absent for a type that tensors cannot have. `bytes` is then zero, since the size is unknown. */
  readonly dtype?: DType;
}

export interface GgufHeader {
  readonly metadata: GgufMetadata;
  /** In the order of their data. */
  readonly entries: readonly GgufEntry[];
}

function checkPreamble(path: string, reader: HeaderReader): void {
  const magic = reader.u32();
  if (magic === LFS_POINTER) reader.reject("it is a Git LFS pointer, not the weights; fetch them with git lfs pull");
  if (magic !== MAGIC) reader.reject('it is not a GGUF file: it does not start with "GGUF"');
  const version = reader.u32();
  if (version > 0 && version % 2 ** 24 === 0) fail("UNSUPPORTED", `${path}: it is big-endian`);
  if (version !== 2 && version !== 3) fail("UNSUPPORTED", `${path}: it is GGUF version ${version}, and must be 2 or 3`);
}

function readMetadata(reader: HeaderReader, count: number): GgufMetadata {
  const pairs = new Map<string, GgufValue>();
  while (pairs.size < count) {
    const key = reader.name();
    if (pairs.has(key)) reader.reject(`it has the key ${show(key)} twice`);
    pairs.set(key, reader.value(`the key ${show(key)}`, reader.u32()));
  }
  return Object.fromEntries(pairs);
}

/** The entry's `start` is relative to the tensors' data, until `parse` makes it absolute. */
function readEntry(reader: HeaderReader): GgufEntry {
  const name = reader.name();
  const rank = reader.u32();
  if (rank > MAX_RANK) reader.reject(`the tensor ${show(name)} has ${rank} axes, and the limit is ${MAX_RANK}`);
  // GGML lists the innermost axis first.
  const shape = Array.from({ length: rank }, () => reader.u64()).reverse();
  const code = reader.u32();
  const start = reader.u64();
  const type = (TYPE_NAMES[code] ?? "-") === "-" ? `number ${code}` : TYPE_NAMES[code];
  const dtype = GGUF_DTYPES.find((it) => it === type);
  const described = `the tensor ${show(name)} is ${type}${showShape(shape)}`;
  if (product(shape.filter((size) => size > 0)) > MAX_ELEMENTS) reader.reject(`${described}, which no file could hold`);
  if (isBlock(dtype) && (shape.at(-1) ?? 1) % BLOCK_FORMATS[dtype].blockSize !== 0)
    reader.reject(`${described}, whose rows are not whole blocks of ${BLOCK_FORMATS[dtype].blockSize}`);
  return { name, type, dtype, shape, start, bytes: dtype ? product(shape) * sizeOf(dtype) : 0 };
}

function parse(path: string, reader: HeaderReader, fileSize: number): GgufHeader {
  checkPreamble(path, reader);
  const tensors = reader.count("tensors", GGUF_LIMITS.tensors);
  const metadata = readMetadata(reader, reader.count("keys", GGUF_LIMITS.keys));
  const listed = range(tensors).map(() => readEntry(reader));
  const alignment = metadata["general.alignment"] ?? DEFAULT_ALIGNMENT;
  if (typeof alignment !== "number" || !Number.isSafeInteger(alignment) || !isPowerOfTwo(alignment))
    reader.reject(`general.alignment must be a power of two, got ${show(alignment)}`);

  const dataStart = roundUp(reader.position, alignment);
  const entries = listed
    .map((entry) => ({ ...entry, start: dataStart + entry.start }))
    .sort((a, b) => a.start - b.start || a.bytes - b.bytes);
  let end = dataStart;
  for (const { name, type, start, bytes } of entries) {
    const tensor = `the ${type} tensor ${show(name)}`;
    if (start % alignment !== 0) reader.reject(`${tensor} does not start on a multiple of ${alignment} bytes`);
    // Tensors that shared their bytes could ask for far more memory than the file has.
    if (start < end) reader.reject(`${tensor} overlaps the one before it`);
    end = start + bytes;
    if (bytes > 0 && end > fileSize)
      reader.reject(`it is truncated: ${tensor} ends at byte ${end}, and it has ${fileSize}`);
  }
  return { metadata, entries };
}

export async function readGgufHeader(path: string, file: FileHandle): Promise<GgufHeader> {
  const { size } = await file.stat();
  for (let length = FIRST_READ_BYTES; ; length *= 8) {
    const bytes = Buffer.alloc(Math.min(length, size, GGUF_LIMITS.headerBytes));
    await readExactly(file, bytes, 0);
    try {
      return parse(path, new HeaderReader(path, bytes, size), size);
    } catch (error) {
      if (!(error instanceof NeedsMore)) throw error;
    }
  }
}
