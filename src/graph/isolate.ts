// Passes treat values as pure, and may change their strides or never compute them. That is wrong for memory that is
// written in place, or that a user's kernel or the caller can see. This step fences such memory off.
import { Resource } from "../runtime/memory/resource.js";
import { TENSOR, TENSOR_FROM_BYTES, ZEROS } from "../runtime/operator/creation.js";
import { Operator } from "../runtime/operator/define.js";
import { RESHAPE } from "../runtime/operator/views.js";
import { type Dataflow, type Node, TracedStrides, Value } from "./ir.js";
import { RESHAPE_OR_COPY, RESTORE, VIEWS } from "./movement.js";
import { leavesOf, mapLeaves, valuesIn } from "./tree.js";

export interface Isolated {
  readonly values: Value[];
  readonly nodes: readonly Node[];
  /** The nodes that stay as they are, and in their order. */
  readonly frozen: ReadonlySet<Node>;
  /** The values whose strides in the trace are needed. */
  readonly restored: readonly Value[];
  /** What stands for each tensor of the function's result. */
  readonly results: readonly Value[];
  /** The values whose memory some node may write, each the first of that memory. */
  readonly mutable: ReadonlySet<Value>;
}

export const rootOf = (value: Value): Value => value.base ?? value;

/** Whether all that a node does is to read its inputs' elements, write `written` and make its outputs. */
function isTransparent({ operation, args }: Node): boolean {
  if (operation instanceof Operator) {
    // An algorithm or a workspace that the caller chose may not do for other strides, or with more fused into it.
    const { algorithm = "auto", fused, maxWorkspaceBytes } = args.at(-1) as Readonly<Record<string, unknown>>;
    const isSteered = algorithm !== "auto" || fused === true || maxWorkspaceBytes !== undefined;
    return !isSteered && !leavesOf(args).some((leaf) => leaf instanceof Resource);
  }
  return VIEWS.has(operation) || [TENSOR, TENSOR_FROM_BYTES, ZEROS].includes(operation);
}

export function isolate(graph: Dataflow): Isolated {
  const values = [...graph.values];
  const opaque = new Set(graph.nodes.filter((node) => !isTransparent(node)));
  const mutable = new Set(graph.nodes.flatMap((node) => node.written.map(rootOf)));
  // A user's kernel gets an address, and may read anything around it.
  const exposed = new Set(
    [...opaque].flatMap(({ operation, inputs }) => (operation instanceof Operator ? [] : inputs.map(rootOf))),
  );
  const isFenced = (value: Value): boolean => mutable.has(rootOf(value)) || exposed.has(rootOf(value));
  const returned = new Set(valuesIn(graph.result).map(rootOf));
  const nodes: Node[] = [];
  const frozen = new Set<Node>();
  const pureProducers = new Map<Value, Node>();
  const visibles = new Map<Value, Value>();

  const freeze = (node: Node): void => {
    nodes.push(node);
    frozen.add(node);
  };
  const withVisibleInputs = (node: Node): Node => {
    const args = mapLeaves(node.args, (leaf) => (leaf instanceof Value ? visible(leaf) : leaf)) as unknown[];
    return { ...node, args, inputs: valuesIn(args) };
  };
  const addTwin = (value: Value, producer: Node): void => {
    const twin = values[values.push(new Value(values.length, value.device, value)) - 1];
    const outputs = [{ value: twin, leaf: 0 }];
    const args = [value, new TracedStrides(value.id), returned.has(value)];
    freeze(
      value.base
        ? { ...withVisibleInputs(producer), outputs }
        : { operation: RESTORE, args, inputs: [value], written: [], outputs, origin: producer.origin },
    );
    visibles.set(value, twin);
  };
  /** The same elements, with the memory that they had in the trace. A chain of views may be too long to recurse over. */
  const visible = (value: Value): Value => {
    const chain: [Value, Node][] = [];
    for (let link = value; pureProducers.has(link) && !visibles.has(link); ) {
      const producer = pureProducers.get(link) as Node;
      chain.push([link, producer]);
      if (!link.base) break;
      [link] = producer.inputs;
    }
    for (const [link, producer] of chain.reverse()) addTwin(link, producer);
    return visibles.get(value) ?? value;
  };

  for (const node of graph.nodes) {
    if (opaque.has(node) || node.inputs.some(isFenced) || node.outputs.some(({ value }) => isFenced(value))) {
      freeze(withVisibleInputs(node));
      continue;
    }
    nodes.push(node.operation === RESHAPE ? { ...node, operation: RESHAPE_OR_COPY } : node);
    for (const { value } of node.outputs) pureProducers.set(value, node);
  }
  const results = valuesIn(graph.result).map(visible);
  return { values, nodes, frozen, restored: [...visibles.keys()].filter(({ base }) => !base), results, mutable };
}
