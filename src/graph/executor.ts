// Runs nodes by making their calls again, in order. That gives the same bits as the function that was traced.
import { dispatch } from "../runtime/operator/dispatch.js";
import type { Tensor } from "../runtime/tensor.js";
import { type Node, TracedStrides, Unknown, Value } from "./ir.js";
import { leavesOf, mapLeaves, valuesIn } from "./tree.js";

/** What an optimised graph leaves open, in one trace. */
export interface Bindings {
  /** By the unknowns' ids. */
  readonly unknowns: readonly unknown[];
  /** By the values' ids. */
  readonly strides: ReadonlyMap<number, readonly number[]>;
}

const NO_BINDINGS: Bindings = { unknowns: [], strides: new Map() };

/** A tree with tensors in place of values, and with its unknowns filled in. */
export function resolve(tree: unknown, tensors: readonly Tensor[], bindings: Bindings): unknown {
  return mapLeaves(tree, (leaf) => {
    if (leaf instanceof Value) return tensors[leaf.id];
    if (leaf instanceof Unknown) return bindings.unknowns[leaf.id];
    return leaf instanceof TracedStrides ? bindings.strides.get(leaf.id) : leaf;
  });
}

/** Gives a node's outputs the tensors that its call returned. */
export function assign({ outputs }: Pick<Node, "outputs">, returned: unknown, tensors: Tensor[]): void {
  const leaves = leavesOf(returned);
  for (const { value, leaf } of outputs) tensors[value.id] = leaves[leaf] as Tensor;
}

export class Executor {
  /** For each node, the values that no later node uses and that are not returned. */
  private readonly lastUses = new Map<Node, Value[]>();

  constructor(
    private readonly nodes: readonly Node[],
    private readonly result: unknown,
  ) {
    const made = new Set(nodes.flatMap(({ outputs }) => outputs.map(({ value }) => value)));
    for (const value of valuesIn(result)) made.delete(value);
    for (const node of nodes.toReversed()) {
      const used = [...node.inputs, ...node.outputs.map(({ value }) => value)];
      this.lastUses.set(
        node,
        used.filter((value) => made.delete(value)),
      );
    }
  }

  /** `tensors` holds those of the values that no node makes, by id. */
  run(tensors: Tensor[], bindings = NO_BINDINGS): unknown {
    const { nodes, result } = this;
    try {
      for (const node of nodes) {
        assign(node, dispatch(node.operation, resolve(node.args, tensors, bindings) as unknown[]), tensors);
        for (const { id } of this.lastUses.get(node) ?? []) tensors[id].dispose();
      }
      return resolve(result, tensors, bindings);
    } catch (error) {
      for (const { outputs } of nodes) for (const { value } of outputs) tensors[value.id]?.dispose();
      throw error;
    }
  }
}
