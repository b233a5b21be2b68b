// A tree is arrays, Maps and plain objects, nested. Anything else is a leaf.
import { types } from "node:util";
import { mapValues } from "../core/collections.js";
import { fail, isPlainObject, show } from "../core/errors.js";

const MAX_DEPTH = 64;

/** A copy of `tree` with each leaf replaced. `path` names the root, and grows into the name of each leaf. */
export function mapTree(
  tree: unknown,
  path: string,
  map: (leaf: unknown, path: string) => unknown,
  depth = 0,
): unknown {
  if (depth > MAX_DEPTH) fail("INVALID_ARGUMENT", `${path.slice(0, 40)}… is nested too deeply, or refers to itself`);
  const inner = (item: unknown, step: string): unknown => mapTree(item, path + step, map, depth + 1);
  if (Array.isArray(tree)) return Array.from(tree, (item, i) => inner(item, `[${i}]`));
  if (types.isMap(tree)) return new Map(Array.from(tree, ([key, item]) => [key, inner(item, `.get(${show(key)})`)]));
  return isPlainObject(tree) ? mapValues(tree, (item, key) => inner(item, `.${key}`)) : map(tree, path);
}

export function leavesOf(tree: unknown): unknown[] {
  const leaves: unknown[] = [];
  mapTree(tree, "", (leaf) => leaves.push(leaf));
  return leaves;
}
