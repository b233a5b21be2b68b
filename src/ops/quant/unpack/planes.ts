// A matrix of weights as the kernels take it: a format, and the bytes of each of its planes.
import { BLOCK_FORMATS } from "../../../core/block-formats.js";
import { MEMOIZED, RecentMap, remember } from "../../../core/collections.js";
import { isBlock, sizeOf } from "../../../core/dtypes.js";
import type { Factor, WeightFormat } from "../../../core/weight-format.js";
import { i64, input, u8 } from "../../../kernel.js";
import { View } from "../../../runtime/plan/view.js";

export interface Weights {
  readonly format: WeightFormat;
  /** Each is u8 `[...rows, bytes]`, and contiguous along its last axis. */
  readonly planes: readonly View[];
}

/** Plain floats, described as a format so that the same kernels take them. */
function plainFormat(dtype: Factor["dtype"]): WeightFormat {
  const bits = 8 * sizeOf(dtype);
  const scale = { dtype, field: { bits, at: (index: number) => bits * index } };
  return { name: dtype, blockSize: 32, blockBytes: [32 * sizeOf(dtype)], groupSize: 1, scale };
}

const FORMATS: Readonly<Partial<Record<string, WeightFormat>>> = {
  ...BLOCK_FORMATS,
  f32: plainFormat("f32"),
  f16: plainFormat("f16"),
  bf16: plainFormat("bf16"),
};

/** Undefined for plain weights whose rows are not runs of whole blocks. */
export function weightsOf(view: View): Weights | undefined {
  const format = FORMATS[view.dtype];
  const size = sizeOf(view.dtype);
  const depth = view.shape[view.rank - 1];
  if (!format || (!isBlock(view.dtype) && (view.strides.at(-1) !== 1 || depth % format.blockSize !== 0)))
    return undefined;
  const strides = view.strides.map((stride) => stride * size).with(-1, 1);
  return { format, planes: [new View("u8", view.shape.with(-1, depth * size), strides, view.origin)] };
}

/** Like `memoize`, for a kernel that is made for a format. A format holds functions, so its name stands for it. */
export function memoizeByFormat<A extends unknown[], R>(
  make: (format: WeightFormat, ...args: A) => R,
): (format: WeightFormat, ...args: A) => R {
  const results = new RecentMap<string, R>(MEMOIZED);
  return (format, ...args) => remember(results, JSON.stringify([format.name, args]), () => make(format, ...args));
}

/** The bytes that some weights take in each plane. */
export function bytesFor({ blockBytes, blockSize }: WeightFormat, weights: number): number[] {
  return blockBytes.map((bytes) => (bytes * weights) / blockSize);
}

/** What the address of every row of each plane is a multiple of, and its length too. */
export function rowAlignments({ planes }: Weights): number[] {
  return planes.map((plane) => plane.widthAlong(plane.rank - 1));
}

export function planeParams({ blockBytes }: WeightFormat) {
  return blockBytes.map(() => ({ data: input(u8), rowBytes: i64 }));
}

export type PlaneParams = ReturnType<typeof planeParams>;

export function planeArguments({ planes }: Weights): { data: View; rowBytes: number }[] {
  return planes.map((data) => ({ data, rowBytes: data.strides[0] }));
}
