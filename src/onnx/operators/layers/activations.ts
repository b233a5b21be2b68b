// Activations, with the gated ones and those that onnxruntime's optimisers fuse with a bias.

import type { Activation } from "../../../engines/activation.js";
import { checkSizes } from "../../../engines/checks.js";
import type { ActivationName } from "../../../engines/formula/activations.js";
import { formula } from "../../../engines/formula/trace.js";
import { activate } from "../../../ops/elementwise/activate.js";
import { add, mul } from "../../../ops/elementwise/binary.js";
import { map } from "../../../ops/elementwise/map.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Attributes } from "../../attributes.js";
import type { Call, Outputs, Translation, Translations } from "../../call.js";
import { Operand } from "../../operand.js";
import { scalar } from "../common/host.js";
import { commonType, inputOf, isFloatType } from "../common/inputs.js";
import { combine } from "../common/pairwise.js";
import { biased, splitSizes } from "../common/tensors.js";
import { MAX, MUL } from "../math/arithmetic.js";
import { converted } from "../math/casts.js";
import { LESS, where } from "../math/logic.js";
import { activationOf, DEFINITIONS } from "./named-activations.js";

const activateInput = (call: Call, activation: Activation): Tensor =>
  activate(inputOf(call, 0, "floats").tensor, activation);

const builtIn = (name: ActivationName): Translation => ({ lower: (call) => activateInput(call, name) });

/** The node's attributes are the activation's parameters. */
function defined(name: keyof typeof DEFINITIONS): Translation {
  const trace = (node: Attributes): Activation =>
    activationOf(name, (it) => (node.has(it) ? node.float(it) : undefined));
  return {
    attributes: Object.keys(DEFINITIONS[name].defaults),
    lower(call) {
      const activation = call.once(() => trace(call));
      return activateInput(call, activation);
    },
  };
}

const geluOf = (node: Attributes): ActivationName =>
  node.choice("approximate", ["none", "tanh"], "none") === "tanh" ? "gelu-tanh" : "gelu";

const gelu = (call: Call): Tensor => activateInput(call, geluOf(call));

function swish(call: Call, defaultAlpha = 1): Tensor {
  const alpha = call.float("alpha", defaultAlpha);
  return activateInput(call, alpha === 1 ? "silu" : call.once(() => formula((x) => x.mul(x.mul(alpha).sigmoid()))));
}

/** A gated linear unit. */
function gated(call: Call, gate: Tensor): Tensor {
  commonType(call.input(0), call.input(1));
  return mul(gate, call.tensor(1));
}

function relu(call: Call): Outputs {
  const x = inputOf(call, 0, "numbers");
  return isFloatType(x.type) ? activate(x.tensor, "relu") : combine(call, MAX, x, scalar(call, x.type, 0));
}

function parametricRelu(call: Call): Outputs {
  const x = inputOf(call, 0, "numbers");
  const slope = call.input(1);
  if (!isFloatType(commonType(x, slope)))
    return where(call, combine(call, LESS, x, scalar(call, x.type, 0)), combine(call, MUL, x, slope), x);
  const traced = call.once(() => formula((it, factor) => it.lt(0).select(it.mul(factor), it)));
  return map([x.tensor, slope.tensor], traced);
}

function shrink(call: Call): Operand {
  const x = inputOf(call, 0, "numbers");
  const bias = call.float("bias", 0);
  const lambda = call.float("lambd", 0.5);
  const traced = call.once(() =>
    formula((it) => it.lt(-lambda).select(it.add(bias), it.gt(lambda).select(it.sub(bias), 0))),
  );
  const real = isFloatType(x.type) ? x : converted(call, x, "f64");
  return converted(call, Operand.of(map([real.tensor], traced)), x.type);
}

function lowerSplitGelu(call: Call): Tensor {
  const x = add(checkSizes("X", call.tensor(0), ["batch", "length", "hidden"]), call.tensor(1));
  const [value, gate] = splitSizes("X", x, 2, [x.shape[2] / 2, x.shape[2] / 2]);
  return mul(value, activate(gate, "gelu"));
}

export const ACTIVATIONS: Translations = {
  Relu: { takesWidened: true, lower: relu },
  PRelu: { takesWidened: true, lower: parametricRelu },
  Shrink: { attributes: ["bias", "lambd"], takesWidened: true, lower: shrink },
  Sigmoid: builtIn("sigmoid"),
  Tanh: builtIn("tanh"),
  HardSwish: builtIn("hardswish"),
  Celu: defined("Celu"),
  Elu: defined("Elu"),
  HardSigmoid: defined("HardSigmoid"),
  LeakyRelu: defined("LeakyRelu"),
  Mish: defined("Mish"),
  Selu: defined("Selu"),
  Softplus: defined("Softplus"),
  Softsign: defined("Softsign"),
  ThresholdedRelu: defined("ThresholdedRelu"),
  Gelu: { attributes: ["approximate"], check: geluOf, lower: gelu },
  GeGLU: { attributes: ["approximate"], check: geluOf, lower: (call) => gated(call, gelu(call)) },
  Swish: { attributes: ["alpha"], lower: swish },
  SwiGLU: { attributes: ["alpha"], lower: (call) => gated(call, swish(call)) },
  "com.microsoft.Gelu": { lower: (call) => activate(call.tensor(0), "gelu") },
  "com.microsoft.BiasGelu": { lower: (call) => activate(add(call.tensor(0), call.tensor(1)), "gelu") },
  "com.microsoft.FastGelu": { lower: (call) => activate(biased(call.tensor(0), call.optionalTensor(1)), "gelu-tanh") },
  "com.microsoft.QuickGelu": { attributes: ["alpha"], lower: (call) => swish(call, Math.fround(1.702)) },
  "com.microsoft.BiasSplitGelu": { lower: lowerSplitGelu },
};
