// Pairs depthwise with pointwise convolutions, and chooses the layout for all of a graph's convolutions.
import { remember } from "../../core/collections.js";
import { separableConv } from "../../ops/conv/separable/separable.js";
import type { Value } from "../ir.js";
import { RELAYOUT } from "../movement.js";
import { type Pass, type Rule, rewriting } from "./pass.js";
import { hasOnly, isNumber, type Options, optionsOf, redo, resultOf, soleCallOf } from "./values.js";

const STAGE = ["bias", "batchNorm", "activation"];
const GEOMETRY = ["stride", "padding", "dilation", "groups"];

const allAre = (value: unknown, wanted: number): boolean => [value ?? wanted].flat(2).every((it) => it === wanted);

const stageOf = ({ bias, batchNorm, activation }: Options): Options => ({ bias, batchNorm, activation });

const SEPARABLE: Rule = {
  name: "depthwise, then pointwise",
  on: ["conv"],
  apply(node, graph) {
    const [middle, weight] = node.args as Value[];
    const second = optionsOf(node);
    const isUnpadded = typeof second.padding === "string" || allAre(second.padding, 0);
    const isPointwise =
      allAre(weight.shape.slice(2), 1) && isUnpadded && allAre(second.stride, 1) && allAre(second.groups, 1);
    const depthwise =
      isPointwise && hasOnly(second, [...GEOMETRY, ...STAGE, "precision"]) && soleCallOf(graph, middle, "conv");
    if (!depthwise) return undefined;
    const [x, filters] = depthwise.args as Value[];
    const first = optionsOf(depthwise);
    const { stride, padding, dilation, groups } = first;
    if (
      !hasOnly(first, [...GEOMETRY, ...STAGE]) ||
      !isNumber(groups) ||
      groups < 2 ||
      groups !== x.shape[1] ||
      filters.shape[0] === 0
    )
      return undefined;
    const options = {
      stride,
      padding,
      dilation,
      depthwise: stageOf(first),
      pointwise: stageOf(second),
      precision: second.precision,
    };
    return graph.add(separableConv, [x, filters, weight, options], resultOf(node));
  },
};

export const SEPARABLE_PAIRS = rewriting("separable pairs", [SEPARABLE]);

/**
 * The fast kernels want the channels innermost. Every operator keeps the layout of its input, so only the first
 * convolution of a chain gets a real copy. One convolution alone would not pay for the way there and back.
 */
export const LAYOUT: Pass = {
  name: "layout",
  run(graph) {
    const names = ["conv", "separableConv", "convTranspose"];
    const convolutions = new Set(
      graph
        .sorted()
        .filter(
          (node) => names.includes(node.operation.name) && !graph.isFrozen(node) && !graph.isConstant(resultOf(node)),
        ),
    );
    if (convolutions.size < 2) return;
    const converted = new Map<Value, Value>();
    const channelsLast = (x: Value): Value =>
      remember(converted, x, () => graph.add(RELAYOUT, [x, "channels-last"], x));
    graph.sweep((node) => {
      if (!convolutions.has(node)) return;
      const [x, weight] = node.args as Value[];
      // The CPU packs weights into a form of its own, and a GPU reads them as they are.
      const isRead = graph.device.kind !== "cpu" && node.operation.name === "conv" && graph.isConstant(weight);
      const args = node.args.with(0, channelsLast(x)).with(1, isRead ? channelsLast(weight) : weight);
      const result = redo(graph, node, args);
      converted.set(result, result);
      graph.replace(resultOf(node), result);
    });
  },
};
