// What the translations share for moving between shapes.
import { checkAxis } from "../../core/check.js";
import { precisionOf } from "../../core/dtypes.js";
import { range } from "../../core/integers.js";
import { cast } from "../../ops/composite.js";
import type { Tensor } from "../../runtime/tensor.js";

export { cast, reshape } from "../../ops/composite.js";

/** A view with the axis `from` at `to`. Negative axes count from the end. */
export function moveAxis(x: Tensor, from: number, to: number): Tensor {
  const rank = x.shape.length;
  const source = checkAxis("axis", from, rank);
  const target = checkAxis("axis", to, rank);
  return source === target ? x : x.permute(range(rank).toSpliced(source, 1).toSpliced(target, 0, source));
}

/** A narrow float as f32, for sums and statistics that must not be rounded to it. */
export const widen = (x: Tensor): Tensor => cast(x, precisionOf(x.dtype));
