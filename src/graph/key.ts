import { createHash } from "node:crypto";
import { types } from "node:util";
import { isPlainObject } from "../core/errors.js";
import { Device } from "../runtime/device.js";
import { Unknown, Value } from "./ir.js";

export const digestOf = (data: string | Uint8Array): string => createHash("sha256").update(data).digest("base64");

/** Text that is equal just for equal arguments of a pure node. */
export function keyOf(tree: unknown, nameOf: (value: Value) => string): string {
  const inner = (item: unknown): string => keyOf(item, nameOf);
  if (tree instanceof Value) return nameOf(tree);
  if (tree instanceof Unknown || tree instanceof Device) return `<${tree}>`;
  if (tree instanceof Uint8Array) return `<${digestOf(tree)}>`;
  if (Array.isArray(tree)) return `[${tree.map(inner)}]`;
  if (types.isMap(tree)) return `Map${inner([...tree])}`;
  return isPlainObject(tree) ? `Object${inner(Object.entries(tree))}` : keyOfPrimitive(tree);
}

export function keyOfPrimitive(value: unknown): string {
  if (typeof value === "string") return JSON.stringify(value);
  if (typeof value === "bigint") return `${value}n`;
  return Object.is(value, -0) ? "-0" : String(value);
}
