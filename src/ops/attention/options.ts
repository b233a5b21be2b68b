import { checkChoice, checkInteger, checkNumber, MAX_INT32 } from "../../core/check.js";
import { DTYPES, isFloat, precisionOf, REAL_DTYPES, sizeOf } from "../../core/dtypes.js";
import { fail, show } from "../../core/errors.js";
import { LOWEST } from "../../core/floats.js";
import { ceilDiv } from "../../core/integers.js";
import { type Shape, showShape } from "../../core/shapes.js";
import { checkReal, checkSizes, checkTyped } from "../../engines/checks.js";
import { checkIndices } from "../../engines/indices.js";
import type { DeviceBuffer } from "../../runtime/memory/buffer.js";
import type { Planned, Tensor, View } from "../../runtime/operator/index.js";
import type { Attention, Band } from "./problem.js";

/** The options that the forward and backward passes share. A key counts only if all of them let it. */
export interface AttentionPattern {
  /** Multiplies the scores. Default 1/√dim. */
  readonly scale?: number;
  /** Caps the scaled scores as softcap·tanh(score / softcap), before the mask is added. Default: no cap. */
  readonly softcap?: number;
  /** The keys are `k` times this, as in a scaled fp8 cache. Default 1. */
  readonly keyScale?: number;
  /** The values are `v` times this. Default 1. */
  readonly valueScale?: number;
  /** Hides the keys after the diagonal. `true` aligns the last query with the last key, `"top-left"` the first with the first. */
  readonly causal?: boolean | "top-left";
  /** `[left, right]`: how many keys a query sees on each side of that diagonal. Either may be `Infinity`. */
  readonly window?: readonly [left: number, right: number];
  /** `bool` (true attends), or added to the scaled scores. It broadcasts to `[batch, heads, queries, keys]`. */
  readonly mask?: Tensor;
  /** i32 `[batch]`, read on the device. The diagonal ends at each length, and later slots have no effect. */
  readonly kvLengths?: Tensor;
  /** `bool`, one element for each block of scores. Blocks that are false are hidden, and tiles within them skipped. */
  readonly blockMask?: Tensor;
  /** The size of `blockMask`'s blocks: a number, or `[queries, keys]`. Default 128. */
  readonly blockSize?: number | readonly [queries: number, keys: number];
  /** Scratch memory from `device.alloc`. Default: from the pool. */
  readonly workspace?: DeviceBuffer;
}

export const PATTERN_OPTIONS = [
  "scale",
  "softcap",
  "keyScale",
  "valueScale",
  "causal",
  "window",
  "mask",
  "kvLengths",
  "blockMask",
  "blockSize",
  "workspace",
] as const;

type Options = Planned<AttentionPattern & { readonly blockTable?: Tensor }>;

/** Every GPU takes heads up to this size. A larger one may not fit its shared memory. */
export const MAX_GPU_HEAD_SIZE = 256;

/** Kernels add a few lengths together in 32 bits. */
const MAX_LENGTH = 2 ** 29;
const DEFAULT_BLOCK_SIZE = 128;

function checkPair(name: string, value: unknown, form: string): readonly unknown[] {
  if (Array.isArray(value) && value.length === 2) return value;
  return fail("INVALID_ARGUMENT", `${name} must be ${form}, got ${show(value)}`);
}

/** A scale of stored keys or values. Kernels multiply and divide by it in f32. */
export function checkStorageScale(name: string, value: unknown): number {
  const scale = checkNumber(name, value);
  if (scale >= 2 ** -126 && scale <= -LOWEST.f32) return scale;
  return fail("INVALID_ARGUMENT", `${name} must be positive and within the normal range of f32, got ${scale}`);
}

function checkScales(options: Options, q: View): Pick<Attention, "scale" | "keyScale" | "valueScale"> {
  const [keyScale, valueScale] = (["keyScale", "valueScale"] as const).map((name) =>
    checkStorageScale(name, options[name] ?? 1),
  );
  const scale = checkNumber("scale", options.scale ?? 1 / Math.sqrt(q.shape[3])) * keyScale;
  const precision = precisionOf(q.dtype);
  if (Math.abs(scale) > -LOWEST[precision])
    fail("INVALID_ARGUMENT", `scale × keyScale must be finite in ${precision}, got ${scale}`);
  return { scale, keyScale, valueScale };
}

