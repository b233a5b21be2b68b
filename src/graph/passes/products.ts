// Products with constant weights: their weights are packed once, and those that share an input run as one.
import { isReal, sizeOf } from "../../core/dtypes.js";
import { product } from "../../core/integers.js";
import { gatedLinear, linear } from "../../ops/matmul/linear.js";
import { concat } from "../../ops/shaping/concat.js";
import { ZEROS } from "../../runtime/operator/creation.js";
import { SLICE } from "../../runtime/operator/views.js";
import { type Node, Value } from "../ir.js";
import { keyOf } from "../key.js";
import type { Rewriter } from "../rewriter.js";
import { eitherWay, operandsOf } from "./elementwise.js";
import { type Rule, rewriting } from "./pass.js";
import { hasOnly, isNumber, optionsOf, resultOf, soleCallOf, transpose } from "./values.js";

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
      const [gateKey, upKey] = [
        [gate.args[1], options],
        [up.args[1], optionsOf(up)],
      ].map((it) => keyOf(it, ({ type }) => type));
      if (
        activation === undefined ||
        (applied && "activation" in optionsOf(gate)) ||
        !hasOnly(options, ["precision"]) ||
        gateKey !== upKey
      )
        return undefined;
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
  if (
    !(weight instanceof Value && isReal(weight.dtype) && weight.shape.every(isNumber)) ||
    !hasOnly(options, ["activation", "precision"])
  )
    return undefined;
  if (!node.inputs.slice(1).every((it) => graph.isConstant(it)) || (bias instanceof Value && bias.dtype !== x.dtype))
    return undefined;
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
    const layers = [node, ...graph.users(x).filter((it) => it !== node && kindOf(graph, it, x) === kind)].filter(
      (layer) => {
        bytes += product(weightOf(layer).shape as number[]) * sizeOf(dtype);
        return bytes <= MAX_JOINED_BYTES;
      },
    );
    if (layers.length < 2) return undefined;
    const widths = layers.map((layer) => weightOf(layer).shape[0] as number);
    const width = widths.reduce((a, b) => a + b);
    const weight = graph.add(concat, [layers.map(weightOf), {}], { dtype, shape: [width, shape[1]] });
    const zeros = (i: number): Value => {
      const spec = { shape: [widths[i]], dtype: x.dtype, layout: "contiguous" };
      return graph.add(ZEROS, [graph.device, spec], spec);
    };
    const biases = layers.map((layer) => optionsOf(layer).bias);
    const bias = biases.some(Boolean)
      ? graph.add(concat, [biases.map((it, i) => it ?? zeros(i)), {}], { dtype: x.dtype, shape: [width] })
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
