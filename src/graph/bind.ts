// Gives the inputs and constants of a traced graph their tensors.
import { types } from "node:util";
import { fail, isPlainObject, show } from "../core/errors.js";
import { type Shape, sameShape } from "../core/shapes.js";
import { checkResident } from "../runtime/memory/resource.js";
import { Tensor } from "../runtime/tensor.js";
import { type Dataflow, Value } from "./ir.js";

function childrenOf(tree: unknown): { kind: string; items: Map<unknown, unknown> } | undefined {
  if (types.isMap(tree)) return { kind: "a Map", items: tree };
  if (Array.isArray(tree)) return { kind: "an array", items: new Map(tree.entries()) };
  return isPlainObject(tree) ? { kind: "an object", items: new Map(Object.entries(tree)) } : undefined;
}

/** Checks that `given` is like what was traced, and gives each of its tensors to its value. */
function bindInputs(traced: unknown, given: unknown, path: string, tensors: Tensor[]): void {
  const refuse = (wanted: string, got = given instanceof Tensor ? `${given}` : show(given)): never =>
    fail("INVALID_ARGUMENT", `${path} was traced as ${wanted}, got ${got}`);
  const children = childrenOf(traced);
  if (traced instanceof Value) {
    const tensor = given instanceof Tensor && given.dtype === traced.dtype ? given : refuse(traced.type);
    if (!sameShape(tensor.shape, traced.shape as Shape))
      fail("INVALID_SHAPE", `${path} was traced as ${traced.type}, got ${tensor}`);
    checkResident(path, tensor, traced.device);
    tensors[traced.id] = tensor;
  } else if (children) {
    const { kind, items } = childrenOf(given) ?? refuse(children.kind);
    if (kind !== children.kind || items.size !== children.items.size)
      refuse(`${children.kind} of ${children.items.size}`, `${kind} of ${items.size}`);
    const keys = items.keys();
    for (const [key, item] of children.items) {
      if (!items.has(key)) refuse(`${kind} with the key ${show(key)}`, "one without");
      // The function may have gone through them in order.
      if (!Object.is(keys.next().value, key))
        refuse(`${kind} with the keys ${show([...children.items.keys()])}`, "another order");
      bindInputs(item, items.get(key), `${path}[${show(key)}]`, tensors);
    }
  } else if (!Object.is(traced, given)) refuse(`${show(traced)}, which is now part of the graph`);
}

/** Checked before a run, so that a graph which writes to its inputs does not stop halfway. */
export function bindConstants(constants: Dataflow["constants"], tensors: Tensor[]): Tensor[] {
  for (const [{ id, device }, tensor] of constants) {
    checkResident("a tensor that the function closed over", tensor, device);
    tensors[id] = tensor;
  }
  return tensors;
}

/** The tensors of a run, by the ids of their values. */
export function bind({ parameters, constants }: Dataflow, inputs: readonly unknown[]): Tensor[] {
  const tensors: Tensor[] = [];
  bindInputs(parameters, inputs, "inputs", tensors);
  return bindConstants(constants, tensors);
}
