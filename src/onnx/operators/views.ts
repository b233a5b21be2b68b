// What the translations share for moving between shapes.
import { checkAxis } from "../../core/check.js";
import { product, range } from "../../core/integers.js";
import { reshapeStrides, type Shape, sameShape } from "../../core/shapes.js";
import { copy } from "../../ops/elementwise/copy.js";
import type { Tensor } from "../../runtime/tensor.js";

/** A view where one can show `shape`, and else a copy. `shape` has no −1. */
export function reshape(x: Tensor, shape: Shape): Tensor {
  if (sameShape(x.shape, shape)) return x;
  const needsCopy = product(shape) === product(x.shape) && !reshapeStrides(x, shape);
  return (needsCopy ? copy(x, { layout: "contiguous" }) : x).reshape(shape);
}

/** A view with the axis `from` at `to`. Negative axes count from the end. */
export function moveAxis(x: Tensor, from: number, to: number): Tensor {
  const rank = x.shape.length;
  const source = checkAxis("axis", from, rank);
  const target = checkAxis("axis", to, rank);
  return source === target ? x : x.permute(range(rank).toSpliced(source, 1).toSpliced(target, 0, source));
}

/** Converts only if the dtype differs. */
export function cast(x: Tensor, dtype: Tensor["dtype"]): Tensor {
  return x.dtype === dtype ? x : copy(x, { dtype });
}
