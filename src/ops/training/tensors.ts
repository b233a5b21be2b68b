import { fail, isPlainObject, show } from "../../core/errors.js";
import { checkResident } from "../../runtime/memory/resource.js";
import { Tensor } from "../../runtime/tensor.js";

/** A model's parameters or their gradients, in order or by name. */
export type Tensors = readonly Tensor[] | Readonly<Record<string, Tensor>> | ReadonlyMap<string, Tensor>;

/** The items of a `Tensors`, which must have one at least, with their names. An array's names are its indices. */
export function entriesOf(name: string, tensors: unknown): [string, unknown][] {
  const listed = Array.isArray(tensors) ? Array.from(tensors, (item, i) => [String(i), item]) : undefined;
  const entries =
    listed ?? (tensors instanceof Map ? [...tensors] : isPlainObject(tensors) ? Object.entries(tensors) : []);
  if (entries.length > 0) return entries as [string, unknown][];
  return fail(
    "INVALID_ARGUMENT",
    `${name} must be an array, object or Map of one or more tensors, got ${show(tensors)}`,
  );
}

/** The same as a Map, checked to hold only tensors, all on one device. */
export function namedTensors(name: string, tensors: unknown): Map<string, Tensor> {
  const entries = entriesOf(name, tensors) as [string, Tensor][];
  for (const [key, tensor] of entries) {
    if (!(tensor instanceof Tensor)) fail("INVALID_ARGUMENT", `${name}.${key} must be a tensor, got ${show(tensor)}`);
    checkResident(`${name}.${key}`, tensor, entries[0][1].device);
  }
  return new Map(entries);
}
