// What every attention node comes down to: one call of `attention`, or its steps one by one where that cannot serve.

import { sizeOf } from "../../../core/dtypes.js";
import { fail } from "../../../core/errors.js";
import { checkSizes } from "../../../engines/checks.js";
import { formula } from "../../../engines/formula/trace.js";
import { attention } from "../../../ops/attention/attention.js";
import { MAX_GPU_HEAD_SIZE } from "../../../ops/attention/options.js";
import { cast, iota, reshape } from "../../../ops/composite.js";
import { compare, select } from "../../../ops/elementwise/compare.js";
import { map } from "../../../ops/elementwise/map.js";
import { matmul } from "../../../ops/matmul/matmul.js";
import { reduce } from "../../../ops/reduce/reduce.js";
import { softmax } from "../../../ops/softmax/softmax.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Attributes } from "../../attributes.js";
import type { Call } from "../../call.js";
import { widen } from "../common/tensors.js";
import type { Heads } from "./heads.js";

/** A cap of zero stands for none. */
export function softcapOf(node: Attributes): number | undefined {
  const softcap = node.float("softcap", 0);
  return softcap > 0 ? softcap : undefined;
}

/** A scale of zero stands for the default. */
export const scaleOf = (call: Call): number | undefined => call.float("scale", 0) || undefined;

/** The stages of the scores, in the order that `qk_matmul_output_mode` numbers them. */
export const STAGES = ["scaled", "capped", "masked", "weights"] as const;

export interface Pattern {
  readonly scale?: number;
  readonly softcap?: number;
  /** `bool`, or added to the scores. It broadcasts to `[batch, heads, queries, keys]`. */
  readonly mask?: Tensor;
  /** `[batch]`: how many keys each sequence has. */
  readonly lengths?: Tensor;
  /** The key on the first query's diagonal. By default the last query's diagonal is at the sequence's last key. */
  readonly offset?: number;
  /** How many keys a query sees on each side of its diagonal. Default: all. */
  readonly left?: number;
  readonly right?: number;
  /** What the keys outside those bounds get in place of the mask's bias. Default −∞. */
  readonly hidden?: number;
  /** `[heads]`, or one number: a score that counts in the softmax, and has no value. */
  readonly sink?: Tensor | number;
  /** Asks for the scores as well, which must then be stored. */
  readonly stage?: (typeof STAGES)[number];
}

export interface Attended {
  /** `[batch, heads, queries, dim]` */
  readonly output: Tensor;
  readonly scores?: Tensor;
}

type Band = { readonly causal?: boolean | "top-left"; readonly window?: readonly [number, number] };

/** A query's diagonal is the key at `query + shift`, counted from the sequence's end if `isEndAligned` is 1. */
const BAND_BIAS = formula((bias, query, key, length, shift, isEndAligned, left, right, hidden) => {
  const distance = key.sub(length.mul(isEndAligned).add(query).add(shift));
  return distance.le(right).and(distance.neg().le(left)).and(key.lt(length)).select(bias, hidden);
});
const CAP = formula((score, cap) => score.div(cap).tanh().mul(cap));
const ADD_BIAS = formula((score, bias) => bias.eq(-Infinity).select(bias, score.add(bias)));
/** The softmax of a query that sees no key is NaN. */
const UNLESS_HIDDEN = formula((weight, bias) => bias.eq(-Infinity).select(0, weight));
/** A sink adds exp(sink) to the softmax's denominator, which scales a whole row. */
const RESCALE_FOR_SINK = formula((x, logSumExp, sink) => x.mul(logSumExp.sub(sink).sigmoid()));

/** The pattern's band as options of `attention`, unless only a mask can say it. */
function bandOf([q, k]: Heads, pattern: Pattern): Band | undefined {
  const { lengths, offset, left = Infinity, right = Infinity, hidden = -Infinity } = pattern;
  if (left === Infinity && right === Infinity) return {};
  if (hidden !== -Infinity) return undefined;
  if (offset === undefined) return { window: [left, right] };
  if (offset === 0 && right === 0) return { causal: "top-left", window: [left, 0] };
  const shift = k.shape[2] - q.shape[2] - offset;
  return !lengths && left + shift >= 0 && right >= shift ? { window: [left + shift, right - shift] } : undefined;
}

