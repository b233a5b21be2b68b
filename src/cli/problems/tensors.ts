// Makes the tensors that a command line names, with the same values on every run and device.
import { BLOCK_FORMATS } from "../../core/block-formats.js";
import { mapValues } from "../../core/collections.js";
import { type DType, decodeValues, encodeValues, isBlock, isFloat } from "../../core/dtypes.js";
import { isPlainObject } from "../../core/errors.js";
import { product, range } from "../../core/integers.js";
import { randomBlocks } from "../../core/random-blocks.js";
import type { Device, Tensor } from "../../index.js";
import { type Argument, TensorWord } from "./words.js";

/** Values repeat after this many, so that a gigabyte fills at the speed of a copy. A prime, so that rows differ. */
const PERIOD = 65_521;
const BLOCK_PERIOD = 1021;

export interface Filling {
  /** The dtype of the tensors that name none. */
  readonly dtype: DType;
  /** Those tensors get the values that they would have in this dtype, so that a wider run can serve as a reference. */
  readonly roundTo?: DType;
  /** Floating-point and quantized tensors of more elements than this are left unwritten. */
  readonly fillUpTo?: number;
}

/** A xorshift generator of numbers from 0 up to 1. */
function randomSource(seed: number): () => number {
  let state = Math.imul(seed + 1, 0x9e3779b9);
  return () => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    return (state >>> 0) / 2 ** 32;
  };
}

/** Wide integers are mostly indices, and zero is the one index that is always in range. */
function defaultRange(dtype: DType): readonly [number, number] {
  if (isFloat(dtype)) return [-1, 1];
  return dtype === "i8" ? [-127, 127] : dtype === "u8" ? [0, 255] : dtype === "bool" ? [0, 1] : [0, 0];
}

function onePeriod(word: TensorWord, filling: Filling, random: () => number): Uint8Array {
  const { dtype = filling.dtype, shape } = word;
  if (isBlock(dtype)) {
    const format = BLOCK_FORMATS[dtype];
    return randomBlocks(format, Math.min(product(shape), BLOCK_PERIOD * format.blockSize), random)[0];
  }
  const [low, high] = word.range ?? defaultRange(dtype);
  const values = range(Math.min(product(shape), PERIOD)).map(() =>
    isFloat(dtype) ? low + random() * (high - low) : Math.floor(low + random() * (high - low + 1)),
  );
  const roundTo = word.dtype ? undefined : filling.roundTo;
  return encodeValues(roundTo ? decodeValues(encodeValues(values, roundTo), roundTo) : values, dtype);
}

function makeTensor(device: Device, word: TensorWord, filling: Filling, seed: number): Tensor {
  const { dtype = filling.dtype, layout } = word;
  const rank = word.shape.length;
  const swapped = [...range(Math.max(rank - 2, 0)), rank - 1, rank - 2];
  const tensor =
    layout === "transposed"
      ? device.empty({ shape: swapped.map((axis) => word.shape[axis]), dtype })
      : device.empty({ shape: word.shape, dtype, layout });
  const count = product(word.shape);
  const skipped = (isFloat(dtype) || isBlock(dtype)) && count > (filling.fillUpTo ?? Infinity);
  if (count > 0 && !skipped && device.info.execute !== false) {
    const pattern = onePeriod(word, filling, randomSource(seed));
    const { allocation } = tensor.storage;
    device.backend.write(allocation, 0, Buffer.alloc(allocation.bytes, pattern));
  }
  if (layout !== "transposed") return tensor;
  const view = tensor.permute(swapped);
  tensor.dispose();
  return view;
}

/** Replaces each `TensorWord` within `value` by a new tensor, and adds those to `made` under their paths. */
export function realize(
  device: Device,
  value: Argument,
  path: string,
  filling: Filling,
  made: Map<string, Tensor>,
): unknown {
  const inner = (item: Argument, key: string | number): unknown =>
    realize(device, item, path ? `${path}.${key}` : `${key}`, filling, made);
  if (value instanceof TensorWord) return made.set(path, makeTensor(device, value, filling, made.size)).get(path);
  if (Array.isArray(value)) return value.map(inner);
  return isPlainObject(value) ? mapValues(value as Record<string, Argument>, inner) : value;
}
