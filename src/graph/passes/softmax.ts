// Recognises softmax and log-softmax where they are written out, as ONNX's own function bodies have them.
import { logSoftmax, softmax } from "../../ops/softmax/softmax.js";
import { Value } from "../ir.js";
import type { Rewriter } from "../rewriter.js";
import { operandsOf } from "./elementwise.js";
import { type Rule, rewriting } from "./pass.js";
import { axisOf, callOf, optionsOf, reductionOf, resultOf } from "./values.js";

/** The one axis along which `value` is this reduction of `x`. */
function axisOfReduction(graph: Rewriter, value: unknown, reduction: string, x: unknown): number | undefined {
  const found = reductionOf(graph, value, reduction);
  return found && found.x === x ? found.axis : undefined;
}

/** The x and the axis, if `total` is Σ exp(shifted) and `shifted` is x − max(x). */
function rowsOf(graph: Rewriter, shifted: unknown, total: unknown): [Value, { axis: number }] | undefined {
  const [x, max] = operandsOf(graph, shifted, "sub") ?? [];
  const axis = axisOfReduction(graph, max, "max", x);
  const powers = callOf(graph, total, "reduce")?.args[0];
  const fits = axis !== undefined && operandsOf(graph, powers, "exp")?.[0] === shifted;
  return fits && axisOfReduction(graph, total, "sum", powers) === axis ? [x as Value, { axis }] : undefined;
}

const SOFTMAX: Rule = {
  name: "powers over their sum",
  on: ["div"],
  apply(node, graph) {
    const [powers, total] = operandsOf(graph, resultOf(node), "div") ?? [];
    const args = rowsOf(graph, operandsOf(graph, powers, "exp")?.[0], total);
    return args && graph.add(softmax, args, resultOf(node));
  },
};

const LOG_SOFTMAX: Rule = {
  name: "less the logarithm of the sum of powers",
  on: ["sub"],
  apply(node, graph) {
    const [shifted, logarithm] = operandsOf(graph, resultOf(node), "sub") ?? [];
    const args = rowsOf(graph, shifted, operandsOf(graph, logarithm, "log")?.[0]);
    return args && graph.add(logSoftmax, args, resultOf(node));
  },
};

/** Our softmax gives such a row zeros by itself. */
const EMPTY_ROWS: Rule = {
  name: "zeros for a row of nothing but −∞",
  on: ["select"],
  apply(node, graph) {
    const [test, zero, weights] = operandsOf(graph, resultOf(node), "select") ?? [];
    const normalized = callOf(graph, weights, "softmax");
    const [max, bound, comparison] = callOf(graph, test, "compare")?.args ?? [];
    if (!normalized || zero !== 0 || bound !== -Infinity || comparison !== "eq") return undefined;
    const x = normalized.args[0] as Value;
    const axis = axisOf(optionsOf(normalized).axis ?? -1, x);
    if (axis === undefined) return undefined;
    // The test may look at the mask that was added to the scores, whose axes end where theirs do.
    const tested = [x, ...(operandsOf(graph, x, "add") ?? [])].some(
      (it) => it instanceof Value && axisOfReduction(graph, max, "max", it) === axis - x.shape.length + it.shape.length,
    );
    return tested ? (weights as Value) : undefined;
  },
};

export const RECOGNIZE_SOFTMAX = rewriting("softmax", [SOFTMAX, LOG_SOFTMAX, EMPTY_ROWS]);