/** The mask, the band and the lengths as one additive mask. */
function biasOf([q, k]: Heads, pattern: Pattern): Tensor {
  const { mask, lengths, offset, left = Infinity, right = Infinity, hidden = -Infinity } = pattern;
  const [batch, , queries] = q.shape;
  const keys = k.shape[2];
  const bias = mask?.dtype === "bool" ? select(mask, 0, -Infinity) : mask;
  const places = [iota(q.device, [queries, 1], "i32"), iota(q.device, [keys], "i32")];
  const diagonal = offset === undefined ? [-queries, 1] : [offset, 0];
  const length = lengths ? reshape(lengths, [batch, 1, 1, 1]) : keys;
  return map([bias ? widen(bias) : 0, ...places, length, ...diagonal, left, right, hidden], BAND_BIAS);
}

function rescaleForSink(x: Tensor, logSumExp: Tensor, sink: Tensor | number): Tensor {
  const perHead = typeof sink === "number" ? sink : reshape(sink, [x.shape[1], 1, 1]);
  return map([x, reshape(logSumExp, x.shape.with(3, 1)), perHead], RESCALE_FOR_SINK);
}

function attendFused(heads: Heads, pattern: Pattern): Tensor {
  const { scale, softcap, mask, lengths, sink } = pattern;
  const band = bandOf(heads, pattern);
  const options = { scale, softcap, kvLengths: lengths, mask: band ? mask : biasOf(heads, pattern), ...band };
  if (sink === undefined) return attention(...heads, options);
  const { output, logSumExp } = attention(...heads, { ...options, returnLogSumExp: true });
  return rescaleForSink(output, logSumExp, sink);
}

function attendInSteps(heads: Heads, pattern: Pattern): Attended {
  const [q, k, v] = heads.map(widen);
  const [batch, queryHeads, queries, dim] = q.shape;
  const [, keyHeads, keys, valueDim] = v.shape;
  const { scale = 1 / Math.sqrt(dim), softcap, lengths, sink, stage } = pattern;
  const shape = [batch, queryHeads, queries, keys];
  /** The queries of the heads that share keys are the rows of one product. */
  const grouped = (x: Tensor): Tensor => reshape(x, [batch, keyHeads, (queryHeads / keyHeads) * queries, x.shape[3]]);

  const bias = biasOf(heads, pattern).expand(shape);
  const scaled = reshape(matmul(grouped(q), k.permute([0, 1, 3, 2]), { alpha: scale }), shape);
  const capped = softcap === undefined ? scaled : map([scaled, softcap], CAP);
  const masked = map([capped, bias], ADD_BIAS);
  const probabilities = map([softmax(masked), bias], UNLESS_HIDDEN);
  const weights =
    sink === undefined ? probabilities : rescaleForSink(probabilities, reduce(masked, "logSumExp", { axes: 3 }), sink);
  // A slot past the length may hold NaN, which a weight of zero would not remove.
  const isUsed = lengths && compare(iota(q.device, [keys, 1], "i32"), reshape(lengths, [batch, 1, 1, 1]), "lt");
  const output = matmul(cast(grouped(weights), v.dtype), isUsed ? select(isUsed, v, 0) : v);
  return {
    output: reshape(output, shape.with(3, valueDim)),
    scores: stage && { scaled, capped, masked, weights }[stage],
  };
}

/** Both results have the dtype of the queries. */
export function attend([q, key, value]: Heads, pattern: Pattern): Attended {
  const [batch, queryHeads, , dim] = checkSizes("the query", q, ["batch", "heads", "length", "dim"]).shape;
  const [, keyHeads, keys] = checkSizes("the key", key, [batch, "heads", "length", dim]).shape;
  checkSizes("the value", value, [batch, keyHeads, keys, "dim"]);
  if (queryHeads % keyHeads !== 0) fail("INVALID_SHAPE", `${queryHeads} heads cannot share ${keyHeads} heads of keys`);
  const [k, v] = [key, value].map((x) => (sizeOf(x.dtype) < sizeOf(q.dtype) ? x : cast(x, q.dtype)));
  const fits = dim <= MAX_GPU_HEAD_SIZE || q.device.kind === "cpu";
  if (fits && !pattern.stage) return { output: cast(attendFused([q, k, v], pattern), q.dtype) };
  const { output, scores } = attendInSteps([q, cast(k, q.dtype), cast(v, q.dtype)], pattern);
  return { output: cast(output, q.dtype), scores: scores && cast(scores, q.dtype) };
}
