// RotaryEmbedding, both ONNX's and onnxruntime's.

import { fail } from "../../../core/errors.js";
import { checkSizes } from "../../../engines/checks.js";
import { applyRotary } from "../../../ops/attention/rope/apply-rotary.js";
import { iota, reshape } from "../../../ops/composite.js";
import { add } from "../../../ops/elementwise/binary.js";
import { embedding } from "../../../ops/embedding/embedding.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Attributes } from "../../attributes.js";
import type { Call, Translations } from "../../call.js";
import { refuseFlags } from "../common/inputs.js";
import { splitHeads } from "./heads.js";

const ATTRIBUTES = ["interleaved", "num_heads", "rotary_embedding_dim"];

/** The rows of the caches of cosines and sines at `positions`. */
export const anglesAt = (caches: readonly Tensor[], positions: Tensor): Tensor[] =>
  caches.map((cache) => embedding(cache, positions));

/** The angles are `[batch, length, pairs]`. They serve every head of `x`, and say how much of one rotates. */
export function rotate(x: Tensor, headAxis: 1 | 2, angles: readonly Tensor[], isInterleaved: boolean): Tensor {
  const [cos, sin] = angles.map((rows) => {
    const { shape } = checkSizes("the angles", rows, ["batch", "length", "pairs"]);
    return reshape(rows, shape.toSpliced(headAxis, 0, 1));
  });
  return applyRotary(x, cos, sin, { rotaryDim: 2 * cos.shape[3], style: isInterleaved ? "interleaved" : "half" });
}

/** `x` is the node's input as heads. The result has the input's own shape. */
function rotateInput(call: Call, x: Tensor, angles: readonly Tensor[]): Tensor {
  const rotaryDim = call.int("rotary_embedding_dim", 0) || x.shape[3];
  for (const rows of angles) checkSizes("the angles", rows, ["batch", "length", rotaryDim / 2]);
  const isInterleaved = call.flag("interleaved");
  if (call.input(0).rank === 4) return rotate(x, 1, angles, isInterleaved);
  // With the tokens outermost, the result has the input's shape without a copy.
  return reshape(rotate(x.permute([0, 2, 1, 3]), 2, angles, isInterleaved), call.input(0).shape);
}

function headsOf(call: Call, heads: () => number): Tensor {
  const x = call.tensor(0);
  return x.shape.length === 4 ? x : splitHeads("the input", x, heads());
}

function lowerStandard(call: Call): Tensor {
  const x = headsOf(call, () => call.int("num_heads"));
  const caches = [1, 2].map((i) => call.tensor(i));
  const positions = call.optionalTensor(3);
  return rotateInput(call, x, positions ? anglesAt(caches, positions) : caches);
}

function lowerMicrosoft(call: Call): Tensor {
  const caches = [2, 3].map((i) => checkSizes("the cache", call.tensor(i), ["positions", "pairs"]));
  // Where whole heads rotate, the cache says how large they are.
  const x = headsOf(call, () =>
    call.int("rotary_embedding_dim", 0) ? call.int("num_heads") : call.input(0).shape[2] / (2 * caches[0].shape[1]),
  );
  const ids = call.tensor(1);
  // A single id is the position of the first token.
  const positions = ids.shape.length < 2 ? add(iota(x.device, [1, x.shape[2]], "i32"), reshape(ids, [1])) : ids;
  return rotateInput(call, x, anglesAt(caches, positions));
}

function checkMicrosoft(node: Attributes): void {
  refuseFlags(node, "is_packed_batching");
  if (node.float("scale", 1) !== 1) fail("UNSUPPORTED", "a scale other than 1 is not supported");
}

export const ROTARY: Translations = {
  RotaryEmbedding: { attributes: ATTRIBUTES, lower: lowerStandard },
  "com.microsoft.RotaryEmbedding": {
    attributes: [...ATTRIBUTES, "is_packed_batching", "scale"],
    check: checkMicrosoft,
    lower: lowerMicrosoft,
  },
};
