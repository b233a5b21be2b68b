// onnxruntime's norms, with the sums before them.

import { fail } from "../../../core/errors.js";
import { checkSizes } from "../../../engines/checks.js";
import { formula } from "../../../engines/formula/trace.js";
import { cast, iota, reshape } from "../../../ops/composite.js";
import { add } from "../../../ops/elementwise/binary.js";
import { compare } from "../../../ops/elementwise/compare.js";
import { map } from "../../../ops/elementwise/map.js";
import { embedding } from "../../../ops/embedding/embedding.js";
import { groupNorm } from "../../../ops/norm/group.js";
import { addLayerNorm, addRmsNorm } from "../../../ops/norm/rows.js";
import { reduce } from "../../../ops/reduce/reduce.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Attributes } from "../../attributes.js";
import type { Call, Outputs, Translations } from "../../call.js";
import { biased, moveAxis } from "../common/tensors.js";
import { moments } from "./normalization.js";

const INVERSE_DEVIATION = formula((variance, mean, eps) => mean.square().add(variance).add(eps).rsqrt());

const epsOf = (call: Call): number => call.float("epsilon", 1e-12);

/** The mean and the inverse deviation, if the node asks for either. An RMS norm takes the mean as zero. */
function statisticsOf(call: Call, sum: Tensor, isCentred: boolean): (Tensor | undefined)[] {
  if (!call.wants(1) && !call.wants(2)) return [undefined, undefined];
  const [mean, variance] = moments(sum, [-1], true);
  const inverse = map([variance, isCentred ? 0 : mean, epsOf(call)], INVERSE_DEVIATION);
  return [isCentred ? mean : call.device.zeros({ shape: mean.shape }), inverse].map((it) => cast(it, "f32"));
}

function lowerSkipNorm(call: Call, isCentred: boolean): Outputs {
  const x = biased(call.tensor(0), call.optionalTensor(isCentred ? 4 : 3));
  const skip = call.tensor(1).expand(x.shape);
  const options = { weight: call.tensor(2), eps: epsOf(call) };
  const { output, sum } = isCentred
    ? addLayerNorm(x, skip, { ...options, bias: call.optionalTensor(3) })
    : addRmsNorm(x, skip, options);
  return [output, ...statisticsOf(call, sum, isCentred), sum];
}

function lowerEmbedNorm(call: Call): Outputs {
  const ids = checkSizes("input_ids", call.tensor(0), ["batch", "length"]);
  const [batch, length] = ids.shape;
  if (!call.inputs[1] !== !call.inputs[4]) fail("INVALID_FILE", "segment_ids and segment_embedding go together");
  const words = embedding(call.tensor(2), ids);
  const positions = embedding(call.tensor(3), call.optionalTensor(8) ?? iota(ids.device, [length], "i32"));
  const [x, last] = call.inputs[1]
    ? [add(words, positions), embedding(call.tensor(4), call.tensor(1))]
    : [words, positions];
  const options = { weight: call.tensor(5), bias: call.tensor(6), eps: epsOf(call) };
  const { output, sum } = addLayerNorm(x, last.expand(x.shape), options);
  if (!call.wants(1)) return [output, undefined, sum];
  const mask = call.optionalTensor(7);
  const lengths = mask
    ? reduce(compare(checkSizes("mask", mask, ids.shape), 1, "eq"), "sum", { axes: 1 })
    : call.device.zeros({ shape: [batch], dtype: "i32" });
  return [output, lengths, sum];
}

function activationOf(node: Attributes): "silu" | undefined {
  const code = node.int("activation");
  if (code !== 0 && code !== 1) fail("UNSUPPORTED", `activation is ${code}, and only 0 and 1 are supported`);
  return code === 1 ? "silu" : undefined;
}

function normaliseGroups(call: Call, x: Tensor): Tensor {
  const channelAxis = call.flag("channels_last", true) ? -1 : 1;
  const y = groupNorm(moveAxis(x, channelAxis, 1), {
    groups: call.int("groups"),
    weight: call.tensor(1),
    bias: call.tensor(2),
    eps: call.float("epsilon", 1e-5),
    activation: activationOf(call),
  });
  return moveAxis(y, 1, channelAxis);
}

function lowerSkipGroupNorm(call: Call): Outputs {
  const x = checkSizes("X", call.tensor(0), ["batch", "height", "width", "channels"]);
  const spread = (images: number, values: Tensor): Tensor =>
    reshape(values, [images, 1, 1, 1].with(call.flag("channels_last", true) ? 3 : 1, values.shape.at(-1) ?? 1));
  const skip = call.tensor(3);
  const bias = call.optionalTensor(4);
  const sum = add(
    biased(x, bias && spread(1, bias)),
    (skip.shape.length === 2 ? spread(skip.shape[0], skip) : skip).expand(x.shape),
  );
  return [normaliseGroups(call, sum), sum];
}

const GROUP_NORM = { attributes: ["activation", "channels_last", "epsilon", "groups"], check: activationOf };

export const SKIP_NORMS: Translations = {
  "com.microsoft.SkipLayerNormalization": { attributes: ["epsilon"], lower: (call) => lowerSkipNorm(call, true) },
  "com.microsoft.SkipSimplifiedLayerNormalization": {
    attributes: ["epsilon"],
    lower: (call) => lowerSkipNorm(call, false),
  },
  // `mask_index_type` only says whether the second output has a shape to infer.
  "com.microsoft.EmbedLayerNormalization": { attributes: ["epsilon", "mask_index_type"], lower: lowerEmbedNorm },
  "com.microsoft.GroupNorm": { ...GROUP_NORM, lower: (call) => normaliseGroups(call, call.tensor(0)) },
  "com.microsoft.SkipGroupNorm": { ...GROUP_NORM, lower: lowerSkipGroupNorm },
};
