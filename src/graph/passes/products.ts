// Products with constant weights: their weights are packed once, and those that share an input run as one.
import { isReal, sizeOf } from "../../core/dtypes.js";
import { product } from "../../core/integers.js";
import { gatedLinear, linear } from "../../ops/matmul/linear.js";
import { concat } from "../../ops/shaping/concat.js";
import { SLICE } from "../../runtime/operator/views.js";
import { type Node, Value } from "../ir.js";
import { keyOf } from "../key.js";
import type { Rewriter } from "../rewriter.js";
import { eitherWay, operandsOf } from "./elementwise.js";
import { type Rule, rewriting } from "./pass.js";
import { hasOnly, isNumber, type Options, optionsOf, resultOf, soleCallOf, transpose, zeros } from "./values.js";

/** Joining copies the weights. Beyond this size a launch saved is not worth that memory. */
const MAX_JOINED_BYTES = 32 * 2 ** 20;

const CONSTANT_FACTOR: Rule = {
  name: "a product with a constant matrix",
  on: ["matmul"],
  apply(node, graph) {
    const [x, matrix] = node.args as Value[];
    const { alpha = 1, beta = 1, addend, ...options } = optionsOf(node);
    if (graph.isConstant(x) || !graph.isConstant(matrix) || matrix.shape.length !== 2 || alpha !== 1 || beta !== 1)
      return undefined;
    return graph.add(linear, [x, transpose(graph, matrix), { ...options, residual: addend }], resultOf(node));
  },
};

export const CONSTANT_WEIGHTS = rewriting("constant weights", [CONSTANT_FACTOR]);

const GATED: Rule = {
  name: "a gated pair",
  on: ["mul", "swiglu"],
  apply(node, graph) {
    const result = resultOf(node);
    const pair = (first: unknown, second: unknown, applied?: string): Value | undefined => {
      const [gate, up] = [first, second].map((it) => soleCallOf(graph, it, "linear"));
      if (!gate || !up || gate.args[0] !== up.args[0]) return undefined;
      const { activation = applied, ...options } = optionsOf(gate);
      if (activation === undefined || (applied && "activation" in optionsOf(gate))) return undefined;
      const formOf = (layer: Node, rest: Options): string => keyOf([layer.args[1], rest], ({ type }) => type);
      if (!hasOnly(options, ["precision"]) || formOf(gate, options) !== formOf(up, optionsOf(up))) return undefined;
      return graph.add(gatedLinear, [gate.args[0], gate.args[1], up.args[1], { ...options, activation }], result);
    };
    if (node.operation.name === "swiglu") return pair(node.args[0], node.args[1], "silu");
    return eitherWay(operandsOf(graph, result, "mul"), pair);
  },
};

export const GATED_PAIRS = rewriting("gated pairs", [GATED]);

/** What layers must have in common to be joined, if this one can be. */
function kindOf(graph: Rewriter, node: Node, x: Value): string | undefined {
  if (graph.isFrozen(node) || node.operation.name !== "linear" || node.args[0] !== x) return undefined;
  const weight = node.args[1];
  const { bias, ...options } = optionsOf(node);
  if (!(weight instanceof Value && isReal(weight.dtype) && weight.shape.every(isNumber))) return undefined;
  if (!hasOnly(options, ["activation", "precision"]) || (bias instanceof Value && bias.dtype !== x.dtype))
    return undefined;
  if (!node.inputs.slice(1).every((it) => graph.isConstant(it))) return undefined;
  return `${weight.dtype} ${options.activation} ${options.precision}`;
}

const SHARED_INPUT: Rule = {
  name: "layers that share an input",
  on: ["linear"],
  apply(node, graph) {
    const x = node.args[0] as Value;
    const kind = kindOf(graph, node, x);
    if (kind === undefined) return undefined;
    const weightOf = (layer: Node): Value => layer.args[1] as Value;
    const { dtype, shape } = weightOf(node);
    let bytes = 0;
    const hasRoom = (layer: Node): boolean => {
      bytes += product(weightOf(layer).shape as number[]) * sizeOf(dtype);
      return bytes <= MAX_JOINED_BYTES;
    };
    const others = graph.users(x).filter((it) => it !== node && kindOf(graph, it, x) === kind);
    const layers = [node, ...others].filter(hasRoom);
    if (layers.length < 2) return undefined;
    const widths = layers.map((layer) => weightOf(layer).shape[0] as number);
    const width = widths.reduce((a, b) => a + b);
    const weight = graph.add(concat, [layers.map(weightOf), {}], { dtype, shape: [width, shape[1]] });
    const biasOf = (layer: Node, i: number): unknown =>
      optionsOf(layer).bias ?? zeros(graph, { dtype: x.dtype, shape: [widths[i]] });
    const bias = layers.some((layer) => optionsOf(layer).bias)
      ? graph.add(concat, [layers.map(biasOf), {}], { dtype: x.dtype, shape: [width] })
      : undefined;
    const joined = graph.add(linear, [x, weight, { ...optionsOf(node), bias }], {
      dtype: x.dtype,
      shape: x.shape.with(-1, width),
    });
    let start = 0;
    const parts = layers.map((layer, i) => {
      start += widths[i];
      return graph.add(SLICE, [joined, -1, start - widths[i], start, 1], resultOf(layer));
    });
    for (const [i, layer] of layers.entries()) if (i > 0) graph.replace(resultOf(layer), parts[i]);
    return parts[0];
  },
};

export const SHARED_INPUTS = rewriting("shared inputs", [SHARED_INPUT]);
