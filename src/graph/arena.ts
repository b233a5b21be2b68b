// Places the temporaries of a run in one block of memory. Two share bytes only if they are never alive together.
import { ALLOCATION_ALIGNMENT } from "../backends/backend.js";
import { roundUp } from "../core/integers.js";

export interface Lifetime {
  readonly bytes: number;
  /** The first and the last step that use it. */
  readonly first: number;
  readonly last: number;
}

export interface ArenaPlan<T extends Lifetime> {
  readonly offsets: ReadonlyMap<T, number>;
  readonly bytes: number;
}

/** Greedy by size: the largest goes first, and each takes the lowest gap that is free for its whole life. */
export function planArena<T extends Lifetime>(blocks: readonly T[]): ArenaPlan<T> {
  const offsets = new Map<T, number>();
  /** In the order of their offsets. */
  const placed: { first: number; last: number; start: number; end: number }[] = [];
  let bytes = 0;
  for (const block of blocks.toSorted((a, b) => b.bytes - a.bytes)) {
    const { first, last } = block;
    const size = roundUp(block.bytes, ALLOCATION_ALIGNMENT);
    let start = 0;
    for (const other of placed) {
      if (other.start >= start + size) break;
      if (other.first <= last && first <= other.last) start = Math.max(start, other.end);
    }
    placed.splice(placed.findLastIndex((other) => other.start <= start) + 1, 0, {
      first,
      last,
      start,
      end: start + size,
    });
    offsets.set(block, start);
    bytes = Math.max(bytes, start + size);
  }
  return { offsets, bytes };
}
