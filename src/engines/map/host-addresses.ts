// With many tensors or short rows, a map spends longer on addresses than on memory. These helpers cut that work.

import { type HostInt, HostPointer, type HostVector, IntVariable, loop } from "../../compiler/host/index.js";
import { remember } from "../../core/collections.js";
import { sizeOf } from "../../core/dtypes.js";
import type { Spacing } from "../axes.js";
import { lineAt } from "../host.js";

/** Calls `body` with each tensor's start in `count` rows. Each row costs one addition for each tensor. */
export function forEachRow(
  firsts: readonly HostPointer[],
  pitches: readonly HostInt[],
  count: HostInt,
  body: (starts: readonly HostPointer[], row: HostInt) => void,
): void {
  const addresses = firsts.map(({ address }) => new IntVariable(address));
  const bytes = firsts.map(({ dtype }, i) => pitches[i].mul(sizeOf(dtype)));
  const starts = firsts.map(({ dtype, kind }, i) => HostPointer.from(dtype, addresses[i]).as(dtype, kind));
  loop(count, (row) => {
    body(starts, row);
    for (const [i, address] of addresses.entries()) address.set(address.add(bytes[i]));
  });
}

/**
 * Loads and stores the tensors' vectors at one index of a row, partial if there is a `count`. Contiguous tensors share
 * the index's offset in bytes.
 */
export function vectorsAlong(parts: readonly { start: HostPointer; spacing: Spacing; step: HostInt }[]) {
  const lines = parts.map(({ start, spacing, step }) => lineAt(start, spacing, step));
  return (index: HostInt, count?: HostInt) => {
    const offsets = new Map<number, HostInt>();
    const isContiguous = (tensor: number): boolean => parts[tensor].spacing === "contiguous";
    const placeIn = (tensor: number): HostPointer => {
      const { start } = parts[tensor];
      const size = sizeOf(start.dtype);
      const offset = remember(offsets, size, () => index.mul(size));
      return start.as("u8").at(offset).as(start.dtype);
    };
    return {
      load: (i: number) => (isContiguous(i) ? placeIn(i).load({ count }) : lines[i].load(index, count)),
      store: (i: number, value: HostVector) =>
        isContiguous(i) ? placeIn(i).store(value, { count }) : lines[i].store(index, value, count),
    };
  };
}
