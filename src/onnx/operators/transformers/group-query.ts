// onnxruntime's GroupQueryAttention. Each sequence has a length of its own, which only the device knows.

import { remember } from "../../../core/collections.js";
import { fail } from "../../../core/errors.js";
import { checkSizes } from "../../../engines/checks.js";
import { formula } from "../../../engines/formula/trace.js";
import { cast, iota, reshape } from "../../../ops/composite.js";
import { add } from "../../../ops/elementwise/binary.js";
import { map } from "../../../ops/elementwise/map.js";
import { embedding } from "../../../ops/embedding/embedding.js";
import { rmsNorm } from "../../../ops/norm/rows.js";
import { pad } from "../../../ops/shaping/pad.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Attributes } from "../../attributes.js";
import type { Call, Outputs, Translations } from "../../call.js";
import { refuseFlags } from "../common/inputs.js";
import { splitSizes } from "../common/tensors.js";
import { attend, type Pattern, scaleOf, softcapOf } from "./attend.js";
import { appendTo, mergeHeads, splitHeads } from "./heads.js";
import { anglesAt, rotate } from "./rotary.js";

const REFUSED_INPUTS = { k_scale: 12, v_scale: 13, query_seqlens: 16 } as const;

/** Where a slot of the present comes from, among a head's past slots and then its new ones. It is negative for none. */
const SOURCE = formula((slot, length, fresh, pastSlots) => {
  const past = length.sub(fresh);
  return slot.lt(past).select(slot, slot.lt(length).select(slot.sub(past).add(pastSlots), -(2 ** 31)));
});

const SHARED = new WeakMap<object, Map<string, unknown>>();

/**
 * Every layer of a decoder works out the same lengths, positions and slots, and is traced again for each token. So what
 * depends only on some inputs and sizes is made once in a scope.
 */
function shared<T>(call: Call, inputs: readonly number[], sizes: readonly number[], make: () => T): T {
  const key = JSON.stringify([inputs, inputs.map((i) => call.node.inputs[i]), sizes]);
  const made = remember(SHARED, call.scope, () => new Map<string, unknown>());
  return remember(made, key, make) as T;
}

function headsOf(call: Call): Tensor[] {
  const [heads, keyHeads] = ["num_heads", "kv_num_heads"].map((name) => call.int(name));
  const counts = [heads, keyHeads, keyHeads];
  if (call.inputs[1]) return ["query", "key", "value"].map((name, i) => splitHeads(name, call.tensor(i), counts[i]));
  return splitSizes("query", splitHeads("query", call.tensor(0), heads + 2 * keyHeads), 1, counts);
}

/** A prompt starts at its first id, or at zero. Later tokens end at their sequence's length. */
function positionsOf(call: Call, q: Tensor, lengths: Tensor, isPrompt: boolean): Tensor {
  const [batch, , fresh] = q.shape;
  const ids = call.optionalTensor(9);
  if (!isPrompt) return ids ?? add(reshape(lengths, [batch, 1]), iota(q.device, [fresh], "i32", -fresh));
  const steps = iota(q.device, [1, fresh], "i32");
  return ids ? add(steps, checkSizes("position_ids", ids, ["batch", "length"]).slice(0, 0, 1).slice(1, 0, 1)) : steps;
}

/** Normalises and rotates the queries and the keys, if the node asks for either. */
function prepare(call: Call, heads: readonly Tensor[], lengths: Tensor, isPrompt: boolean): Tensor[] {
  if (!call.inputs[14] !== !call.inputs[15]) fail("INVALID_FILE", "q_norm_weight and k_norm_weight go together");
  const angles =
    call.flag("do_rotary") &&
    shared(call, [5, 6, 7, 8, 9], [heads[0].shape[2]], () =>
      anglesAt([call.tensor(7), call.tensor(8)], positionsOf(call, heads[0], lengths, isPrompt)),
    );
  return ["q_norm_epsilon", "k_norm_epsilon"].map((name, i) => {
    if (heads[i].shape[2] === 0) return heads[i];
    const weight = call.optionalTensor(14 + i);
    const eps = call.float(name, call.float("qk_norm_epsilon", 1e-6));
    const x = weight ? rmsNorm(heads[i], { weight, eps }) : heads[i];
    return angles ? rotate(x, 1, angles, call.flag("rotary_interleaved")) : x;
  });
}

