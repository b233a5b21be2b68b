// A tree is arrays, Maps and plain objects, nested. Anything else is a leaf.
import { types } from "node:util";
import { mapValues } from "../core/collections.js";
import { fail, isPlainObject, show } from "../core/errors.js";
import { Tensor } from "../runtime/tensor.js";
import { Value } from "./ir.js";

export const MAX_DEPTH = 64;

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

/** Like `mapTree`, and much quicker, for a tree that has been checked. */
export function mapLeaves(tree: unknown, map: (leaf: unknown) => unknown): unknown {
  if (typeof tree !== "object" || tree === null) return map(tree);
  if (Array.isArray(tree)) return tree.map((item) => mapLeaves(item, map));
  if (tree instanceof Tensor || tree instanceof Value) return map(tree);
  if (types.isMap(tree)) return new Map(Array.from(tree, ([key, item]) => [key, mapLeaves(item, map)]));
  if (!isPlainObject(tree)) return map(tree);
  const copy = { ...tree };
  for (const key of Object.keys(copy)) copy[key] = mapLeaves(copy[key], map);
  return copy;
}

/** The leaves of a tree that has been checked, in order. */
export function leavesOf(tree: unknown): unknown[] {
  const leaves: unknown[] = [];
  mapLeaves(tree, (leaf) => leaves.push(leaf));
  return leaves;
}

export const valuesIn = (tree: unknown): Value[] => leavesOf(tree).filter((leaf) => leaf instanceof Value);
