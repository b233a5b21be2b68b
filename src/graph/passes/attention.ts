// Recognises softmax(scale·q·kᵀ + mask)·v, so that the scores are never stored.
import { isReal } from "../../core/dtypes.js";
import { attention } from "../../ops/attention/attention.js";
import { add } from "../../ops/elementwise/binary.js";
import { select } from "../../ops/elementwise/compare.js";
import { copy } from "../../ops/elementwise/copy.js";
import { unary } from "../../ops/elementwise/unary.js";
import { type Node, type Size, Value } from "../ir.js";
import type { Rewriter } from "../rewriter.js";
import { asScaled, eitherWay, operandsOf } from "./elementwise.js";
import { type Rule, rewriting } from "./pass.js";
import {
  callOf,
  hasOnly,
  isLastAxis,
  isNumber,
  isUsedOnce,
  optionsOf,
  redo,
  reshape,
  resultOf,
  sameSizes,
  sameType,
  soleCallOf,
  transpose,
} from "./values.js";

/** Any score is lost in a sum with this, so adding it hides a key just as putting it in the score's place does. */
const ABSORBING = -1e30;

/** The way from the product of queries and keys to a value. */
interface Scores {
  readonly product: Node;
  readonly scale: number;
  /** Each makes a tensor to add to the scaled scores, or with `asBool` may make one that is true where a key counts. */
  readonly masks: readonly ((asBool: boolean) => Value)[];
  /** The shape of the scores where the masks meet them. */
  readonly shape?: readonly Size[];
}

/** Steps back over conversions between floats, and over reshapes of the batch axes. */
function beneath(graph: Rewriter, value: Value): Value {
  const x = soleCallOf(graph, value, "copy", "reshape", "relayout")?.args[0] as Value | undefined;
  return x && isReal(x.dtype) && sameSizes(x.shape.slice(-2), value.shape.slice(-2)) ? beneath(graph, x) : value;
}

function hidingMask(graph: Rewriter, condition: Value, fill: number, keepsIf: boolean): Scores["masks"][number] {
  return (asBool) => {
    if (asBool && fill === -Infinity)
      return keepsIf ? condition : graph.add(unary, [condition, "logicalNot", {}], condition);
    return graph.add(select, [condition, ...(keepsIf ? [0, fill] : [fill, 0]), {}], {
      dtype: "f32",
      shape: condition.shape,
    });
  };
}

function scoresOf(graph: Rewriter, given: unknown, like: Value): Scores | undefined {
  if (!(given instanceof Value) || !sameType(given, like)) return undefined;
  const value = beneath(graph, given);
  if (!isUsedOnce(graph, value)) return undefined;
  const product = callOf(graph, value, "matmul");
  if (product) {
    const options = optionsOf(product);
    const scale = options.alpha ?? 1;
    return hasOnly(options, ["alpha"]) && isNumber(scale) ? { product, scale, masks: [] } : undefined;
  }
  const scaled = asScaled(graph, value);
  if (scaled) {
    const inner = scoresOf(graph, scaled.x, value);
    return inner?.masks.length === 0 ? { ...inner, scale: inner.scale * scaled.factor } : undefined;
  }
  const masked = (scores: unknown, mask: Scores["masks"][number]): Scores | undefined => {
    const inner = scoresOf(graph, scores, value);
    return inner && sameSizes(inner.shape ?? value.shape, value.shape)
      ? { ...inner, masks: [...inner.masks, mask], shape: value.shape }
      : undefined;
  };
  const [condition, ifTrue, ifFalse] = operandsOf(graph, value, "select") ?? [];
  if (condition instanceof Value) {
    const keepsIf = ifTrue instanceof Value;
    const fill = keepsIf ? ifFalse : ifTrue;
    if (!isNumber(fill) || !(fill <= ABSORBING) || (value.dtype !== "f32" && fill > -Infinity)) return undefined;
    // A hidden score loses any mask that came before, where a sum would keep it.
    const found = masked(keepsIf ? ifTrue : ifFalse, hidingMask(graph, condition, fill, keepsIf));
    return fill === -Infinity || found?.masks.length === 1 ? found : undefined;
  }
  return eitherWay(operandsOf(graph, value, "add"), (scores, mask) =>
    mask instanceof Value && isReal(mask.dtype) ? masked(scores, () => mask) : undefined,
  );
}

