// onnxruntime's Attention and MultiHeadAttention.

import { fail } from "../../../core/errors.js";
import { LOWEST } from "../../../core/floats.js";
import { range } from "../../../core/integers.js";
import { showShape } from "../../../core/shapes.js";
import { checkSizes } from "../../../engines/checks.js";
import { formula } from "../../../engines/formula/trace.js";
import { rope } from "../../../ops/attention/rope/rope.js";
import { cast, iota, reshape } from "../../../ops/composite.js";
import { add } from "../../../ops/elementwise/binary.js";
import { map } from "../../../ops/elementwise/map.js";
import { linear } from "../../../ops/matmul/linear.js";
import { concat } from "../../../ops/shaping/concat.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Call, Outputs, Translations } from "../../call.js";
import { entryOf, splitSizes, stack } from "../common/tensors.js";
import { attend, type Pattern, scaleOf } from "./attend.js";
import { appendTo, type Heads, mergeHeads, splitHeads } from "./heads.js";

const RAW_MASK = formula((entry, filter) => entry.gt(0).select(0, filter));
const SPAN_MASK = formula((key, start, end, filter) => key.ge(start).and(key.lt(end)).select(0, filter));

/** Masks and pasts, as the nodes of this family take them. */
export interface Context {
  /** Integers, in any of the forms of `mask_index`. */
  readonly mask?: Tensor;
  readonly attentionBias?: Tensor;
  /** How much of the past is in use, where it is a buffer of fixed size. */
  readonly pastLength?: number;
}

/** Padding is not hidden, but gets `filter` added. So a sequence that is all padding still attends to it. */
function paddingOf(mask: Tensor, [batch, queries, keys]: readonly number[], filter: number): Tensor {
  const { shape } = mask;
  if (shape.length === 1) {
    if (![batch, 2 * batch, 3 * batch + 2].includes(shape[0]))
      fail("INVALID_SHAPE", `a mask of ${showShape(shape)} does not go with a batch of ${batch}`);
    const part = (index: number): Tensor => mask.slice(0, index * batch, (index + 1) * batch).reshape([batch, 1, 1, 1]);
    return map([iota(mask.device, [keys], "i32"), shape[0] === 2 * batch ? part(1) : 0, part(0), filter], SPAN_MASK);
  }
  if (shape.length === 4) {
    const rows = checkSizes("the mask", mask, [batch, 1, "length", shape[2]]).slice(2, keys - queries, keys);
    return map([rows.slice(3, 0, keys), filter], RAW_MASK);
  }
  // One column stands for every key.
  const sizes = shape.length === 2 ? [shape[0], 1, 1, shape[1]] : [batch, 1, queries, keys];
  if (shape.length !== 2) checkSizes("the mask", mask, [batch, queries, keys]);
  return map([reshape(mask, sizes), filter], RAW_MASK);
}

function patternOf(call: Call, [q, k]: Heads, offset: number, { mask, attentionBias }: Context): Pattern {
  const filter = call.float("mask_filter_value", -10000);
  const padding = mask && paddingOf(mask, [q.shape[0], q.shape[2], k.shape[2]], filter);
  const isCausal = call.flag("unidirectional") && q.shape[2] > 1;
  if (isCausal && offset + q.shape[2] !== k.shape[2])
    fail("UNSUPPORTED", "unidirectional needs as many new keys as there are queries");
  return {
    scale: scaleOf(call),
    mask: padding && attentionBias ? add(padding, attentionBias) : (padding ?? attentionBias),
    offset,
    right: isCausal ? 0 : undefined,
    // onnxruntime gives later keys the lowest float. A query that sees only padding as low attends to them too.
    hidden: padding && filter === LOWEST.f32 ? filter : undefined,
  };
}

/** The keys or values to attend to, and the present, which is longer if the past is a buffer of fixed size. */
function extend(past: Tensor | undefined, fresh: Tensor, pastLength?: number): { used: Tensor; present: Tensor } {
  if (!past || pastLength === undefined) {
    const present = appendTo(past, fresh);
    return { used: present, present };
  }
  const end = pastLength + fresh.shape[2];
  const [capacity] = checkSizes("the past", past, ["batch", "heads", "length", "dim"]).shape.slice(2);
  if (pastLength < 0 || end > capacity)
    fail("INVALID_ARGUMENT", `past_sequence_length must be from 0 to ${capacity - fresh.shape[2]}, got ${pastLength}`);
  const present = concat([past.slice(2, 0, pastLength), fresh, past.slice(2, end)], { axis: 2 });
  return { used: present.slice(2, 0, end), present };
}

/**
 * All of Attention after its projection, `[batch, length, q + k + v]`. `past` is `[2, batch, heads, length, dim]`.
 * Gives the output, and the present if the node asks for it.
 */
