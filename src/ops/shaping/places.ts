// The indices of `gather` and `scatter`, which name places along one axis.
import { MAX_INT32 } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { showShape } from "../../core/shapes.js";
import { checkIndices } from "../../engines/indices.js";
import { repeatAround } from "../../engines/split.js";
import type { View } from "../../runtime/plan/view.js";

/** One index for each element that moves: a plain list is repeated over the other axes of `x`. */
export function spread(x: View, indices: View, axis: number): View {
  if (indices.rank === 1) return repeatAround(indices, axis, x.shape.with(axis, indices.count));
  if (indices.rank === x.rank && indices.shape.every((size, i) => i === axis || size <= x.shape[i])) return indices;
  return fail(
    "INVALID_SHAPE",
    `indices must have one axis, or be no larger than x ${showShape(x.shape)} except along axis ${axis}, got ${showShape(indices.shape)}`,
  );
}

/** Checks the indices, and gives them spread. */
export function checkPlaces(x: View, indices: unknown, axis: number): View {
  const limit = x.shape[axis];
  if (limit > MAX_INT32) fail("UNSUPPORTED", `the axis may have up to 2^31 − 1 elements, got ${limit}`);
  return spread(x, checkIndices("indices", indices, ["u32"]), axis);
}