/** Kernels multiply by it and by its inverse, which must both be normal in f32. */
function checkSoftcap({ softcap }: Options): number | undefined {
  if (softcap === undefined || (checkNumber("softcap", softcap) >= 2 ** -126 && softcap <= 2 ** 126)) return softcap;
  return fail("INVALID_ARGUMENT", `softcap must be positive, from 2^-126 to 2^126, got ${softcap}`);
}

function checkBand({ causal = false, window }: Options, queries: number): Band<number> {
  checkChoice("causal", causal, [true, false, "top-left"]);
  const sides = window === undefined ? [Infinity, Infinity] : checkPair("window", window, "[left, right]");
  const [left, right] = [0, 1].map((i) =>
    sides[i] === Infinity
      ? MAX_LENGTH
      : Math.min(checkInteger(`window[${i}]`, sides[i], 0, Number.MAX_SAFE_INTEGER), MAX_LENGTH),
  );
  return { left, right: causal ? 0 : right, alignsEnds: causal === "top-left" ? 0 : 1, queries };
}

function checkBlocks({ blockMask, blockSize }: Options, scores: Shape): Attention["blocks"] {
  if (blockMask === undefined) {
    return blockSize === undefined ? undefined : fail("INVALID_ARGUMENT", "blockSize needs a blockMask");
  }
  const size = blockSize ?? DEFAULT_BLOCK_SIZE;
  const sizes = typeof size === "number" ? [size, size] : checkPair("blockSize", size, "a number or [queries, keys]");
  const [queries, keys] = [0, 1].map((i) => checkInteger("blockSize", sizes[i], 1, MAX_LENGTH));
  const shape = [scores[0], scores[1], ceilDiv(scores[2], queries), ceilDiv(scores[3], keys)];
  return { mask: checkTyped("blockMask", blockMask, ["bool"]).broadcast("blockMask", shape), queries, keys };
}

export function checkAttention(q: View, k: View, v: View, options: Options): Attention {
  const { mask, kvLengths, blockTable } = options;
  const [batch, heads, queries, dim] = checkSizes("q", checkReal("q", q), ["batch", "heads", "length", "dim"]).shape;
  const narrower = DTYPES.filter((dtype) => isFloat(dtype) && sizeOf(dtype) < sizeOf(q.dtype));
  const keySizes = blockTable === undefined ? [batch, "heads", "length", dim] : ["pages", "heads", "pageSize", dim];
  checkSizes("k", checkTyped("k", k, [q.dtype, ...narrower]), keySizes, ", to go with q");
  checkSizes("v", checkTyped("v", v, [q.dtype, ...narrower]), [...k.shape.slice(0, 3), "dim"], ", to go with k");
  if (dim === 0) fail("INVALID_SHAPE", `q must have a head size of at least 1, got ${showShape(q.shape)}`);
  if (heads > 0 && heads % k.shape[1] !== 0) {
    fail("INVALID_SHAPE", `q has ${heads} heads, which must be a multiple of the ${k.shape[1]} of k`);
  }

  const perSequence = (name: string, value: unknown, ...more: string[]): View | undefined =>
    value === undefined
      ? undefined
      : checkSizes(name, checkIndices(name, value), [batch, ...more], ", one for each sequence");
  const lengths = perSequence("kvLengths", kvLengths);
  const table = perSequence("blockTable", blockTable, "pages");
  if (table && !lengths) fail("INVALID_ARGUMENT", "blockTable needs kvLengths, to say how many keys there are");
  const keys = k.shape[2] * (table?.shape[1] ?? 1);
  if (Math.max(queries, keys) > MAX_LENGTH || heads * queries > MAX_INT32) {
    const got = `${heads} heads of ${queries} queries, and ${keys} keys`;
    fail("UNSUPPORTED", `a sequence may have 2^29 queries or keys, and 2^31 queries in all its heads; got ${got}`);
  }

  const scores = [batch, heads, queries, keys];
  return {
    q,
    k,
    v,
    ...checkScales(options, q),
    softcap: checkSoftcap(options),
    band: checkBand(options, queries),
    capacity: k.shape[0] === 0 ? 0 : keys,
    mask: mask === undefined ? undefined : checkTyped("mask", mask, ["bool", ...REAL_DTYPES]).broadcast("mask", scores),
    lengths,
    table,
    blocks: checkBlocks(options, scores),
  };
}
