// The typed values of a GGUF header, all little-endian.
import type { NumericArray } from "../core/dtypes.js";
import { fail } from "../core/errors.js";
import { describeShortage, heapRoom } from "./heap-room.js";
import { MAX_NAME_BYTES } from "./json.js";

/** The numeric types, by their codes in the file. */
const NUMBER_TYPES = {
  0: Uint8Array,
  1: Int8Array,
  2: Uint16Array,
  3: Int16Array,
  4: Uint32Array,
  5: Int32Array,
  6: Float32Array,
  10: BigUint64Array,
  11: BigInt64Array,
  12: Float64Array,
} as const;
const BOOL = 7;
const STRING = 8;
const ARRAY = 9;
type Numbers = NumericArray | Uint16Array | Int16Array | BigUint64Array | BigInt64Array;

/** An array of numbers is a typed array. A 64-bit integer is a bigint only if a number cannot hold it. */
export type GgufValue = number | bigint | boolean | string | Numbers | readonly GgufValue[];

export const GGUF_LIMITS = {
  headerBytes: 100_000_000,
  tensors: 65_536,
  keys: 65_536,
  /** The items of all arrays together, except arrays of numbers. The largest vocabularies need a fifth of this. */
  arrayItems: 2 ** 22,
  /** Arrays inside arrays, which take far more heap than other items. Real files have none. */
  innerArrays: 65_536,
  nesting: 8,
} as const;

/** The most heap that an array's slot takes, with room to grow, and a string apart from its characters. */
const HEAP_BYTES = { item: 16, string: 24 } as const;

/** The header goes on past what has been read of the file. */
export class NeedsMore extends Error {}

export class HeaderReader {
  position = 0;
  private items = 0;
  private innerArrays = 0;
  private readonly heapRoom = heapRoom();
  private heapBytes = 0;

  constructor(
    private readonly path: string,
    private readonly bytes: Buffer,
    private readonly fileSize: number,
  ) {}

  reject(problem: string): never {
    return fail("INVALID_FILE", `${this.path}: ${problem}`);
  }

  u32(): number {
    return this.bytes.readUInt32LE(this.advance(4));
  }

  /** A value past 2⁵³ is rounded, which is harmless since every limit is far below that. */
  u64(): number {
    return this.u32() + this.u32() * 2 ** 32;
  }

  count(what: string, limit: number): number {
    const count = this.u64();
    return count <= limit ? count : this.reject(`it has ${count} ${what}, and the limit is ${limit}`);
  }

  string(): string {
    const start = this.advance(this.u64());
    this.spend(HEAP_BYTES.string + 2 * (this.position - start));
    return this.bytes.toString("utf8", start, this.position);
  }

  /** The name of a key or a tensor. */
  name(): string {
    const name = this.string();
    if (Buffer.byteLength(name) > MAX_NAME_BYTES)
      this.reject(`it has more than the limit of ${MAX_NAME_BYTES} bytes in a name`);
    return name;
  }

  /** `owner` names the key, for errors. */
  value(owner: string, type: number, depth = 0): GgufValue {
    if (type === STRING) return this.string();
    if (type === BOOL) return this.bytes[this.advance(1)] !== 0;
    if (type === ARRAY) return this.array(owner, depth + 1);
    const [value] = this.numbers(owner, type, 1);
    return Number.isSafeInteger(Number(value)) ? Number(value) : value;
  }

  private array(owner: string, depth: number): GgufValue {
    if (depth > GGUF_LIMITS.nesting) this.reject(`${owner} nests arrays more than ${GGUF_LIMITS.nesting} deep`);
    const type = this.u32();
    const length = this.u64();
    if (type !== BOOL && type !== STRING && type !== ARRAY) return this.numbers(owner, type, length);
    this.items += length;
    if (this.items > GGUF_LIMITS.arrayItems)
      this.reject(`${owner} brings its arrays to ${this.items} items, and the limit is ${GGUF_LIMITS.arrayItems}`);
    if (type === ARRAY) this.innerArrays += length;
    if (this.innerArrays > GGUF_LIMITS.innerArrays)
      this.reject(`${owner} has more than the limit of ${GGUF_LIMITS.innerArrays} arrays inside arrays`);
    this.spend(HEAP_BYTES.item * length);
    const values: GgufValue[] = [];
    while (values.length < length) values.push(this.value(owner, type, depth));
    return values;
  }

  private numbers(owner: string, type: number, length: number): Numbers {
    const Typed =
      NUMBER_TYPES[type as keyof typeof NUMBER_TYPES] ?? this.reject(`${owner} has the unknown type ${type}`);
    const start = this.advance(length * Typed.BYTES_PER_ELEMENT);
    return new Typed(new Uint8Array(this.bytes.subarray(start, this.position)).buffer);
  }

  private spend(bytes: number): void {
    this.heapBytes += bytes;
    if (this.heapBytes > this.heapRoom) this.reject(describeShortage("its header", this.heapRoom));
  }

  /** Skips `length` bytes, and returns where they start. */
  private advance(length: number): number {
    const start = this.position;
    const end = this.position + length;
    if (end > this.fileSize) this.reject(`it is truncated: the header needs ${end} bytes, and it has ${this.fileSize}`);
    if (end > GGUF_LIMITS.headerBytes)
      this.reject(`its header has over ${end} bytes, and the limit is ${GGUF_LIMITS.headerBytes}`);
    if (end > this.bytes.length) throw new NeedsMore();
    this.position = end;
    return start;
  }
}
