// Writes a Llama with random quantized weights as a GGUF file. Speed does not depend on the weights' values.
import { closeSync, openSync, writeFileSync } from "node:fs";
import { BLOCK_FORMATS, type BlockDType, product, randomBlocks, range, roundUp, sizeOf } from "#internal/core";

export interface ModelShape {
  readonly layers: number;
  readonly hidden: number;
  readonly inner: number;
  readonly heads: number;
  readonly kvHeads: number;
  readonly vocabulary: number;
}

const ALIGNMENT = 32;
const TENSOR_TYPES = { f32: 0, q8_0: 8, q4_k: 12 } as const;
export type ModelDType = keyof typeof TENSOR_TYPES & BlockDType;

const u32 = (value: number): Buffer => Buffer.from(Uint32Array.of(value).buffer);
const u64 = (value: number): Buffer => Buffer.from(BigUint64Array.of(BigInt(value)).buffer);
const text = (value: string): Buffer => Buffer.concat([u64(Buffer.byteLength(value)), Buffer.from(value)]);

/** A value's type, and then its bytes. */
type Typed = readonly [type: number, bytes: Buffer];
const count = (value: number): Typed => [4, u32(value)];
const float = (value: number): Typed => [6, Buffer.from(Float32Array.of(value).buffer)];
const string = (value: string): Typed => [8, text(value)];
const list = (items: readonly Typed[]): Typed => [
  9,
  Buffer.concat([u32(items[0][0]), u64(items.length), ...items.map(([, bytes]) => bytes)]),
];

function metadataOf({ layers, hidden, inner, heads, kvHeads, vocabulary }: ModelShape): Record<string, Typed> {
  // Text falls back to the tokens for bytes, since no other token is a part of it.
  const hex = (byte: number): string => `<0x${byte.toString(16).toUpperCase().padStart(2, "0")}>`;
  const tokens = range(vocabulary).map((id) => ["<unk>", "<s>", "</s>"][id] ?? (id < 259 ? hex(id - 3) : `<${id}>`));
  const types = range(vocabulary).map((id): Typed => [5, u32([2, 3, 3][id] ?? (id < 259 ? 6 : 1))]);
  return {
    "general.architecture": string("llama"),
    "llama.block_count": count(layers),
    "llama.context_length": count(2048),
    "llama.embedding_length": count(hidden),
    "llama.feed_forward_length": count(inner),
    "llama.attention.head_count": count(heads),
    "llama.attention.head_count_kv": count(kvHeads),
    "llama.attention.layer_norm_rms_epsilon": float(1e-5),
    "tokenizer.ggml.model": string("llama"),
    "tokenizer.ggml.tokens": list(tokens.map(string)),
    "tokenizer.ggml.scores": list(tokens.map(() => float(0))),
    "tokenizer.ggml.token_type": list(types),
    "tokenizer.ggml.bos_token_id": count(1),
  };
}

/** The embedding is the head too. */
export function shapesOf({ layers, hidden, inner, heads, kvHeads, vocabulary }: ModelShape): [string, number[]][] {
  const keys = (hidden / heads) * kvHeads;
  const layer = {
    attn_norm: [hidden],
    attn_q: [hidden, hidden],
    attn_k: [keys, hidden],
    attn_v: [keys, hidden],
    attn_output: [hidden, hidden],
    ffn_norm: [hidden],
    ffn_gate: [inner, hidden],
    ffn_up: [inner, hidden],
    ffn_down: [hidden, inner],
  };
  const inLayers = range(layers).flatMap((i) =>
    Object.entries(layer).map(([name, shape]): [string, number[]] => [`blk.${i}.${name}`, shape]),
  );
  return [["token_embd", [vocabulary, hidden]], ["output_norm", [hidden]], ...inLayers];
}

/** A prime number of blocks, which repeat. */
const PERIOD = 4099;

export function writeRandomModel(path: string, model: ModelShape, dtype: ModelDType): void {
  const format = BLOCK_FORMATS[dtype];
  // Small enough that no layer swamps the residual stream, which would amplify every difference in rounding.
  const [blocks] = randomBlocks(format, PERIOD * format.blockSize, Math.random, 0.5 / Math.sqrt(model.hidden));
  const ones = new Uint8Array(Float32Array.of(1).buffer);
  let offset = 0;
  const tensors = shapesOf(model).map(([name, shape], i) => {
    const type = shape.length > 1 ? dtype : "f32";
    const start = offset;
    const bytes = roundUp(product(shape) * sizeOf(type), ALIGNMENT);
    offset += bytes;
    const dimensions = shape.toReversed().map(u64);
    const entry = [text(`${name}.weight`), u32(shape.length), ...dimensions, u32(TENSOR_TYPES[type]), u64(start)];
    return { entry, bytes, pattern: type === "f32" ? ones : blocks.subarray(i * format.blockBytes[0]) };
  });
  const pairs = Object.entries(metadataOf(model));
  const header = Buffer.concat([
    ...[Buffer.from("GGUF"), u32(3), u64(tensors.length), u64(pairs.length)],
    ...pairs.flatMap(([key, [type, bytes]]) => [text(key), u32(type), bytes]),
    ...tensors.flatMap(({ entry }) => entry),
  ]);
  const file = openSync(path, "w");
  try {
    writeFileSync(file, Buffer.concat([header], roundUp(header.length, ALIGNMENT)));
    for (const { bytes, pattern } of tensors) writeFileSync(file, Buffer.alloc(bytes, pattern));
  } finally {
    closeSync(file);
  }
}
