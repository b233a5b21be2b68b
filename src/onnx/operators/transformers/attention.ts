// ONNX's own Attention.

import { isFloat } from "../../../core/dtypes.js";
import { fail } from "../../../core/errors.js";
import { checkSizes } from "../../../engines/checks.js";
import { cast } from "../../../ops/composite.js";
import { pad } from "../../../ops/shaping/pad.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Attributes } from "../../attributes.js";
import type { Call, Outputs, Translations } from "../../call.js";
import { attend, type Pattern, STAGES, softcapOf } from "./attend.js";
import { appendTo, mergeHeads, splitHeads } from "./heads.js";

/** ONNX's code for f64. */
const DOUBLE = 11;

function sideOf(node: Attributes, name: string): number {
  const size = node.int(name, -1);
  if (size < -1) fail("INVALID_FILE", `${name} must be at least -1, got ${size}`);
  return size === -1 ? Infinity : size;
}

function stageOf(node: Attributes): Pattern["stage"] {
  const mode = node.int("qk_matmul_output_mode", 0);
  return STAGES[mode] ?? fail("INVALID_FILE", `qk_matmul_output_mode must be from 0 to 3, got ${mode}`);
}

function headsOf(call: Call, index: number, name: string, attribute: string): Tensor {
  const x = call.tensor(index);
  if (call.input(0).rank === 3) return splitHeads(name, x, call.int(attribute));
  return checkSizes(name, x, ["batch", call.int(attribute, 0) || "heads", "length", "dim"]);
}

/** The keys past the end of a short mask are hidden. Before opset 24, a last axis of one broadcasts. */
function maskOf(call: Call, keys: number): Tensor | undefined {
  const given = call.optionalTensor(3);
  if (!given) return undefined;
  const mask = given.dtype === "bool" || isFloat(given.dtype) ? given : cast(given, "f32");
  const covered = mask.shape.at(-1) ?? keys;
  if (covered >= keys || (covered === 1 && call.opset < 24)) return mask;
  return pad(mask, { padding: [[0, keys - covered]], value: mask.dtype === "bool" ? 0 : -Infinity });
}

function lowerAttention(call: Call): Outputs {
  const [pastKey, pastValue, lengths] = [4, 5, 6].map((i) => call.optionalTensor(i));
  if (!pastKey !== !pastValue) fail("INVALID_FILE", "past_key and past_value must be given together");
  if (pastKey && lengths) fail("INVALID_FILE", "nonpad_kv_seqlen cannot be given with a past");
  const q = headsOf(call, 0, "Q", "q_num_heads");
  const k = appendTo(pastKey, headsOf(call, 1, "K", "kv_num_heads"));
  const v = appendTo(pastValue, headsOf(call, 2, "V", "kv_num_heads"));
  // Whatever else is asked for, the softmax is in f32 at least.
  const query = call.int("softmax_precision", 0) === DOUBLE ? cast(q, "f64") : q;
  const { output, scores } = attend([query, k, v], {
    scale: call.has("scale") ? call.float("scale") : undefined,
    softcap: softcapOf(call),
    mask: maskOf(call, k.shape[2]),
    lengths: lengths && checkSizes("nonpad_kv_seqlen", lengths, [q.shape[0]]),
    offset: lengths ? undefined : (pastKey?.shape[2] ?? 0),
    left: sideOf(call, "left_window_size"),
    right: call.flag("is_causal") ? 0 : sideOf(call, "right_window_size"),
    stage: call.wants(3) ? stageOf(call) : undefined,
  });
  const y = cast(output, q.dtype);
  return [call.input(0).rank === 3 ? mergeHeads(y) : y, k, v, scores && cast(scores, q.dtype)];
}

export const ATTENTION: Translations = {
  Attention: {
    attributes: [
      "is_causal",
      "kv_num_heads",
      "left_window_size",
      "q_num_heads",
      "qk_matmul_output_mode",
      "right_window_size",
      "scale",
      "softcap",
      "softmax_precision",
    ],
    check: stageOf,
    lower: lowerAttention,
  },
};
