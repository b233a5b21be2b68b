// Float operators between a dequantization and a quantization, as onnxruntime's quantizer fuses them.

import { range } from "../../../core/integers.js";
import { add, mul } from "../../../ops/elementwise/binary.js";
import { select } from "../../../ops/elementwise/compare.js";
import { unary } from "../../../ops/elementwise/unary.js";
import { concat } from "../../../ops/shaping/concat.js";
import { softmax } from "../../../ops/softmax/softmax.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Call, Translation, Translations } from "../../call.js";
import { Operand } from "../../operand.js";
import { moveAxis } from "../common/tensors.js";
import { ACTIVATIONS } from "../layers/activations.js";
import { POOLING } from "../layers/pooling.js";
import { alongRows } from "../layers/softmax.js";
import { decode, encode, perTensor, scalingOf } from "./codes.js";

const scalingAt = (call: Call, index: number) => scalingOf(call.input(index), call.inputs[index + 1], perTensor);

/** The values of the input `index`, which its scale and zero point follow. */
const valuesAt = (call: Call, index: number): Tensor => decode(call.tensor(index), scalingAt(call, index + 1));

/** For the inputs `x, x_scale, x_zero_point, y_scale, y_zero_point`. */
function ofOne(compute: (x: Tensor, call: Call) => Tensor): Translation["lower"] {
  return (call) => encode(compute(valuesAt(call, 0), call), scalingAt(call, 3), call.input(0).type);
}

function ofTwo(compute: (a: Tensor, b: Tensor) => Tensor): Translation["lower"] {
  return (call) => encode(compute(valuesAt(call, 0), valuesAt(call, 3)), scalingAt(call, 6), call.input(0).type);
}

/** A float operator's translation, applied to the values in place of the node's inputs. */
function onValues(lower: Translation["lower"]): (x: Tensor, call: Call) => Tensor {
  return (x, call) => lower?.(call.withInputs([Operand.of(x)])) as Tensor;
}

function pooled({ attributes = [], check, lower }: Translation): Translation {
  const pool = onValues(lower);
  return {
    attributes: [...attributes, "channels_last"],
    check,
    lower: ofOne((x, call) =>
      call.flag("channels_last") ? moveAxis(pool(moveAxis(x, -1, 1), call), 1, -1) : pool(x, call),
    ),
  };
}

const softmaxOf = (x: Tensor, call: Call): Tensor =>
  alongRows(x, call.int("axis", -1), call.int("opset"), (rows, axis) => softmax(rows, { axis }));

export const QLINEAR: Translations = {
  "com.microsoft.QLinearAdd": { lower: ofTwo(add) },
  "com.microsoft.QLinearMul": { lower: ofTwo(mul) },
  "com.microsoft.QLinearSigmoid": { lower: ofOne((x) => unary(x, "sigmoid")) },
  "com.microsoft.QLinearLeakyRelu": { attributes: ["alpha"], lower: ofOne(onValues(ACTIVATIONS.LeakyRelu.lower)) },
  "com.microsoft.QLinearSoftmax": { attributes: ["axis", "opset"], lower: ofOne(softmaxOf) },
  "com.microsoft.QLinearAveragePool": pooled(POOLING.AveragePool),
  "com.microsoft.QLinearGlobalAveragePool": pooled(POOLING.GlobalAveragePool),
  "com.microsoft.QLinearWhere": {
    lower: (call) =>
      encode(select(call.tensor(0), valuesAt(call, 1), valuesAt(call, 4)), scalingAt(call, 7), call.input(1).type),
  },
  "com.microsoft.QLinearConcat": {
    attributes: ["axis"],
    lower(call) {
      const { type } = call.input(2);
      const parts = range(Math.ceil((call.inputs.length - 2) / 3)).map((i) => valuesAt(call, 2 + 3 * i));
      return encode(concat(parts, { axis: call.int("axis") }), scalingAt(call, 0), type);
    },
  },
};
