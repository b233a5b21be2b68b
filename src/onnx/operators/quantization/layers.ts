// The layers that onnxruntime's dynamic quantizer rewrites whole.

import { checkSizes } from "../../../engines/checks.js";
import { reshape } from "../../../ops/composite.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Call, Outputs, Translations } from "../../call.js";
import { Operand } from "../../operand.js";
import { refuseFlags } from "../common/inputs.js";
import { moveAxis } from "../common/tensors.js";
import { lowerRecurrent, RECURRENT } from "../recurrent/recurrent.js";
import { attendProjected, MULTI_HEAD_ATTRIBUTES } from "../transformers/multi-head.js";
import { decode, encodeDynamically, scalingOf } from "./codes.js";
import { factorAt, scaledProduct } from "./products.js";

/** The values of `[directions, in, gates]`, as LSTM takes them. A scale serves a direction, or one column of it. */
function lstmWeights(call: Call, codes: number, scale: number): Tensor {
  const stored = checkSizes("the weights", call.tensor(codes), ["directions", "in", "gates"]);
  const [directions, , gates] = stored.shape;
  const place = (it: Tensor): Tensor => reshape(it, [directions, 1, it.shape.length > 1 ? gates : 1]);
  return moveAxis(decode(stored, scalingOf(call.input(scale), call.inputs[scale + 1], place)), 1, 2);
}

/** The input and the hidden state are rounded to bytes. An unrolled layer's state is not. */
function dynamicLstm(call: Call): Outputs {
  const { codes, ...scaling } = encodeDynamically(call.tensor(0));
  const values = [decode(codes, scaling), lstmWeights(call, 1, 8), lstmWeights(call, 2, 10)];
  const inputs = [...values.map((it) => Operand.of(it)), ...call.inputs.slice(3, 8)];
  return lowerRecurrent(call.withInputs(inputs), "LSTM", true);
}

function quantizedAttention(call: Call): Outputs {
  const input = factorAt(call, 0, 6);
  const weights = factorAt(call, 1, 7);
  const projected = scaledProduct(call, input, call.tensor(3), weights, call.tensor(4), call.tensor(2));
  return attendProjected(call, projected, { mask: call.optionalTensor(5), past: call.optionalTensor(8) });
}

export const QUANTIZED_LAYERS: Translations = {
  "com.microsoft.DynamicQuantizeLSTM": { ...RECURRENT.LSTM, lower: dynamicLstm },
  "com.microsoft.QAttention": {
    attributes: [...MULTI_HEAD_ATTRIBUTES, "do_rotary", "past_present_share_buffer"],
    check: (node) => refuseFlags(node, "past_present_share_buffer"),
    lower: quantizedAttention,
  },
};
