// From a trace with unknowns to the nodes that run.

import type { Device } from "../runtime/device.js";
import type { Tensor } from "../runtime/tensor.js";
import type { Dataflow, Node, Value } from "./ir.js";
import { isolate, rootOf } from "./isolate.js";
import type { Pass } from "./passes/pass.js";
import { Rewriter } from "./rewriter.js";
import { valuesIn } from "./tree.js";

export interface Optimized {
  /** The tensors among the function's arguments, and those that it closed over. */
  readonly inputs: readonly Value[];
  readonly closedOver: ReadonlyMap<Value, Tensor>;
  /** Those of them that a run writes to. */
  readonly written: ReadonlySet<Value>;
  /** The nodes that make constants, and so run only once. */
  readonly setup: readonly Node[];
  /** What `setup` makes for `nodes`. */
  readonly folded: readonly Value[];
  readonly nodes: readonly Node[];
  /** The values whose strides in the trace are needed. */
  readonly restored: readonly Value[];
  /** The tensors of the function's result. */
  readonly results: readonly Value[];
}

export function optimize(graph: Dataflow, device: Device, passes: readonly Pass[]): Optimized {
  const isolated = isolate(graph);
  const closedOver = graph.constants;
  const rewriter = new Rewriter(isolated, closedOver.keys(), device);
  for (const pass of passes) pass.run(rewriter);
  // This finds the nodes that the last pass made constant.
  rewriter.sweep(() => {});
  const isSetup = (node: Node): boolean => !rewriter.isFrozen(node) && rewriter.isConstant(node.outputs[0].value);
  const sorted = rewriter.sorted();
  const nodes = sorted.filter((node) => !isSetup(node));
  const used = new Set(nodes.flatMap(({ inputs }) => inputs));
  const inputs = valuesIn(graph.parameters);
  return {
    inputs,
    closedOver,
    written: new Set([...inputs, ...closedOver.keys()].filter((value) => isolated.mutable.has(rootOf(value)))),
    setup: sorted.filter(isSetup),
    folded: [...used].filter((value) => rewriter.isConstant(value) && !closedOver.has(value)),
    nodes,
    restored: isolated.restored,
    results: isolated.results,
  };
}
