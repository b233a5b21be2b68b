import { types } from "node:util";
import { Kernel } from "../compiler/dsl/kernel.js";
import { isPlainObject, printable, show } from "../core/errors.js";
import { Device } from "../runtime/device.js";
import { Resource } from "../runtime/memory/resource.js";
import { type Dataflow, type Node, TracedStrides, Unknown, Value } from "./ir.js";

const nameOf = ({ id }: Value): string => `%${id}`;
const declare = (value: Value): string => `${nameOf(value)}: ${value.type}`;

function printTree(tree: unknown, printValue = nameOf): string {
  const inner = (item: unknown): string => printTree(item, printValue);
  const braced = (entries: string[]): string => (entries.length > 0 ? `{ ${entries.join(", ")} }` : "{}");
  if (tree instanceof Value) return printValue(tree);
  if (tree instanceof TracedStrides) return "as traced";
  if (tree instanceof Unknown) return `${tree}`;
  if (Array.isArray(tree)) return `[${tree.map(inner).join(", ")}]`;
  if (types.isMap(tree)) return braced(Array.from(tree, ([key, item]) => `${show(key)} => ${inner(item)}`));
  if (isPlainObject(tree))
    return braced(Object.entries(tree).flatMap(([key, item]) => (item === undefined ? [] : `${key}: ${inner(item)}`)));
  if (tree instanceof Device) return tree.kind;
  if (tree instanceof Kernel) return tree.name;
  if (tree instanceof Resource) return `<${tree}>`;
  if (ArrayBuffer.isView(tree)) return `<${tree.byteLength} bytes>`;
  if (Object.is(tree, -0)) return "-0";
  return typeof tree === "string" ? JSON.stringify(tree) : show(tree);
}

export function printNode({ operation, args, outputs }: Node): string {
  const printed = args.map((arg) => printTree(arg));
  const call = `${operation.name}(${(printed.at(-1) === "{}" ? printed.slice(0, -1) : printed).join(", ")})`;
  return outputs.length > 0 ? `${outputs.map(({ value }) => declare(value)).join(", ")} = ${call}` : call;
}

/** One line for each constant and each node. */
export function printGraph(
  { parameters, nodes, result }: Pick<Dataflow, "parameters" | "nodes" | "result">,
  constants: Iterable<Value>,
): string {
  const body = [
    ...Array.from(constants, (value) => `${declare(value)} = constant`),
    ...nodes.map(printNode),
    `return ${printTree(result)}`,
  ];
  const head = `graph(${parameters.map((it) => printTree(it, declare)).join(", ")}) {`;
  return printable([head, ...body.map((line) => `  ${line}`), "}"].join("\n"));
}