/** The softmax behind some weights. PyTorch exports a guard that turns the NaN of a row with no keys into zeros. */
function softmaxOf(graph: Rewriter, given: Value): Node | undefined {
  const weights = beneath(graph, given);
  const [test, zero, guarded] = (isUsedOnce(graph, weights) && operandsOf(graph, weights, "select")) || [];
  const check = soleCallOf(graph, test, "unary");
  const isGuard =
    zero === 0 && check?.args[1] === "isNaN" && check.args[0] === guarded && graph.users(guarded as Value).length === 2;
  const node = isGuard ? callOf(graph, guarded, "softmax") : soleCallOf(graph, weights, "softmax");
  return node && isLastAxis(optionsOf(node).axis ?? -1, resultOf(node)) ? node : undefined;
}

/** A tensor without the number that it was multiplied by, before or after its views. */
function unscaled(graph: Rewriter, value: Value): { x: Value; factor: number } {
  const view = soleCallOf(graph, value, "reshape", "permute");
  const inner = view && unscaled(graph, view.args[0] as Value);
  if (inner && inner.factor !== 1) return { x: redo(graph, view, view.args.with(0, inner.x)), factor: inner.factor };
  return (isUsedOnce(graph, value) && asScaled(graph, value)) || { x: value, factor: 1 };
}

function broadcast(a: readonly Size[], b: readonly Size[], whole: readonly Size[]): Size[] {
  const rank = Math.max(a.length, b.length);
  return whole
    .slice(whole.length - rank)
    .map((size, axis) => ([a, b].every((shape) => (shape.at(axis - rank) ?? 1) === 1) ? 1 : size));
}

function maskOf(graph: Rewriter, { masks, shape = [] }: Scores): Value | undefined {
  const sumOf = (a: Value, b: Value): Value =>
    graph.add(add, [...[a, b].map((it) => widened(graph, it, a.dtype === b.dtype)), {}], {
      dtype: a.dtype === b.dtype ? a.dtype : "f32",
      shape: broadcast(a.shape, b.shape, shape),
    });
  return masks.length === 0 ? undefined : masks.map((make) => make(masks.length === 1)).reduce(sumOf);
}

const widened = (graph: Rewriter, x: Value, stays: boolean): Value =>
  stays || x.dtype === "f32" ? x : graph.add(copy, [x, { dtype: "f32" }], { dtype: "f32", shape: x.shape });

const ATTENTION: Rule = {
  name: "softmax between two products",
  on: ["matmul"],
  apply(node, graph) {
    const result = resultOf(node);
    const [weights, v] = node.args as Value[];
    const softmax = hasOnly(optionsOf(node), []) ? softmaxOf(graph, weights) : undefined;
    const scores = softmax && scoresOf(graph, softmax.args[0], resultOf(softmax));
    if (!scores || (result.dtype === "f64" && scores.masks.length > 1)) return undefined;
    const [q, keys] = (scores.product.args.slice(0, 2) as Value[]).map((it) => unscaled(graph, it));
    const batchOf = ({ shape }: Value): readonly Size[] => shape.slice(0, -2);
    const batch = scores.shape?.slice(0, -2) ?? batchOf(q.x);
    const dim = q.x.shape.at(-1);
    if (
      [q.x, keys.x, v].some((it) => it.shape.length < 2 || it.dtype !== result.dtype) ||
      batch.length > 2 ||
      !isNumber(dim) ||
      dim === 0
    )
      return undefined;
    if (!sameSizes(batchOf(q.x), batchOf(keys.x)) || !sameSizes(batchOf(weights), batchOf(v))) return undefined;
    const heads = [1, 1, ...batch].slice(-2);
    const inHeads = (x: Value): Value => reshape(graph, x, [...heads, ...x.shape.slice(-2)]);
    const options = { scale: scores.scale * q.factor * keys.factor, mask: maskOf(graph, scores) };
    if (!Number.isFinite(Math.fround(options.scale))) return undefined;
    const type = { dtype: result.dtype, shape: [...heads, ...result.shape.slice(-2)] };
    return reshape(
      graph,
      graph.add(attention, [...[q.x, transpose(graph, keys.x), v].map(inHeads), options], type),
      result.shape,
    );
  },
};

export const RECOGNIZE_ATTENTION = rewriting("attention", [ATTENTION]);
