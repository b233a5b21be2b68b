import { rm } from "node:fs/promises";
import { basename } from "node:path";
import { publicFunction } from "../core/arity.js";
import { checkInteger, checkOptions, checkString } from "../core/check.js";
import { lastOf } from "../core/collections.js";
import { isBlock, sizeOf } from "../core/dtypes.js";
import { fail, isPlainObject, show } from "../core/errors.js";
import { product } from "../core/integers.js";
import { checkResident } from "../runtime/memory/resource.js";
import { Tensor } from "../runtime/tensor.js";
import { onFile, type PendingFile, replaceFiles } from "./files.js";
import { encodeJson } from "./json.js";
import { encodeHeader, isMetadata, METADATA_KEY, type Metadata } from "./safetensors-header.js";
import {
  INDEX_SUFFIX,
  isIndexName,
  isShardName,
  isShardOf,
  MAX_SHARDS,
  resolveShards,
  shardPath,
} from "./safetensors-shards.js";

export interface SaveOptions {
  readonly metadata?: Metadata;
  /** Splits the tensors over files of about this size, with an index at `path + ".index.json"`. */
  readonly maxShardBytes?: number;
}

type Named = readonly [name: string, tensor: Tensor];

const bytesOf = ([, { shape, dtype }]: Named): number => product(shape) * sizeOf(dtype);

function checkTensors(tensors: unknown): Named[] {
  const entries = tensors instanceof Map ? [...tensors] : isPlainObject(tensors) ? Object.entries(tensors) : undefined;
  if (!entries) fail("INVALID_ARGUMENT", `tensors must be an object or Map of tensors by name, got ${show(tensors)}`);
  return entries.map(([name, tensor]) => {
    if (checkString("a tensor's name", name) === METADATA_KEY)
      fail("INVALID_ARGUMENT", `the format reserves the name ${METADATA_KEY}`);
    if (!(tensor instanceof Tensor)) fail("INVALID_ARGUMENT", `${show(name)} must be a tensor, got ${show(tensor)}`);
    checkResident(show(name), tensor, tensor.device);
    if (isBlock(tensor.dtype))
      fail("UNSUPPORTED", `${show(name)} is ${tensor.dtype}, which safetensors cannot hold; dequantize it first`);
    return [name, tensor];
  });
}

function intoShards(tensors: readonly Named[], limit: number): Named[][] {
  const shards: Named[][] = [[]];
  let filled = 0;
  for (const named of tensors) {
    if (filled > 0 && filled + bytesOf(named) > limit) {
      shards.push([]);
      filled = 0;
    }
    lastOf(shards).push(named);
    filled += bytesOf(named);
  }
  return shards;
}

function checkLoadable(path: string, shards: number): void {
  if (shards === 1 && isIndexName(path))
    fail("INVALID_ARGUMENT", `${show(path)} would be loaded as an index; give it the extension .safetensors`);
  if (shards > 1 && !isShardName(basename(path)))
    fail("INVALID_ARGUMENT", `an index cannot name the shards of ${show(path)}, which has a backslash`);
  if (shards > MAX_SHARDS)
    fail("INVALID_ARGUMENT", `maxShardBytes gives ${shards} shards, and the limit is ${MAX_SHARDS}`);
}

function safetensorsFile(path: string, tensors: readonly Named[], metadata: Metadata): PendingFile {
  // The widest dtypes go first, which leaves every tensor aligned.
  const ordered = tensors.toSorted(([, a], [, b]) => sizeOf(b.dtype) - sizeOf(a.dtype));
  return {
    path,
    async write(file) {
      await file.writeFile(encodeHeader(ordered, metadata));
      for (const [, tensor] of ordered) await file.writeFile(await tensor.readBytes());
    },
  };
}

/** Writes the files, and removes the leftovers of an earlier save to `path`, which could be loaded in their place. */
async function replaceSave(path: string, files: readonly PendingFile[]): Promise<void> {
  const indexed = (await resolveShards(path + INDEX_SUFFIX).catch(() => [])).map((shard) => shard.path);
  await replaceFiles(files);
  const written = new Set(files.map((file) => basename(file.path)));
  for (const earlier of [path, path + INDEX_SUFFIX, ...indexed.filter((shard) => isShardOf(path, shard))]) {
    if (!written.has(basename(earlier))) await onFile(earlier, () => rm(earlier, { force: true }));
  }
}

/**
 * Saves tensors or views, in logical row-major order. They are read one at a time, so leave them unchanged until
 * this resolves. What was at `path` is replaced only once the new files are complete.
 *
 * @example
 * await saveSafetensors("model.safetensors", { weight, bias });
 */
export const saveSafetensors = publicFunction(
  "saveSafetensors",
  3,
  async (
    path: string,
    tensors: Readonly<Record<string, Tensor>> | ReadonlyMap<string, Tensor>,
    options: SaveOptions = {},
  ): Promise<void> => {
    checkString("path", path);
    checkOptions("the options", options, ["metadata", "maxShardBytes"]);
    const { metadata = {}, maxShardBytes = Number.MAX_SAFE_INTEGER } = options;
    if (!isMetadata(metadata)) fail("INVALID_ARGUMENT", "metadata must be an object whose values are strings");
    const all = checkTensors(tensors);
    const shards = intoShards(all, checkInteger("maxShardBytes", maxShardBytes, 1, Number.MAX_SAFE_INTEGER));
    checkLoadable(path, shards.length);
    // `transformers` refuses a file whose metadata names no format.
    const described = { format: "pt", ...metadata };
    if (shards.length === 1) return replaceSave(path, [safetensorsFile(path, all, described)]);

    const files = shards.map((shard, i) => safetensorsFile(shardPath(path, i, shards.length), shard, described));
    const contents = {
      metadata: { total_size: all.reduce((sum, named) => sum + bytesOf(named), 0) },
      weight_map: Object.fromEntries(
        shards.flatMap((shard, i) => shard.map(([name]) => [name, basename(files[i].path)])),
      ),
    };
    const index = encodeJson("the index", contents, 2);
    return replaceSave(path, [...files, { path: path + INDEX_SUFFIX, write: (file) => file.writeFile(index) }]);
  },
);