export function attendProjected(call: Call, projected: Tensor, context: Context & { readonly past?: Tensor }): Outputs {
  const width = checkSizes("the projection", projected, ["batch", "length", "hidden"]).shape[2];
  const sizes = call.ints("qkv_hidden_sizes", new Array<number>(3).fill(width / 3));
  if (sizes.length !== 3) fail("INVALID_FILE", `qkv_hidden_sizes must have 3 entries, got ${sizes.length}`);
  const [query, key, value] = splitSizes("the projection", projected, 2, sizes).map((x) =>
    splitHeads("the projection", x, call.int("num_heads")),
  );
  const past = context.past && checkSizes("past", context.past, [2, "batch", "heads", "length", "dim"]);
  const [pastKey, pastValue] = [0, 1].map((i) => past && entryOf(past, 0, i));
  const offset = past ? (context.pastLength ?? past.shape[3]) : 0;
  const rotaryDim = call.int("rotary_embedding_dim", 0) || undefined;
  const rotate = (x: Tensor): Tensor =>
    call.flag("do_rotary") ? rope(x, iota(x.device, [x.shape[2]], "i32", offset), { rotaryDim }) : x;
  const [k, v] = [extend(pastKey, rotate(key), context.pastLength), extend(pastValue, value, context.pastLength)];
  const heads: Heads = [rotate(query), k.used, v.used];
  const output = mergeHeads(attend(heads, patternOf(call, heads, offset, context)).output);
  if (!call.wants(1)) return output;
  return [output, stack([k.present, v.present])];
}

function lowerAttention(call: Call): Outputs {
  const weights = checkSizes("weights", call.tensor(1), ["inputs", "outputs"]);
  const projected = linear(call.tensor(0), weights.permute([1, 0]), { bias: call.optionalTensor(2) });
  const [mask, past, attentionBias] = [3, 4, 5].map((i) => call.optionalTensor(i));
  const pastLength = past && call.flag("past_present_share_buffer") ? call.number(6) : undefined;
  return attendProjected(call, projected, { mask, past, attentionBias, pastLength });
}

/** The parts of `[batch, length, heads, parts, dim]`. */
function unpack(name: string, packed: Tensor, heads: number, parts: number): Tensor[] {
  checkSizes(name, packed, ["batch", "length", heads, parts, "dim"]);
  return range(parts).map((i) => entryOf(packed, 3, i).permute([0, 2, 1, 3]));
}

function headsOf(call: Call, heads: number): Tensor[] {
  if (call.input(0).rank === 5) return unpack("query", call.tensor(0), heads, 3);
  const q = splitHeads("query", call.tensor(0), heads);
  if (call.input(1).rank === 5) return [q, ...unpack("key", call.tensor(1), heads, 2)];
  const others = (["key", "value"] as const).map((name, i) =>
    call.input(1).rank === 4
      ? checkSizes(name, call.tensor(i + 1), ["batch", heads, "length", "dim"])
      : splitHeads(name, call.tensor(i + 1), heads),
  );
  return [q, ...others];
}

function addBias(call: Call, parts: readonly Tensor[], bias: Tensor): Tensor[] {
  const sizes = parts.map(({ shape }) => shape[1] * shape[3]);
  return splitSizes("bias", checkSizes("bias", bias, ["hidden"]), 0, sizes).map((part, i) => {
    const { shape, dtype } = parts[i];
    // Keys and values that come as heads are an earlier step's presents, and have their bias already.
    if (i > 0 && call.inputs[1]?.rank === 4) return parts[i];
    // Added to the rows of a projection, it can become that product's bias.
    if (call.inputs[i]?.rank === 3) return splitHeads("bias", add(call.tensor(i), part), shape[1]);
    return cast(add(parts[i], reshape(part, [shape[1], 1, shape[3]])), dtype);
  });
}

function lowerMultiHead(call: Call): Outputs {
  if (call.inputs[9]) fail("UNSUPPORTED", "cache_indirection is not supported");
  const [bias, mask, attentionBias, pastKey, pastValue] = [3, 4, 5, 6, 7].map((i) => call.optionalTensor(i));
  if (!pastKey !== !pastValue) fail("INVALID_FILE", "past_key and past_value must be given together");
  const parts = headsOf(call, call.int("num_heads"));
  const [q, key, value] = bias ? addBias(call, parts, bias) : parts;
  const pastLength = pastKey && call.inputs[8] && call.number(8);
  const [k, v] = [extend(pastKey, key, pastLength), extend(pastValue, value, pastLength)];
  const heads: Heads = [q, k.used, v.used];
  const pattern = patternOf(call, heads, k.used.shape[2] - key.shape[2], { mask, attentionBias });
  const withScores: Pattern = { ...pattern, stage: "masked", hidden: LOWEST.f32 };
  const { output, scores } = attend(heads, call.wants(3) ? withScores : pattern);
  return [mergeHeads(output), k.present, v.present, scores];
}

/** The attributes that `attendProjected` and MultiHeadAttention share. */
export const MULTI_HEAD_ATTRIBUTES = ["mask_filter_value", "num_heads", "scale", "unidirectional"] as const;

export const MULTI_HEAD: Translations = {
  "com.microsoft.Attention": {
    attributes: [
      ...MULTI_HEAD_ATTRIBUTES,
      "do_rotary",
      "past_present_share_buffer",
      "qkv_hidden_sizes",
      "rotary_embedding_dim",
    ],
    lower: lowerAttention,
  },
  "com.microsoft.MultiHeadAttention": { attributes: MULTI_HEAD_ATTRIBUTES, lower: lowerMultiHead },
};
