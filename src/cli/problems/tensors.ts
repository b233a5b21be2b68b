// Makes the tensors that a command line names, with the same values on every run and device.
import { mapValues } from "../../core/collections.js";
import { type DType, encodeValues, isFloat } from "../../core/dtypes.js";
import { isPlainObject } from "../../core/errors.js";
import { product, range } from "../../core/integers.js";
import type { Device, Tensor } from "../../index.js";
import { type Argument, TensorWord } from "./words.js";

/** Values repeat after this many, so that a gigabyte fills at the speed of a copy. A prime, so that rows differ. */
const PERIOD = 65_521;
/** With its upper bits clear, any pair of bytes is a small, finite f16: a sound scale in every block format. */
const BLOCK_BYTE = [0, 0x1f] as const;

export interface Filling {
  /** For tensors that name none. */
  readonly dtype: DType;
  /** Floating-point and quantized tensors of more elements than this are left unwritten. */
  readonly fillUpTo?: number;
}

function draw(count: number, [low, high]: readonly [number, number], whole: boolean, seed: number): number[] {
  let state = Math.imul(seed + 1, 0x9e3779b9);
  return range(count).map(() => {
    state ^= state << 13;
    state ^= state >>> 17;
    state ^= state << 5;
    const uniform = (state >>> 0) / 2 ** 32;
    return whole ? Math.floor(low + uniform * (high - low + 1)) : low + uniform * (high - low);
  });
}

function repeated(pattern: Uint8Array, length: number): Uint8Array {
  const bytes = new Uint8Array(length);
  for (let at = 0; at < length; at += pattern.length) bytes.set(pattern.subarray(0, length - at), at);
  return bytes;
}

/** Wide integers are mostly indices, and zero is the one index that is always in range. */
function defaultRange(dtype: DType): readonly [number, number] {
  if (isFloat(dtype)) return [-1, 1];
  return dtype === "i8" ? [-127, 127] : dtype === "u8" ? [0, 255] : dtype === "bool" ? [0, 1] : [0, 0];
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
  const isBlock = dtype.startsWith("q");
  const skipped = (isFloat(dtype) || isBlock) && count > (filling.fillUpTo ?? Infinity);
  if (count > 0 && !skipped && device.info.execute !== false) {
    const pattern = isBlock
      ? Uint8Array.from(draw(PERIOD, BLOCK_BYTE, true, seed))
      : encodeValues(draw(Math.min(count, PERIOD), word.range ?? defaultRange(dtype), !isFloat(dtype), seed), dtype);
    const { allocation } = tensor.storage;
    device.backend.write(allocation, 0, repeated(pattern, allocation.bytes));
  }
  if (layout !== "transposed") return tensor;
  const view = tensor.permute(swapped);
  tensor.dispose();
  return view;
}

/** `value` with a tensor in place of each word for one. The tensors are added to `made`, under their paths. */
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
