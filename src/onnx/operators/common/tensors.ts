// Small steps on tensors that many translations take.

import { checkAxis } from "../../../core/check.js";
import { precisionOf } from "../../../core/dtypes.js";
import { fail } from "../../../core/errors.js";
import { range } from "../../../core/integers.js";
import { cast, reshape } from "../../../ops/composite.js";
import { add } from "../../../ops/elementwise/binary.js";
import { compare, select } from "../../../ops/elementwise/compare.js";
import { concat } from "../../../ops/shaping/concat.js";
import type { Tensor } from "../../../runtime/tensor.js";

/** A view with the axis `from` at `to`. Negative axes count from the end. */
export function moveAxis(x: Tensor, from: number, to: number): Tensor {
  const rank = x.shape.length;
  const source = checkAxis("axis", from, rank);
  const target = checkAxis("axis", to, rank);
  return source === target ? x : x.permute(range(rank).toSpliced(source, 1).toSpliced(target, 0, source));
}

/** A narrow float as f32, for sums and statistics that must not be rounded to it. */
export const widen = (x: Tensor): Tensor => cast(x, precisionOf(x.dtype));

/** A view of one entry of an axis, without that axis. */
export const entryOf = (x: Tensor, axis: number, index: number): Tensor =>
  reshape(x.slice(axis, index, index + 1), x.shape.toSpliced(axis, 1));

/** Joins tensors along a new axis. */
export function stack(tensors: readonly Tensor[], axis = 0): Tensor {
  const parts = tensors.map((it) => reshape(it, it.shape.toSpliced(axis, 0, 1)));
  return concat(parts, { axis });
}

/** Cuts an axis into neighbouring parts of these sizes. */
export function splitSizes(name: string, x: Tensor, axis: number, sizes: readonly number[]): Tensor[] {
  const starts = [0];
  for (const [i, size] of sizes.entries()) starts.push(starts[i] + size);
  if (starts.at(-1) !== x.shape.at(axis) || !sizes.every((size) => Number.isInteger(size) && size >= 0))
    fail("INVALID_SHAPE", `${name} has ${x.shape.at(axis)} elements, which do not split into ${sizes.join(" + ")}`);
  return sizes.map((_, i) => x.slice(axis, starts[i], starts[i + 1]));
}

/** A bias is added by itself, so that it can become that of the product which made `x`. */
export const biased = (x: Tensor, bias?: Tensor): Tensor => (bias ? add(x, bias) : x);

/** Counts negative indices from the front. Unlike `resolveIndices`, it lets those that are out of range stay so. */
export const fromFront = (indices: Tensor, size: number): Tensor =>
  select(compare(indices, 0, "lt"), add(indices, size), indices);
