// What Hopper's tensor memory accelerator (TMA) needs to know to copy boxes of a tensor in and out of shared memory.
import { type DType, sizeOf } from "./dtypes.js";
import { fail, show } from "./errors.js";
import { product } from "./integers.js";

export const TENSOR_MAP_BYTES = 128;
/** The alignment of a map among a kernel's parameters. */
export const TENSOR_MAP_ALIGNMENT = 64;
/** A map's address, its strides and the rows of its box are multiples of this many bytes. */
export const TMA_ALIGNMENT = 16;

/** The span in bytes within which 16-byte chunks are permuted in shared memory; 0 for none. */
export type Swizzle = 0 | 32 | 64 | 128;

/** Makes a map walk over the pixels of `[channels, ...spatial, images]` as a convolution's filter does. */
export interface Im2col {
  /** For each spatial axis, innermost first: the first position of the filter's first tap, which is −padding. */
  readonly lower: readonly number[];
  /** The last position that the first tap may take, counted from the axis's last cell. */
  readonly upper: readonly number[];
  readonly strides: readonly number[];
}

/** Every list is innermost first. */
export interface TensorMapLayout {
  readonly dtype: DType;
  readonly dims: readonly number[];
  /** It omits the innermost stride, which is always the size of an element. */
  readonly strideBytes: readonly number[];
  /** What one copy moves. With `im2col` it is `[channels, pixels]`. */
  readonly box: readonly number[];
  readonly swizzle: Swizzle;
  readonly im2col?: Im2col;
}

/** By spatial rank, the width in bits of an im2col map's `lower` and `upper`, and of a copy's filter offsets. */
export const IM2COL_BITS: Readonly<Record<number, number>> = { 1: 16, 2: 8, 3: 5 };

const MAX_BOX_BYTES = 227 * 1024;

function listObstacle(
  name: string,
  list: readonly number[],
  length: number,
  min: number,
  max: number,
): string | undefined {
  const fits = (value: number): boolean => Number.isInteger(value) && value >= min && value <= max;
  if (Array.isArray(list) && list.length === length && Array.from(list).every(fits)) return undefined;
  return `${name} must be a list of ${length} integers from ${min} to ${max}, got ${show(list)}`;
}

function im2colObstacle({ dims, box }: TensorMapLayout, { lower, upper, strides }: Im2col): string | undefined {
  const axes = dims.length - 2;
  if (axes < 1) return `im2col needs 3 to 5 dims, got ${show(dims)}`;
  const reach = 2 ** (IM2COL_BITS[axes] - 1);
  const obstacle =
    listObstacle("box", box, 2, 1, 1024) ??
    listObstacle("im2col.lower", lower, axes, -reach, reach - 1) ??
    listObstacle("im2col.upper", upper, axes, -reach, reach - 1) ??
    listObstacle("im2col.strides", strides, axes, 1, 8);
  if (obstacle) return obstacle;
  if (box[0] > 256) return `an im2col box has at most 256 channels, got ${box[0]}`;
  const empty = lower.findIndex((first, axis) => first >= dims[axis + 1] + upper[axis]);
  return empty < 0 ? undefined : `im2col.lower and im2col.upper leave no position on spatial axis ${empty}`;
}

/** Why the driver would refuse to encode a map, if it would. */
function tensorMapObstacle(layout: TensorMapLayout): string | undefined {
  const { dtype, dims, strideBytes, box, swizzle, im2col } = layout;
  if (!Array.isArray(dims) || dims.length < 1 || dims.length > 5)
    return `dims must list 1 to 5 sizes, got ${show(dims)}`;
  const obstacle =
    listObstacle("dims", dims, dims.length, 1, 2 ** 32) ??
    listObstacle("strideBytes", strideBytes, dims.length - 1, 0, 2 ** 40 - 1) ??
    (im2col ? im2colObstacle(layout, im2col) : listObstacle("box", box, dims.length, 1, 256));
  if (obstacle) return obstacle;
  if (strideBytes.some((stride) => stride % TMA_ALIGNMENT !== 0))
    return `strideBytes must be multiples of ${TMA_ALIGNMENT}, got ${show(strideBytes)}`;
  if (![0, 32, 64, 128].includes(swizzle)) return `swizzle must be 0, 32, 64 or 128, got ${show(swizzle)}`;
  const rowBytes = box[0] * sizeOf(dtype);
  const boxBytes = product(box) * sizeOf(dtype);
  if (rowBytes % TMA_ALIGNMENT !== 0) return `box[0] must span a multiple of ${TMA_ALIGNMENT} bytes, got ${rowBytes}`;
  if (swizzle > 0 && rowBytes > swizzle) return `box[0] spans ${rowBytes} bytes, more than the swizzle of ${swizzle}`;
  return boxBytes > MAX_BOX_BYTES ? `the box has ${boxBytes} bytes, more than a block's shared memory` : undefined;
}

export function checkTensorMap(layout: TensorMapLayout): TensorMapLayout {
  const obstacle = tensorMapObstacle(layout);
  return obstacle ? fail("INVALID_ARGUMENT", obstacle) : layout;
}

/** The bytes from the tensor's first byte to the end of its last element. */
export function spanBytes({ dtype, dims, strideBytes }: TensorMapLayout): number {
  return strideBytes.reduce((span, stride, axis) => span + stride * (dims[axis + 1] - 1), dims[0] * sizeOf(dtype));
}