/** For each slot of the presents, its row in the pasts with the new keys or values appended. */
function sourceRows(fresh: Tensor, lengths: Tensor, pastSlots: number, slots: number): Tensor {
  const [batch, heads, count] = fresh.shape;
  const source = map([iota(fresh.device, [slots], "i32"), reshape(lengths, [batch, 1, 1]), count, pastSlots], SOURCE);
  const firstRows = iota(fresh.device, [batch, heads, 1], "i32", 0, pastSlots + count);
  return add(cast(source, "i32"), firstRows);
}

/** In each sequence the new tokens follow its own past, and the slots after them are zero. */
function presentsOf(call: Call, fresh: readonly Tensor[], lengths: Tensor, total: number): Tensor[] {
  const [batch, heads, count] = fresh[0].shape;
  const pasts = [3, 4].map((i) => call.optionalTensor(i));
  const pastSlots = pasts[0] ? checkSizes("past_key", pasts[0], [batch, heads, "length", "dim"]).shape[2] : 0;
  if (pastSlots !== (pasts[1]?.shape[2] ?? 0)) fail("INVALID_SHAPE", "past_key and past_value must have one length");
  if (total < count || total > pastSlots + count)
    fail("INVALID_ARGUMENT", `total_sequence_length must be from ${count} to ${pastSlots + count}, got ${total}`);
  const slots = Math.max(total, pastSlots);
  if (total === count) return fresh.map((x) => pad(x, { padding: [[0, slots - count], 0] }));
  const rows = shared(call, [5], [heads, count, pastSlots, slots], () =>
    sourceRows(fresh[0], lengths, pastSlots, slots),
  );
  return fresh.map((x, i) => {
    const table = reshape(appendTo(pasts[i], x), [batch * heads * (pastSlots + count), x.shape[3]]);
    return embedding(table, rows, { outOfRange: "zero" });
  });
}

function stageOf(node: Attributes): Pattern["stage"] {
  const mode = node.int("qk_output", 0);
  if (mode < 0 || mode > 2) fail("INVALID_FILE", `qk_output must be from 0 to 2, got ${mode}`);
  return ([undefined, "masked", "weights"] as const)[mode];
}

function lowerGroupQuery(call: Call): Outputs {
  for (const [name, index] of Object.entries(REFUSED_INPUTS))
    if (call.inputs[index]) fail("UNSUPPORTED", `${name} is not supported`);
  const heads = headsOf(call);
  const [batch, , count] = heads[0].shape;
  // A layer that shares the cache of another brings no keys of its own.
  const fresh = heads[1].shape[2] === 0 ? 0 : count;
  for (const x of heads.slice(1)) checkSizes("the keys and values", x, [batch, "heads", fresh, "dim"]);
  const lengths = shared(call, [5], [batch], () => add(reshape(call.tensor(5), [batch]), 1));
  // It is the length of the model's attention mask, so the host usually knows it.
  const total = call.number(6);
  const isPrompt = total === count;
  const [q, k] = prepare(call, heads, lengths, isPrompt);
  const presents = presentsOf(call, [k, heads[2]], lengths, total);
  const window = call.int("local_window_size", -1);
  const { output, scores } = attend([q, presents[0].slice(2, 0, total), presents[1].slice(2, 0, total)], {
    scale: scaleOf(call),
    softcap: softcapOf(call),
    mask: call.optionalTensor(10)?.slice(3, 0, total),
    lengths,
    // A prompt's padding lies after it.
    offset: isPrompt ? 0 : undefined,
    left: window > 0 ? window - 1 : undefined,
    right: call.flag("causal", true) ? 0 : undefined,
    sink: call.optionalTensor(11) ?? (call.int("smooth_softmax", 0) === 1 ? 0 : undefined),
    stage: call.wants(3) ? stageOf(call) : undefined,
  });
  return [mergeHeads(output), ...presents, scores];
}

function checkGroupQuery(node: Attributes): void {
  for (const name of ["k_quant_type", "v_quant_type"]) node.choice(name, ["NONE"], "NONE");
  refuseFlags(node, "kv_cache_bit_width", "sliding_window_cache");
  if (node.int("local_window_size", -1) === 0) fail("UNSUPPORTED", "a local_window_size of 0 is not supported");
  stageOf(node);
}

export const GROUP_QUERY: Translations = {
  "com.microsoft.GroupQueryAttention": {
    attributes: [
      ...["num_heads", "kv_num_heads", "scale", "softcap", "causal", "local_window_size", "smooth_softmax"],
      ...["do_rotary", "rotary_interleaved", "qk_output", "qk_norm_epsilon", "q_norm_epsilon", "k_norm_epsilon"],
      ...["k_quant_type", "v_quant_type", "kv_cache_bit_width", "sliding_window_cache"],
    ],
    check: checkGroupQuery,
    lower: lowerGroupQuery,
  },
};
