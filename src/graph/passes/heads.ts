// Spares attention the copies that exporters put around it.
import { attention } from "../../ops/attention/attention.js";
import { operatorOf } from "../../runtime/operator/define.js";
import type { Node, Value } from "../ir.js";
import { writingInOrder } from "../movement.js";
import type { Rewriter } from "../rewriter.js";
import { type Rule, rewriting } from "./pass.js";
import { isNumber, orderOf, permute, redo, reshape, resultOf, sameSizes, soleCallOf, sourceOf } from "./values.js";

const isPlainAttention = ({ operation, outputs }: Node): boolean =>
  operation === operatorOf(attention) && outputs.length === 1;

/** The tensor whose heads `value` repeats, each several times in a row. */
function unrepeated(graph: Rewriter, value: unknown): Value | undefined {
  const expanded = sourceOf(graph, value, "reshape");
  const grouped = sourceOf(graph, expanded, "expand");
  if (expanded?.shape.length !== 5 || !grouped || !sameSizes(grouped.shape, expanded.shape.with(2, 1)))
    return undefined;
  const shape = grouped.shape.toSpliced(2, 1);
  return sameSizes(shape.with(1, 0), (value as Value).shape.with(1, 0)) ? reshape(graph, grouped, shape) : undefined;
}

const GROUPED_QUERIES: Rule = {
  name: "keys and values that are repeated for each query head",
  on: ["attention"],
  apply(node, graph) {
    if (!isPlainAttention(node)) return undefined;
    const [k, v] = node.args.slice(1, 3).map((it) => unrepeated(graph, it));
    const heads = k?.shape[1];
    if (!isNumber(heads) || heads === 0 || heads !== v?.shape[1]) return undefined;
    return redo(graph, node, [node.args[0], k, v, node.args[3]]);
  },
};

const BY_TOKEN = [0, 2, 1, 3];
const ATTENTION_BY_TOKEN = writingInOrder(operatorOf(attention), BY_TOKEN);

/** The heads of a token are then side by side, and joining them takes no copy. */
const JOINED_HEADS: Rule = {
  name: "attention that stores token by token",
  on: ["permute"],
  apply(node, graph) {
    const source = soleCallOf(graph, node.args[0], "attention");
    if (!source || !isPlainAttention(source) || !sameSizes(orderOf(node) ?? [], BY_TOKEN)) return undefined;
    const { dtype, shape } = resultOf(source);
    const stored = graph.add(ATTENTION_BY_TOKEN, [...source.args, { dtype, shape }], { dtype, shape });
    return permute(graph, stored, BY_TOKEN);
  },
};

export const ARRANGE_HEADS = rewriting("heads", [GROUPED_QUERIES, JOINED_HEADS]);
