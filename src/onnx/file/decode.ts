// From protobuf's wire format to messages. The elements of tensors stay where they are in the file.
import type { PbfReader } from "pbf";
import { fail, WarpsmithError } from "../../core/errors.js";
import { Budget, checkLimit } from "./limits.js";
import { type Field, type Integer, type ModelProto, SCALARS, SCHEMA } from "./schema.js";

type Message = Record<string, unknown>;

/** The wire type of whatever has a length. */
const DELIMITED = 2;

export function readInteger(reader: PbfReader): Integer {
  const start = reader.pos;
  const rounded = reader.readVarint(true);
  if (Number.isSafeInteger(rounded)) return rounded;
  const groups = reader.buf.subarray(start, reader.pos);
  return BigInt.asIntN(
    64,
    groups.reduceRight((bits, group) => (bits << 7n) | BigInt(group & 127), 0n),
  );
}

/** The reader trusts its input, so every length and wire type is checked here. */
class Decoder {
  private readonly reader: PbfReader;
  private readonly text: Buffer;
  private readonly fields = new Budget("fields");
  private readonly messages = new Budget("messages");

  constructor(
    private readonly bytes: Uint8Array,
    private readonly Reader: typeof PbfReader,
  ) {
    this.reader = new Reader(bytes);
    this.text = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
  }

  message(kind: string, end: number, depth: number, into: Message = {}): Message {
    checkLimit("levels of nested messages", depth);
    this.messages.spend();
    const { reader } = this;
    while (reader.pos < end) {
      this.fields.spend();
      const tag = reader.readVarint();
      if (tag < 8 || tag >= 2 ** 32) this.refuse();
      const field = SCHEMA[kind][tag >>> 3];
      if (field) this.field(field, tag & 7, end, depth, into);
      else reader.pos = this.endOf(tag & 7, end);
    }
    if (reader.pos !== end) this.refuse();
    return into;
  }

  refuse(): never {
    const at = Math.min(this.reader.pos, this.bytes.length);
    return fail("INVALID_FILE", `it is damaged, or is no ONNX model: byte ${at} breaks the format`);
  }

  private field([name, kind, repeats]: Field, wire: number, outerEnd: number, depth: number, into: Message): void {
    const { reader } = this;
    const expected = typeof kind === "number" ? kind : (SCALARS[kind as keyof typeof SCALARS] ?? DELIMITED);
    const isPacked = repeats !== undefined && wire === DELIMITED && expected !== DELIMITED;
    if (wire !== expected && !isPacked) this.refuse();
    const end = this.endOf(wire, outerEnd);
    if (repeats) into[name] ??= [];
    const list = into[name] as unknown[];
    if (typeof kind === "number") list.push(new this.Reader(this.view(end)));
    // A message that comes twice is merged, as protobuf has it.
    else if (!repeats) into[name] = this.item(kind, end, depth, into[name] as Message | undefined);
    else if (!isPacked) list.push(this.item(kind, end, depth));
    else for (; reader.pos < end; this.fields.spend()) list.push(this.item(kind, end, depth));
    if (reader.pos !== end) this.refuse();
  }

  private item(kind: string, end: number, depth: number, earlier?: Message): unknown {
    const { reader } = this;
    if (kind === "integer") return readInteger(reader);
    if (kind === "float") return reader.readFloat();
    if (kind === "bytes") return this.view(end);
    if (kind !== "string") return this.message(kind, end, depth + 1, earlier);
    checkLimit("bytes in a name", end - reader.pos);
    const text = this.text.toString("utf8", reader.pos, end);
    reader.pos = end;
    return text;
  }

  private view(end: number): Uint8Array {
    this.messages.spend();
    const bytes = this.bytes.subarray(this.reader.pos, end);
    this.reader.pos = end;
    return bytes;
  }

  /** Where the field that starts here ends. It leaves the reader at the field's contents. */
  private endOf(wire: number, outerEnd: number): number {
    const { reader } = this;
    const length = wire === DELIMITED ? reader.readVarint() : 0;
    const start = reader.pos;
    if (wire === 0) reader.readVarint();
    else if (wire !== DELIMITED) reader.skip(wire);
    const end = reader.pos + length;
    reader.pos = start;
    if (end > this.bytes.length)
      fail("INVALID_FILE", `it is cut short, or is no ONNX model: it has ${this.bytes.length} bytes, and needs ${end}`);
    return end <= outerEnd ? end : this.refuse();
  }
}

export async function decodeModel(bytes: Uint8Array): Promise<ModelProto> {
  checkLimit("bytes", bytes.length);
  // It is an ES module, which older releases of Node cannot `require`.
  const { PbfReader } = await import("pbf");
  const decoder = new Decoder(bytes, PbfReader);
  try {
    return decoder.message("model", bytes.length, 0);
  } catch (error) {
    if (error instanceof WarpsmithError) throw error;
    return decoder.refuse();
  }
}
