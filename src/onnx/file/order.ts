// Puts nodes in an order in which they can run. A file need not have them so.
import { remember } from "../../core/collections.js";
import { fail, show } from "../../core/errors.js";
import type { GraphProto, NodeProto } from "./schema.js";

const captures = new WeakMap<GraphProto, readonly string[]>();

/** The names that a subgraph takes from the graphs around it. */
function capturedBy(graph: GraphProto): readonly string[] {
  const { nodes = [], inputs = [], outputs = [], initializers = [], sparseInitializers = [] } = graph;
  const names = new Set([...nodes.flatMap(readBy), ...outputs.map(({ name = "" }) => name)]);
  for (const { name = "" } of [...inputs, ...initializers]) names.delete(name);
  for (const { values } of sparseInitializers) names.delete(values?.name ?? "");
  for (const node of nodes) for (const name of node.outputs ?? []) names.delete(name);
  return [...names];
}

function readBy({ inputs = [], attributes = [] }: NodeProto): readonly string[] {
  return inputs.concat(attributes.flatMap(({ graph }) => (graph ? remember(captures, graph, capturedBy) : [])));
}

/** Nodes that are already in order stay so. The search keeps its own stack, since a chain can be of any length. */
export function sortNodes(nodes: readonly NodeProto[]): NodeProto[] {
  const makers = new Map<string, NodeProto>();
  for (const node of nodes) for (const name of node.outputs ?? []) if (name) makers.set(name, node);
  const sorted = new Set<NodeProto>();
  const entered = new Set<NodeProto>();
  const path: { node: NodeProto; unread: Iterator<string> }[] = [];
  const enter = (node: NodeProto, by = ""): void => {
    if (sorted.has(node)) return;
    if (entered.has(node)) fail("INVALID_FILE", `the nodes form a cycle through the value ${show(by)}`);
    entered.add(node);
    path.push({ node, unread: readBy(node).values() });
  };
  for (const root of nodes) {
    enter(root);
    for (let top = path.at(-1); top; top = path.at(-1)) {
      const { done, value: name } = top.unread.next();
      const maker = makers.get(name);
      if (maker) enter(maker, name);
      if (!done) continue;
      sorted.add(top.node);
      path.pop();
    }
  }
  return [...sorted];
}
