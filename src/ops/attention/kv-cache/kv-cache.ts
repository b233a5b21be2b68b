import { publicFunction } from "../../../core/arity.js";
import { checkChoice, checkInteger, checkOptions } from "../../../core/check.js";
import type { DType } from "../../../core/dtypes.js";
import { fail } from "../../../core/errors.js";
import { ceilDiv } from "../../../core/integers.js";
import { checkDevice, type Device } from "../../../runtime/device.js";
import { checkStorageScale } from "../options.js";
import { CACHE_DTYPES } from "./append.js";
import { KvCache, type KvStep } from "./cache.js";
import type { Geometry, KvLayer } from "./memory.js";

export type { KvCache, KvLayer, KvStep };

/** The host keeps arrays with an entry for each layer, sequence and page. */
const MAX_COUNT = 2 ** 24;

export interface KvCacheOptions {
  readonly layers: number;
  /** The heads of keys and values. Queries may have more. */
  readonly heads: number;
  readonly dim: number;
  /** The most tokens that one sequence can hold. */
  readonly capacity: number;
  /** Default 1. */
  readonly sequences?: number;
  /** What keys and values are stored as. What is too large for it saturates. Default `"f32"`. */
  readonly dtype?: DType;
  /** Keys are divided by this as they are stored: a number, or one for each layer. Default 1. */
  readonly keyScale?: number | readonly number[];
  /** Values are divided by this, in the same way. */
  readonly valueScale?: number | readonly number[];
  /** Makes the cache paged, with this many tokens to a page. */
  readonly pageSize?: number;
  /** The size of the pool. Default: enough for every sequence to reach the capacity. */
  readonly pages?: number;
}

function checkScales(name: string, given: unknown, layers: number): number[] | undefined {
  if (given === undefined) return undefined;
  if (!Array.isArray(given)) return new Array<number>(layers).fill(checkStorageScale(name, given));
  if (given.length !== layers)
    fail("INVALID_ARGUMENT", `${name} must have a number for each of the ${layers} layers, got ${given.length}`);
  return Array.from(given, (scale, layer) => checkStorageScale(`${name}[${layer}]`, scale));
}

function checkGeometry(options: KvCacheOptions): Geometry {
  const counts = ["layers", "heads", "dim"] as const;
  const others = ["capacity", "sequences", "dtype", "keyScale", "valueScale", "pageSize", "pages"] as const;
  checkOptions("the options", options, [...counts, ...others]);
  const [layers, heads, dim] = counts.map((name) => checkInteger(name, options[name], 1, MAX_COUNT));
  const capacity = checkInteger("capacity", options.capacity, 1, 2 ** 30);
  const sequences = checkInteger("sequences", options.sequences ?? 1, 1, MAX_COUNT);
  const dtype = checkChoice<DType>("dtype", options.dtype ?? "f32", CACHE_DTYPES);
  const keyScales = checkScales("keyScale", options.keyScale, layers);
  const valueScales = checkScales("valueScale", options.valueScale, layers);
  const common = { layers, heads, dim, capacity, sequences, dtype, keyScales, valueScales };
  if (options.pageSize === undefined)
    return options.pages === undefined ? common : fail("INVALID_ARGUMENT", "pages needs a pageSize");
  const pageSize = checkInteger("pageSize", options.pageSize, 1, 2 ** 30);
  const pages = checkInteger("pages", options.pages ?? sequences * ceilDiv(capacity, pageSize), 1, MAX_COUNT);
  return { ...common, paging: { pages, pageSize } };
}

/**
 * An empty cache of keys and values: contiguous, or with `pageSize` a pool of pages that its sequences share.
 *
 * @example
 * using cache = kvCache(device, { layers: 30, heads: 3, dim: 64, capacity: 2048, dtype: "f16" });
 * const step = cache.extend(1);
 */
export const kvCache = publicFunction("kvCache", 2, (device: Device, options: KvCacheOptions): KvCache => {
  checkDevice(device);
  device.checkNotCapturing("making a KV cache");
  return new KvCache(device, checkGeometry(options));
});
