// Removes calls that change nothing, and joins views, so that later rules meet few forms.
import { isBlock, isReal, sizeOf } from "../../core/dtypes.js";
import { Value } from "../ir.js";
import { RELAYOUT } from "../movement.js";
import { mapLeaves } from "../tree.js";
import { asScaled, ELEMENTWISE, termOf } from "./elementwise.js";
import { type Rule, rewriting } from "./pass.js";
import {
  callOf,
  isUsedOnce,
  optionsOf,
  orderOf,
  permute,
  redo,
  reshape,
  resultOf,
  sameSizes,
  sameType,
  soleCallOf,
  sourceOf,
  transpose,
  transposition,
} from "./values.js";

const NO_CHANGE: Rule = {
  name: "a view of the whole",
  on: ["reshape", "expand", "slice"],
  apply: ({ args: [x], outputs }) => (sameType(x as Value, outputs[0].value) ? (x as Value) : undefined),
};

const TIMES_ONE: Rule = {
  name: "times one",
  on: ["mul", "div"],
  apply(node, graph) {
    const scaled = asScaled(graph, resultOf(node));
    return scaled?.factor === 1 ? scaled.x : undefined;
  },
};

const SETTLED_CHOICE: Rule = {
  name: "a select whose condition is the same everywhere",
  on: ["select"],
  apply(node, graph) {
    const truths = callOf(graph, node.args[0], "tensor", "tensorFromBytes")?.args[2];
    if (!(truths instanceof Uint8Array) || truths.some((truth) => truth !== truths[0])) return undefined;
    const chosen = node.args[truths[0] ? 1 : 2];
    return chosen instanceof Value && sameType(chosen, resultOf(node)) ? chosen : undefined;
  },
};

const PLAIN_COPY: Rule = {
  name: "a copy that converts nothing",
  on: ["copy"],
  apply(node, graph) {
    const x = node.args[0] as Value;
    const { layout } = optionsOf(node);
    if (x.dtype !== resultOf(node).dtype || isBlock(x.dtype)) return undefined;
    return layout === undefined ? x : graph.add(RELAYOUT, [x, layout], x);
  },
};

const ROUND_TRIP: Rule = {
  name: "widened and narrowed again",
  on: ["copy"],
  apply(node, graph) {
    const wide = node.args[0] as Value;
    const x = sourceOf(graph, wide, "copy");
    const isExact = x && isReal(x.dtype) && isReal(wide.dtype) && sizeOf(x.dtype) < sizeOf(wide.dtype);
    return isExact && x.dtype === resultOf(node).dtype ? x : undefined;
  },
};

const RESHAPES: Rule = {
  name: "reshape of a reshape",
  on: ["reshape"],
  apply(node, graph) {
    const [x] = node.args;
    // A reshape makes its own copy where it needs one.
    const inner = callOf(graph, x, "reshape") ?? soleCallOf(graph, x, "relayout");
    return inner && reshape(graph, inner.args[0] as Value, resultOf(node).shape);
  },
};

const PERMUTES: Rule = {
  name: "permute of a permute",
  on: ["permute"],
  apply(node, graph) {
    const x = node.args[0] as Value;
    const outer = orderOf(node);
    const producer = callOf(graph, x, "permute");
    const inner = orderOf(producer);
    const axes = inner && outer?.map((axis) => inner[axis]);
    if (axes) return permute(graph, producer?.args[0] as Value, axes);
    return outer?.every((axis, i) => axis === i) ? x : undefined;
  },
};

/** Exporters transpose keys as `[batch × heads, length, dim]`, which would take two copies. */
const BATCHED_TRANSPOSE: Rule = {
  name: "reshape of the batch axes of a transpose",
  on: ["reshape"],
  apply(node, graph) {
    const x = node.args[0] as Value;
    const { shape } = resultOf(node);
    const inner = callOf(graph, x, "permute");
    const rank = x.shape.length;
    if (!inner || rank < 2 || !sameSizes(orderOf(inner) ?? [], transposition(rank))) return undefined;
    if (!sameSizes(x.shape.slice(-2), shape.slice(-2))) return undefined;
    const untransposed = transposition(shape.length).map((axis) => shape[axis]);
    return transpose(graph, reshape(graph, inner.args[0] as Value, untransposed));
  },
};

/** An activation then meets the product that made its input. */
const RESHAPE_LAST: Rule = {
  name: "reshape after a function of one tensor",
  on: ELEMENTWISE,
  apply(node, graph) {
    const [x, ...others] = node.inputs;
    const { dtype, shape } = resultOf(node);
    const inner = others.length === 0 && isUsedOnce(graph, x) && termOf(node) && callOf(graph, x, "reshape");
    if (!inner || node.operation.name === "copy") return undefined;
    const source = inner.args[0] as Value;
    const args = mapLeaves(node.args, (leaf) => (leaf instanceof Value ? source : leaf)) as unknown[];
    return reshape(graph, redo(graph, node, args, { dtype, shape: source.shape }), shape);
  },
};

export const SIMPLIFY = rewriting("simplify", [
  NO_CHANGE,
  TIMES_ONE,
  SETTLED_CHOICE,
  PLAIN_COPY,
  ROUND_TRIP,
  RESHAPES,
  PERMUTES,
  BATCHED_TRANSPOSE,
]);

export const SINK_RESHAPES = rewriting("sink reshapes", [RESHAPE_LAST, RESHAPES]);
