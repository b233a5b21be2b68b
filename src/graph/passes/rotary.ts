// Recognises rotary position embeddings, which exporters write with slices, a concatenation and two products.
import { applyRotary } from "../../ops/attention/rope/apply-rotary.js";
import { Value } from "../ir.js";
import type { Rewriter } from "../rewriter.js";
import { eitherWay, type Operand, operandsOf } from "./elementwise.js";
import { type Rule, rewriting } from "./pass.js";
import {
  callOf,
  isLastAxis,
  isNumber,
  optionsOf,
  resultOf,
  sameSizes,
  sameType,
  soleCallOf,
  sourceOf,
} from "./values.js";

type Style = "half" | "interleaved";

/** The tensor of which `value` holds the first (0) or the second (1) element of every pair. */
function pairedFrom(graph: Rewriter, value: unknown, member: number, style: Style): Value | undefined {
  const node = callOf(graph, value, "slice");
  if (!node) return undefined;
  const [x, axis, start, , step] = node.args as [Value, ...unknown[]];
  const dim = x.shape.at(-1);
  if (!isNumber(dim) || dim === 0 || !isNumber(start)) return undefined;
  if (!isLastAxis(axis, x) || resultOf(node).shape.at(-1) !== dim / 2) return undefined;
  const fits =
    style === "half" ? step === 1 && (start + dim) % dim === (member * dim) / 2 : step === 2 && start === member;
  return fits ? x : undefined;
}

/** The two tensors that `value` joins along its last axis. */
function halvesOf(graph: Rewriter, value: unknown): readonly Value[] | undefined {
  const node = callOf(graph, value, "concat");
  const parts = node?.args[0] as Value[] | undefined;
  const fits = node && parts?.length === 2 && parts.every(({ dtype }) => dtype === resultOf(node).dtype);
  return fits && isLastAxis(optionsOf(node).axis ?? 0, resultOf(node)) ? parts : undefined;
}

/** Whether `value` is x with each pair (a, b) turned into (−b, a). */
function isQuarterTurn(graph: Rewriter, value: Operand, x: Value, style: Style): boolean {
  // Interleaved pairs are stacked along a new last axis, and flattened again.
  const unstacked = (part: unknown): unknown => {
    const source = sourceOf(graph, part, "reshape");
    return source && sameSizes([...source.shape, 1], (part as Value).shape) ? source : undefined;
  };
  const halves = halvesOf(graph, style === "half" ? value : sourceOf(graph, value, "reshape")) ?? [];
  const [negated, first] = style === "half" ? halves : halves.map(unstacked);
  const second = operandsOf(graph, negated, "neg")?.[0];
  return (
    sameType(value as Value, x) && pairedFrom(graph, first, 0, style) === x && pairedFrom(graph, second, 1, style) === x
  );
}

const isTable = (table: Operand, like: Value): table is Value =>
  table instanceof Value && table.shape.at(-1) === like.shape.at(-1);

const WHOLE: Rule = {
  name: "x·cos + turned(x)·sin",
  on: ["add"],
  apply(node, graph) {
    const result = resultOf(node);
    const rotation = (x: Operand, cos: Operand, turned: Operand, sin: Operand): Value | undefined => {
      if (!(x instanceof Value && turned instanceof Value)) return undefined;
      if (!sameType(x, result) || !isTable(cos, x) || !isTable(sin, x)) return undefined;
      const style = (["half", "interleaved"] as const).find((it) => isQuarterTurn(graph, turned, x, it));
      return style && graph.add(applyRotary, [x, cos, sin, { style }], result);
    };
    return eitherWay(operandsOf(graph, result, "add"), (straight, across) =>
      eitherWay(operandsOf(graph, straight, "mul"), (x, cos) =>
        eitherWay(operandsOf(graph, across, "mul"), (turned, sin) => rotation(x, cos, turned, sin)),
      ),
    );
  },
};

const BY_HALVES: Rule = {
  name: "[a·cos − b·sin, b·cos + a·sin]",
  on: ["concat"],
  apply(node, graph) {
    const result = resultOf(node);
    const [low, high] = halvesOf(graph, result) ?? [];
    const [plus, minus] = operandsOf(graph, low, "sub") ?? [];
    const isProduct = (value: Operand, a: Operand, b: Operand): boolean =>
      eitherWay(operandsOf(graph, value, "mul"), (p, q) => (p === a && q === b) || undefined) === true;
    return eitherWay(operandsOf(graph, plus, "mul"), (a, cos) =>
      eitherWay(operandsOf(graph, minus, "mul"), (b, sin) => {
        const x = pairedFrom(graph, a, 0, "half");
        if (!x || pairedFrom(graph, b, 1, "half") !== x || !sameType(x, result)) return undefined;
        if (!isTable(cos, a as Value) || !isTable(sin, a as Value)) return undefined;
        const fits = eitherWay(
          operandsOf(graph, high, "add"),
          (p, q) => (isProduct(p, b, cos) && isProduct(q, a, sin)) || undefined,
        );
        return fits && graph.add(applyRotary, [x, cos, sin, {}], result);
      }),
    );
  },
};

/** GPT-J, GPT-NeoX and Phi rotate only the first part of each head. */
const PARTIAL: Rule = {
  name: "a rotated part beside the rest",
  on: ["concat"],
  apply(node, graph) {
    const result = resultOf(node);
    const [rotated, rest] = halvesOf(graph, result) ?? [];
    const rotation = soleCallOf(graph, rotated, "applyRotary");
    const x = sourceOf(graph, rest, "slice");
    if (!rotation || !x || !sameType(x, result) || "rotaryDim" in optionsOf(rotation)) return undefined;
    const rotaryDim = rotated.shape.at(-1);
    const startsAt = (part: unknown, wanted: number): boolean => {
      const [source, axis, start, , step] = callOf(graph, part, "slice")?.args ?? [];
      return source === x && isLastAxis(axis, x) && start === wanted && step === 1;
    };
    const [first, cos, sin] = rotation.args;
    if (!isNumber(rotaryDim) || rotaryDim === 0 || !startsAt(first, 0) || !startsAt(rest, rotaryDim)) return undefined;
    return graph.add(applyRotary, [x, cos, sin, { ...optionsOf(rotation), rotaryDim }], result);
  },
};

export const ROTARY = rewriting("rotary", [WHOLE, BY_HALVES, PARTIAL]);
