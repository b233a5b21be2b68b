// Recognises layer norm and RMSNorm where they are written out, and joins them with what stands around them.
import { isReal } from "../../core/dtypes.js";
import { addLayerNorm, addRmsNorm, layerNorm, rmsNorm } from "../../ops/norm/rows.js";
import { Value } from "../ir.js";
import type { Rewriter } from "../rewriter.js";
import { eitherWay, type Operand, operandsOf, termOf } from "./elementwise.js";
import { type Rule, rewriting } from "./pass.js";
import {
  hasOnly,
  isLastAxis,
  isNumber,
  isPerChannel,
  optionsOf,
  redo,
  reductionOf,
  reshape,
  resultOf,
  sameType,
  soleCallOf,
  withOptions,
} from "./values.js";

const NORMS = ["layerNorm", "rmsNorm"];

/** The tensor whose rows `value` is this reduction of. */
function reduced(graph: Rewriter, value: unknown, reduction: string): Value | undefined {
  const found = reductionOf(graph, value, reduction);
  return found && isReal(found.x.dtype) && isLastAxis(found.axis, found.x) ? found.x : undefined;
}

/** The x of x − mean(x). */
function uncentred(graph: Rewriter, value: unknown): Value | undefined {
  const [x, mean] = operandsOf(graph, value, "sub") ?? [];
  return x instanceof Value && reduced(graph, mean, "mean") === x ? x : undefined;
}

function isMeanSquareOf(graph: Rewriter, value: Operand, x: Value): boolean {
  const squares = reduced(graph, value, "mean");
  const factors = operandsOf(graph, squares, "square") ?? operandsOf(graph, squares, "mul");
  if (factors) return factors.every((factor) => factor === x);
  const source = reduced(graph, value, "variance");
  return source !== undefined && source === uncentred(graph, x);
}

/** The y of 1 / √y. */
function underInverseRoot(graph: Rewriter, value: Operand): Operand | undefined {
  const [one, divisor] = operandsOf(graph, value, "div") ?? [];
  const root = one === 1 ? divisor : operandsOf(graph, value, "reciprocal")?.[0];
  return (operandsOf(graph, value, "rsqrt") ?? operandsOf(graph, root, "sqrt"))?.[0];
}

const NORMALIZE: Rule = {
  name: "x over its root mean square",
  on: ["mul", "div"],
  apply(node, graph) {
    const result = resultOf(node);
    const normOf = (x: Operand, radicand: Operand | undefined): Value | undefined => {
      if (!(x instanceof Value)) return undefined;
      const eps = eitherWay(operandsOf(graph, radicand, "add"), (a, b) =>
        isNumber(b) && isMeanSquareOf(graph, a, x) ? b : undefined,
      );
      if (eps === undefined || !(eps > 0 && eps < Infinity)) return undefined;
      const source = uncentred(graph, x);
      return graph.add(source ? layerNorm : rmsNorm, [source ?? x, { eps }], result);
    };
    const [x, root] = operandsOf(graph, result, "div") ?? [];
    if (x !== undefined) return normOf(x, operandsOf(graph, root, "sqrt")?.[0]);
    return eitherWay(operandsOf(graph, result, "mul"), (a, b) => normOf(a, underInverseRoot(graph, b)));
  },
};

const AFFINE: Rule = {
  name: "a norm's weight and bias",
  on: ["mul", "add"],
  apply(node, graph) {
    const result = resultOf(node);
    const isWeight = node.operation.name === "mul";
    return eitherWay(operandsOf(graph, result, node.operation.name), (normed, parameter) => {
      const norm = soleCallOf(graph, normed, ...(isWeight ? NORMS : ["layerNorm"]));
      if (!norm || !hasOnly(optionsOf(norm), isWeight ? ["eps"] : ["eps", "weight"])) return undefined;
      if (!isPerChannel(parameter, normed as Value, (normed as Value).shape.length - 1)) return undefined;
      return withOptions(graph, norm, {
        [isWeight ? "weight" : "bias"]: reshape(graph, parameter, result.shape.slice(-1)),
      });
    });
  },
};

/** A norm computes in f32 anyway. */
const NARROW: Rule = {
  name: "a norm between two conversions",
  on: ["copy"],
  apply(node, graph) {
    const result = resultOf(node);
    const norm = soleCallOf(graph, node.args[0], ...NORMS);
    const wide = norm?.args[0] as Value | undefined;
    const term = termOf(graph.producer(wide));
    const x = term?.name === "copy" ? (term.operands[0] as Value) : undefined;
    const fits = norm && x && wide?.dtype === "f32" && sameType(x, result) && isReal(x.dtype);
    return fits ? redo(graph, norm, norm.args.with(0, x), result) : undefined;
  },
};

export const RECOGNIZE_NORMS = rewriting("norms", [NORMALIZE, AFFINE, NARROW]);

const AFTER_ADD: Rule = {
  name: "a residual add before a norm",
  on: NORMS,
  apply(node, graph) {
    const [sum, ...parameters] = node.inputs;
    const terms = operandsOf(graph, sum, "add");
    if (!terms?.every((it) => it instanceof Value && sameType(it, sum))) return undefined;
    // A parameter that was computed from the sum would make a cycle.
    if (!parameters.every((it) => graph.isConstant(it))) return undefined;
    const fused = node.operation.name === "layerNorm" ? addLayerNorm : addRmsNorm;
    const [output, newSum] = graph.addSeveral(fused, [...terms, optionsOf(node)], [sum, sum]);
    graph.replace(sum, newSum);
    return output;
  },
};

export const RESIDUAL_NORMS = rewriting("residual norms", [AFTER_ADD]);
