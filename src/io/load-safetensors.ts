import { publicFunction } from "../core/arity.js";
import { checkBoolean, checkString } from "../core/check.js";
import { fail, show } from "../core/errors.js";
import type { Device } from "../runtime/device.js";
import type { Tensor } from "../runtime/tensor.js";
import { withFile } from "./files.js";
import {
  checkLoadArguments,
  checkRoomForTensors,
  type LoadOptions,
  loadTensors,
  type StoredTensor,
} from "./load-tensors.js";
import { type Entry, type Metadata, readHeader, STORED_TYPES, type StoredType } from "./safetensors-header.js";
import { resolveShards, type Shard } from "./safetensors-shards.js";

export interface Safetensors {
  readonly tensors: Map<string, Tensor>;
  readonly metadata: Metadata;
}

export interface SafetensorsOptions extends LoadOptions {
  /** Loads I64 tensors as i64, and not as i32. Default false. */
  readonly keepI64?: boolean;
}

async function select({ path, names }: Shard, filter: (name: string) => boolean, keepI64: boolean) {
  const { entries, metadata } = await withFile(path, "r", (file) => readHeader(path, file));
  const present = new Set(entries.map(({ name }) => name));
  for (const name of names ?? [])
    if (!present.has(name)) fail("INVALID_FILE", `${path}: the index puts ${show(name)} here, but it is not`);
  const wanted = entries.filter(({ name }) => (names?.has(name) ?? true) && filter(name));
  checkRoomForTensors(path, wanted.length);
  const typeOf = ({ name, type }: Entry): StoredType =>
    (keepI64 && type === "I64" ? { dtype: "i64" } : STORED_TYPES.get(type)) ??
    fail(
      "UNSUPPORTED",
      `${path}: the tensor ${show(name)} has the dtype ${show(type)}; leave it out with the filter option`,
    );
  const typed = wanted.map((entry) => ({ ...entry, ...typeOf(entry) }));
  const stored = typed.map((it): StoredTensor => ({ ...it, convert: (bytes) => convertIntegers(bytes, it) }));
  return { path, metadata, entries: stored };
}

function convertIntegers(bytes: Uint8Array, { name, type, dtype, convertFrom }: Entry & StoredType): Uint8Array {
  if (!convertFrom) return bytes;
  const count = bytes.length / convertFrom.BYTES_PER_ELEMENT;
  const stored = new convertFrom(bytes.buffer as ArrayBuffer, bytes.byteOffset, count);
  const values = new (dtype === "i32" ? Int32Array : Uint32Array)(stored.length);
  for (let i = 0; i < stored.length; i++) {
    values[i] = Number(stored[i]);
    if (values[i] !== Number(stored[i]))
      fail(
        "UNSUPPORTED",
        `the ${type} tensor ${show(name)} holds ${stored[i]}, which ${dtype} cannot; ${type === "I64" ? "pass keepI64: true, or " : ""}leave it out with the filter option`,
      );
  }
  return new Uint8Array(values.buffer);
}

/**
 * Loads a safetensors file onto a device. `path` may also be a sharded model's index, or the folder that holds
 * either. 16- and 64-bit integers become 32-bit ones, if their values fit; `keepI64` loads I64 as it is. On an error
 * nothing stays allocated.
 *
 * @example
 * const { tensors } = await loadSafetensors(device, "model.safetensors");
 */
export const loadSafetensors = publicFunction(
  "loadSafetensors",
  3,
  async (device: Device, path: string, options: SafetensorsOptions = {}): Promise<Safetensors> => {
    const filter = checkLoadArguments(device, options, ["keepI64"]);
    const keepI64 = checkBoolean("keepI64", options.keepI64 ?? false);
    // Every header is checked before anything is allocated.
    const files = [];
    // Metadata is merged shard by shard, since keeping every shard's copy could fill the heap.
    const merged = new Map<string, string>();
    for (const shard of await resolveShards(checkString("path", path))) {
      const { metadata, ...file } = await select(shard, filter, keepI64);
      files.push(file);
      for (const [key, value] of Object.entries(metadata)) merged.set(key, value);
    }
    return { tensors: await loadTensors(device, files), metadata: Object.fromEntries(merged) };
  },
);
