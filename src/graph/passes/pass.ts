import type { Node, Value } from "../ir.js";
import type { Rewriter } from "../rewriter.js";

export interface Pass {
  readonly name: string;
  readonly rules?: readonly Rule[];
  run(graph: Rewriter): void;
}

export interface Rule {
  readonly name: string;
  /** The names of the operations that it looks at. */
  readonly on: readonly string[];
  /**
   * Gives what replaces each of the node's outputs, or nothing if the rule does not fit. It must be right for any values
   * of the unknowns, and for any strides.
   */
  apply(node: Node, graph: Rewriter): Value | readonly Value[] | undefined;
}

/** Applies rules, the first that fits at each node, until none does. */
export function rewriting(name: string, rules: readonly Rule[]): Pass {
  const sweep = (graph: Rewriter): boolean => {
    let changed = false;
    graph.sweep((node) => {
      for (const rule of rules) {
        const result = rule.on.includes(node.operation.name) && rule.apply(node, graph);
        if (!result) continue;
        for (const [i, value] of [result].flat().entries()) graph.replace(node.outputs[i].value, value);
        changed = true;
        return;
      }
    });
    return changed;
  };
  return {
    name,
    rules,
    run(graph) {
      while (sweep(graph));
    },
  };
}
