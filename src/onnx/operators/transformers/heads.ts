// Moves between ONNX's `[batch, length, hidden]` and our `[batch, heads, length, dim]`.

import { fail } from "../../../core/errors.js";
import { checkSizes } from "../../../engines/checks.js";
import { cast, reshape } from "../../../ops/composite.js";
import { concat } from "../../../ops/shaping/concat.js";
import type { Tensor } from "../../../runtime/tensor.js";

/** Queries, keys and values. */
export type Heads = readonly [q: Tensor, k: Tensor, v: Tensor];

export function splitHeads(name: string, x: Tensor, heads: number): Tensor {
  const [batch, length, hidden] = checkSizes(name, x, ["batch", "length", "hidden"]).shape;
  if (!(heads > 0 && hidden % heads === 0))
    fail("INVALID_SHAPE", `${name} has a hidden size of ${hidden}, which does not split into ${heads} heads`);
  return reshape(x, [batch, length, heads, hidden / heads]).permute([0, 2, 1, 3]);
}

export function mergeHeads(x: Tensor): Tensor {
  const [batch, heads, length, dim] = x.shape;
  return reshape(x.permute([0, 2, 1, 3]), [batch, length, heads * dim]);
}

/** The keys or values of the past, if there is one, and then the new ones. */
export function appendTo(past: Tensor | undefined, fresh: Tensor): Tensor {
  if (!past) return fresh;
  checkSizes("the past", past, [fresh.shape[0], fresh.shape[1], "length", fresh.shape[3]]);
  return concat([past, cast(fresh, past.dtype)], { axis: 2 });
}
