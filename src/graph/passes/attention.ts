// Recognises softmax(scale·q·kᵀ + mask)·v, so that the scores are never stored.
import { isReal } from "../../core/dtypes.js";
import { attention } from "../../ops/attention/attention.js";
import { MAX_GPU_HEAD_SIZE } from "../../ops/attention/options.js";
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
  sourceOf,
  transpose,
} from "./values.js";

/** Any score is lost in a sum with this, so adding it hides a key just as putting it in the score's place does. */
const ABSORBING = -1e30;

/** Exporters put a few calls between a product and its softmax. The search goes no further back than this. */
const MAX_DEPTH = 8;

/** The way from the product of queries and keys to a value. */
interface Scores {
  readonly product: Node;
  readonly scale: number;
  readonly softcap?: number;
  /** Each makes a tensor to add to the scaled scores, or with `asBool` may make one that is true where a key counts. */
  readonly masks: readonly ((asBool: boolean) => Value)[];
  /** The shape of the scores where the masks meet them. */
  readonly shape?: readonly Size[];
}

/** Steps back over conversions between floats, and over reshapes of the batch axes. */
function beneath(graph: Rewriter, value: Value, depth = 0): Value {
  const x = soleCallOf(graph, value, "copy", "reshape", "relayout")?.args[0] as Value | undefined;
  const fits = x && isReal(x.dtype) && sameSizes(x.shape.slice(-2), value.shape.slice(-2));
  return fits && depth < MAX_DEPTH ? beneath(graph, x, depth + 1) : value;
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

function scoresOf(graph: Rewriter, given: unknown, like: Value, depth = 0): Scores | undefined {
  if (depth > MAX_DEPTH || !(given instanceof Value) || !sameType(given, like)) return undefined;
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
    // c·tanh(s) is the score c·s, capped at c.
    const capped = scaled.factor > 0 && isUsedOnce(graph, scaled.x) ? operandsOf(graph, scaled.x, "tanh") : undefined;
    const inner = scoresOf(graph, capped?.[0] ?? scaled.x, value, depth + 1);
    if (inner?.masks.length !== 0 || inner.softcap) return undefined;
    return { ...inner, scale: inner.scale * scaled.factor, softcap: capped && scaled.factor };
  }
  const masked = (scores: unknown, mask: Scores["masks"][number]): Scores | undefined => {
    const inner = scoresOf(graph, scores, value, depth + 1);
    return inner && sameSizes(inner.shape ?? value.shape, value.shape)
      ? { ...inner, masks: [...inner.masks, mask], shape: value.shape }
      : undefined;
  };
  const [condition, ifTrue, ifFalse] = operandsOf(graph, value, "select") ?? [];
  if (condition instanceof Value) {
    const keepsIf = ifTrue instanceof Value;
    const fill = keepsIf ? ifFalse : ifTrue;
    if (!isNumber(fill) || !(fill <= ABSORBING) || (value.dtype !== "f32" && fill > -Infinity)) return undefined;
    // Broadcast by attention itself, the mask takes no memory for each head.
    const unexpanded = sourceOf(graph, condition, "expand") ?? condition;
    // A hidden score loses any mask that came before, where a sum would keep it.
    const found = masked(keepsIf ? ifTrue : ifFalse, hidingMask(graph, unexpanded, fill, keepsIf));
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
    zero === 0 && check?.args[1] === "isNaN" && check.args[0] === guarded && graph.countUsers(guarded as Value) === 2;
  const node = isGuard ? callOf(graph, guarded, "softmax") : soleCallOf(graph, weights, "softmax");
  return node && isLastAxis(optionsOf(node).axis ?? -1, resultOf(node)) ? node : undefined;
}

/** A tensor without the number that it was multiplied by, before or after its views. */
function unscaled(graph: Rewriter, value: Value, depth = 0): { x: Value; factor: number } {
  const view = depth < MAX_DEPTH ? soleCallOf(graph, value, "reshape", "permute") : undefined;
  const inner = view && unscaled(graph, view.args[0] as Value, depth + 1);
  if (inner && inner.factor !== 1) return { x: redo(graph, view, view.args.with(0, inner.x)), factor: inner.factor };
  return (isUsedOnce(graph, value) && asScaled(graph, value)) || { x: value, factor: 1 };
}

/** The sum of two masks for scores of that shape. */
function addMasks(graph: Rewriter, a: Value, b: Value, scores: readonly Size[]): Value {
  const dtype = a.dtype === b.dtype ? a.dtype : "f32";
  const rank = Math.max(a.shape.length, b.shape.length);
  const shape = scores.slice(scores.length - rank).map((whole, axis) => {
    const sizes = new Set([a, b].map((it) => it.shape.at(axis - rank) ?? 1).filter((size) => size !== 1));
    return sizes.size > 1 ? whole : ([...sizes][0] ?? 1);
  });
  const converted = (x: Value): Value =>
    x.dtype === dtype ? x : graph.add(copy, [x, { dtype }], { dtype, shape: x.shape });
  return graph.add(add, [converted(a), converted(b), {}], { dtype, shape });
}

function maskOf(graph: Rewriter, { masks, shape = [] }: Scores): Value | undefined {
  if (masks.length === 0) return undefined;
  return masks.map((make) => make(masks.length === 1)).reduce((a, b) => addMasks(graph, a, b, shape));
}

const batchOf = (shape: readonly Size[]): readonly Size[] => shape.slice(0, -2);

/** Whether `attention` takes heads of these sizes on the graph's device. */
function takesHeads({ device }: Rewriter, q: Value, v: Value): boolean {
  const limit = device.kind === "cpu" ? Infinity : MAX_GPU_HEAD_SIZE;
  return [q, v].every(({ shape }) => {
    const size = shape.at(-1);
    return shape.length >= 2 && isNumber(size) && size > 0 && size <= limit;
  });
}

const ATTENTION: Rule = {
  name: "softmax between two products",
  on: ["matmul"],
  apply(node, graph) {
    const result = resultOf(node);
    const [weights, v] = node.args as Value[];
    const softmax = hasOnly(optionsOf(node), []) ? softmaxOf(graph, weights) : undefined;
    const scores = softmax && scoresOf(graph, softmax.args[0], resultOf(softmax));
    if (!scores || (result.dtype === "f64" && scores.masks.length > 1)) return undefined;
    const factors = (scores.product.args.slice(0, 2) as Value[]).map((it) => unscaled(graph, it));
    const [q, keys] = factors.map(({ x }) => x);
    const scale = scores.scale * factors[0].factor * factors[1].factor;
    const batch = batchOf(scores.shape ?? q.shape);
    if (q.dtype !== v.dtype || keys.shape.length < 2 || !takesHeads(graph, q, v)) return undefined;
    if (batch.length > 2 || !Number.isFinite(Math.fround(scale))) return undefined;
    if (!sameSizes(batchOf(q.shape), batchOf(keys.shape)) || !sameSizes(batchOf(weights.shape), batchOf(v.shape)))
      return undefined;
    const heads = [1, 1, ...batch].slice(-2);
    const inHeads = ({ shape }: Value): Size[] => [...heads, ...shape.slice(-2)];
    const operands = [q, transpose(graph, keys), v].map((it) => reshape(graph, it, inHeads(it)));
    const options = { scale, softcap: scores.softcap, mask: maskOf(graph, scores) };
    const context = graph.add(attention, [...operands, options], { dtype: result.dtype, shape: inHeads(result) });
    return reshape(graph, context, result.shape);
  },
};

export const RECOGNIZE_ATTENTION = rewriting("attention", [ATTENTION]);
