// How a flat index becomes an offset, for all the engines and on both kinds of back end.

import type { Integer } from "../core/arithmetic.js";
import type { DType } from "../core/dtypes.js";
import { product, range } from "../core/integers.js";
import { coalesce, type JointAxis } from "../core/shapes.js";
import { divisor, elementType, i64, input, output } from "../kernel.js";

/** How a tensor's elements lie along the axis that vectors run along. */
export type Spacing = "contiguous" | "repeated" | "strided";

export function spacingOf(stride: number): Spacing {
  return stride === 1 ? "contiguous" : stride === 0 ? "repeated" : "strided";
}

/** Gives a scalar one axis of size one, so that it needs no kernel of its own. */
export function atLeastOneAxis(axes: readonly JointAxis[], tensors: number, stride = 0): readonly JointAxis[] {
  return axes.length > 0 ? axes : [{ size: 1, strides: range(tensors).map(() => stride) }];
}

/** Sorts axes by the first tensor's strides, outermost first. */
export const byFirstStride = (a: JointAxis, b: JointAxis): number => b.strides[0] - a.strides[0];

/** The fewest axes that walk the first of `tensors` tensors in the order of its memory. */
export function inMemoryOrder(axes: readonly JointAxis[], tensors: number, stride = 0): readonly JointAxis[] {
  return atLeastOneAxis(coalesce(axes.toSorted(byFirstStride)), tensors, stride);
}

/** What `unravel` needs: the size of each axis but the outermost. */
export const sizeParams = (axes: number): (typeof divisor)[] => range(axes - 1).map(() => divisor);
export const sizeArguments = (axes: readonly { readonly size: number }[]): number[] =>
  axes.slice(1).map(({ size }) => Math.max(size, 1));

/** One item of work for each place in a box with these axes. */
export function itemArguments(axes: readonly { readonly size: number }[]): { sizes: number[]; items: number } {
  return { sizes: sizeArguments(axes), items: product(axes.map(({ size }) => size)) };
}

/** Strides take 64 bits, so that offsets past 2³¹ elements do not wrap. */
export const strideParams = (axes: number): (typeof i64)[] => range(axes).map(() => i64);
export const strideArguments = (axes: readonly JointAxis[], tensor: number): number[] =>
  axes.map(({ strides }) => strides[tensor]);

/** The parameters for a tensor with a stride for each axis. `withStrides` gives their argument. */
export const stridedInput = (dtype: DType, rank: number) => ({
  data: input(elementType(dtype)),
  strides: strideParams(rank),
});
export const stridedOutput = (dtype: DType, rank: number) => ({
  data: output(elementType(dtype)),
  strides: strideParams(rank),
});

export function dot<I extends Integer<I>>(coordinates: readonly I[], strides: readonly (I | number)[]): I {
  return coordinates.map((coordinate, axis) => coordinate.mul(strides[axis])).reduce((a, b) => a.add(b));
}
