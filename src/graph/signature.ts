// A compiled function is traced once for each signature: all that it could find out about its inputs.
import { types } from "node:util";
import { remember } from "../core/collections.js";
import { sizeOf } from "../core/dtypes.js";
import { fail, isPlainObject, show } from "../core/errors.js";
import type { Device } from "../runtime/device.js";
import { checkResident } from "../runtime/memory/resource.js";
import { MAX_ALIGNMENT } from "../runtime/plan/view.js";
import { Tensor } from "../runtime/tensor.js";
import { keyOfPrimitive } from "./key.js";
import { MAX_DEPTH } from "./tree.js";

const deviceIds = new WeakMap<Device, number>();
let lastDeviceId = 0;

function primitive(value: unknown): string {
  if (Object(value) !== value && typeof value !== "symbol") return keyOfPrimitive(value);
  return fail(
    "INVALID_ARGUMENT",
    `an input is ${show(value)}; use tensors and plain data, in arrays, Maps and plain objects`,
  );
}

/** The tensors among `inputs` are added to `found`, in order. */
export function signatureOf(inputs: readonly unknown[], found: Tensor[]): string {
  const visit = (tree: unknown, depth: number): string => {
    if (tree instanceof Tensor) {
      found.push(tree);
      checkResident("an input", tree, found[0].device);
      // The alignment of a view of it depends on more than its own.
      return tree.signature + ((tree.offset * sizeOf(tree.dtype)) % MAX_ALIGNMENT);
    }
    if (typeof tree !== "object") return primitive(tree);
    if (depth > MAX_DEPTH) fail("INVALID_ARGUMENT", "the inputs are nested too deeply, or refer to themselves");
    let text = "";
    if (Array.isArray(tree)) {
      for (const item of tree) text += `${visit(item, depth + 1)},`;
      return `[${text}]`;
    }
    const isMap = types.isMap(tree);
    if (!isMap && !isPlainObject(tree)) return primitive(tree);
    for (const [key, item] of isMap ? tree : Object.entries(tree))
      text += `${primitive(key)}:${visit(item, depth + 1)},`;
    return isMap ? `(${text})` : `{${text}}`;
  };
  const text = visit(inputs, 0);
  return found.length > 0 ? text + remember(deviceIds, found[0].device, () => ++lastDeviceId) : text;
}
