import { types } from "node:util";
import { checkFunction } from "../../core/check.js";
import { fail, isPlainObject } from "../../core/errors.js";
import type { Tensor } from "../tensor.js";
import { Resource } from "./resource.js";

const NOT_RETURNED =
  ", since the scope that it was made in did not return it, or only in a closure or a #private field";

/** What an object holds. Only the getters of a plain object are called: an instance's may do anything. */
function contentsOf(item: object): readonly unknown[] {
  if (Array.isArray(item)) return Object.values(item);
  // Most results are tensors, whose shapes and devices are not worth a look.
  if (item instanceof Resource) {
    const { device, shape, strides, ...others } = item as Tensor;
    return Object.values(others);
  }
  if (ArrayBuffer.isView(item)) return [];
  const fields = Reflect.ownKeys(item).map((key): unknown => Object.getOwnPropertyDescriptor(item, key)?.value);
  if (types.isMap(item) || types.isSet(item)) return [...fields, ...item.keys(), ...item.values()];
  return isPlainObject(item) ? [...fields, ...Object.values(item)] : fields;
}

/** `device` is not looked into: its own tensors are not the caller's. */
function reachableFrom(value: unknown, device: object): Set<unknown> {
  const seen = new Set<object>();
  const visit = (item: unknown): void => {
    if (Object(item) === item && item !== device) seen.add(item as object);
  };
  visit(value);
  // A set's iterator also visits what is added on the way.
  for (const item of seen) for (const child of contentsOf(item)) visit(child);
  return seen;
}

/** Calls a function that must be done when it returns. `name` is the call that it was given to. */
export function callSynchronous<T>(name: string, fn: (...args: unknown[]) => T, args: readonly unknown[] = []): T {
  if (!types.isAsyncFunction(checkFunction(`${name}: fn`, fn))) {
    const result = fn(...args);
    if (!types.isPromise(result)) return result;
    result.catch(() => {});
  }
  return fail(
    "INVALID_ARGUMENT",
    `${name}: fn must not be async, since ${name} would end at its first await; return the tensors and await outside`,
  );
}

/** The `device.scope` calls that are under way, each with the tensors made in it. */
export class Scopes {
  private readonly open: Resource[][] = [];

  constructor(private readonly device: object) {}

  adopt(resource: Resource): void {
    this.open.at(-1)?.push(resource);
  }

  /** Calls `fn`. No scope frees the tensors that it makes. */
  outside<T>(fn: () => T): T {
    this.open.push([]);
    try {
      return fn();
    } finally {
      this.open.pop();
    }
  }

  run<T>(fn: () => T): T {
    const made: Resource[] = [];
    let kept = new Set<unknown>();
    this.open.push(made);
    try {
      const result = callSynchronous("scope", fn);
      kept = reachableFrom(result, this.device);
      return result;
    } finally {
      this.open.pop();
      for (const resource of made) {
        if (kept.has(resource)) this.adopt(resource);
        else resource.endWith(NOT_RETURNED);
      }
    }
  }
}
