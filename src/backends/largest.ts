import { remember } from "../core/collections.js";
import { formatBytes } from "../core/integers.js";
import { showShape } from "../core/shapes.js";
import type { Allocation } from "./backend.js";

const LISTED = 5;

/**
 * For an `OUT_OF_MEMORY`: what holds the memory. Equal tensors count together, since a leak is mostly many of one kind.
 */
export function listLargest(live: Iterable<Allocation>): string {
  const kinds = new Map<string, { count: number; bytes: number }>();
  for (const { holds, bytes } of live) {
    const name = holds ? `${holds.dtype}${showShape(holds.shape)}` : "buffers, workspaces and repacked weights";
    const kind = remember(kinds, name, () => ({ count: 0, bytes: 0 }));
    kind.count++;
    kind.bytes += bytes;
  }
  const lines = [...kinds]
    .sort(([, a], [, b]) => b.bytes - a.bytes)
    .slice(0, LISTED)
    .map(([name, { count, bytes }]) => `\n  ${formatBytes(bytes)} in ${count} × ${name}`);
  return lines.length === 0
    ? ""
    : `\nThe largest live tensors (free them with dispose or device.scope):${lines.join("")}`;
}
