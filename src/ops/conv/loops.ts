// Loops and bounds that kernels of both kinds of back end share.
import type { Integer } from "../../core/arithmetic.js";

/** Nests one `loop` for each of `bounds`. */
export function nested<Bounds, Index>(
  loop: (bounds: Bounds, body: (index: Index) => void) => unknown,
  bounds: readonly Bounds[],
  body: (indices: Index[]) => void,
): void {
  if (bounds.length === 0) body([]);
  else loop(bounds[0], (index) => nested(loop, bounds.slice(1), (rest) => body([index, ...rest])));
}

/** The distance from `position` to the nearer end of an axis of `size` cells. It is negative in the padding. */
export const marginOf = <I extends Integer<I>>(position: I, size: I): I => position.min(size.sub(1).sub(position));
