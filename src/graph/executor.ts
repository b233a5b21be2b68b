// Runs a graph by making its calls again, in order. That gives the same bits as the function that was traced.
import { types } from "node:util";
import { fail, isPlainObject, show } from "../core/errors.js";
import { sameShape } from "../core/shapes.js";
import { checkResident } from "../runtime/memory/resource.js";
import { dispatch } from "../runtime/operator/dispatch.js";
import { Tensor } from "../runtime/tensor.js";
import { type Dataflow, type Node, Value } from "./ir.js";
import { leavesOf, mapTree } from "./tree.js";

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
    if (!sameShape(tensor.shape, traced.shape))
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

export class Executor {
  /** For each node, the values that no later node uses and that are not returned. */
  private readonly lastUses = new Map<Node, Value[]>();

  constructor(private readonly graph: Dataflow) {
    const made = new Set(graph.nodes.flatMap(({ outputs }) => outputs.map(({ value }) => value)));
    for (const leaf of leavesOf(graph.result)) made.delete(leaf as Value);
    for (const node of graph.nodes.toReversed()) {
      const used = [...node.inputs, ...node.outputs.map(({ value }) => value)];
      this.lastUses.set(
        node,
        used.filter((value) => made.delete(value)),
      );
    }
  }

  bind(inputs: readonly unknown[]): Tensor[] {
    const { parameters, constants } = this.graph;
    const tensors: Tensor[] = [];
    bindInputs(parameters, inputs, "inputs", tensors);
    // Checked now, so that a graph which writes to its inputs does not stop halfway.
    for (const [{ id, device }, tensor] of constants) {
      checkResident("a tensor that the function closed over", tensor, device);
      tensors[id] = tensor;
    }
    return tensors;
  }

  /** `tensors` comes from `bind`. */
  run(tensors: Tensor[]): unknown {
    const { nodes, result } = this.graph;
    const resolve = (tree: unknown): unknown =>
      mapTree(tree, "", (leaf) => (leaf instanceof Value ? tensors[leaf.id] : leaf));
    try {
      for (const node of nodes) {
        const returned = leavesOf(dispatch(node.operation, resolve(node.args) as unknown[]));
        for (const { value, leaf } of node.outputs) tensors[value.id] = returned[leaf] as Tensor;
        for (const { id } of this.lastUses.get(node) ?? []) tensors[id].dispose();
      }
      return resolve(result);
    } catch (error) {
      for (const { outputs } of nodes) for (const { value } of outputs) tensors[value.id]?.dispose();
      throw error;
    }
  }
}
