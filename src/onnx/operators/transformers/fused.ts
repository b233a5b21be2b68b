// The activations, products and convolutions that onnxruntime's optimisers fuse. Here they come apart again.
import { fail } from "../../../core/errors.js";
import { range } from "../../../core/integers.js";
import { checkSizes } from "../../../engines/checks.js";
import { activate } from "../../../ops/elementwise/activate.js";
import { add, mul } from "../../../ops/elementwise/binary.js";
import { clamp } from "../../../ops/elementwise/compare.js";
import { matmul } from "../../../ops/matmul/matmul.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Attributes } from "../../attributes.js";
import type { Call, Outputs, Translation, Translations } from "../../call.js";
import { Operand } from "../../operand.js";
import { CONVOLUTION } from "../convolution.js";
import { ELEMENTWISE } from "../elementwise.js";
import { PRODUCTS } from "../products.js";
import { moveAxis } from "../views.js";
import { splitSizes } from "./heads.js";

const ACTIVATIONS = [
  ...["Relu", "Sigmoid", "Tanh", "LeakyRelu", "HardSigmoid", "HardSwish", "Clip"],
  ...["Elu", "Selu", "Softplus", "Softsign", "ThresholdedRelu"],
];
const PARAMETERS = ["alpha", "beta", "gamma"];

/** A bias is added by itself, so that it can become that of the product which made `x`. */
export const biased = (x: Tensor, bias?: Tensor): Tensor => (bias ? add(x, bias) : x);

/** The one result of a translation of floats. */
function lowerAs({ lower }: Translation, call: Call): Tensor {
  const result = lower?.(call);
  return result instanceof Operand ? result.tensor : (result as Tensor);
}

/** Applies the node named `operator`, with these attributes. */
function activateAs(call: Call, operator: string, x: Tensor, attributes: readonly [string, number][]): Tensor {
  const node = call.once(() => ({ ...call.node, operator, attributes: new Map(attributes) }));
  return lowerAs(ELEMENTWISE[operator], call.withInputs([Operand.of(x)], node));
}

/** The name of a node's activation, and its parameters: FusedConv lists them, and FusedGemm names them. */
function activationOf(node: Attributes): { name: string; parameters: [string, number][] } | undefined {
  if (!node.has("activation")) return undefined;
  const name = node.choice("activation", ACTIVATIONS);
  const known = name === "Clip" ? ["min", "max"] : (ELEMENTWISE[name].attributes ?? []);
  const listed = node.floats("activation_params", []);
  const named = PARAMETERS.filter((it) => node.has(`activation_${it}`));
  if (listed.length > known.length || named.some((it) => !known.includes(it)))
    fail("INVALID_FILE", `${name} is given parameters that it does not have`);
  const parameters = [
    ...listed.map((value, i): [string, number] => [known[i], value]),
    ...named.map((it): [string, number] => [it, node.float(`activation_${it}`)]),
  ];
  return { name, parameters };
}

function activated(call: Call, x: Tensor): Tensor {
  const activation = activationOf(call);
  if (!activation) return x;
  const { name, parameters } = activation;
  return name === "Clip" ? clamp(x, Object.fromEntries(parameters)) : activateAs(call, name, x, parameters);
}

/** With `transBatch`, the first axis of the stored operand is that of its rows. */
function operandOf(call: Call, index: number, side: "A" | "B"): Tensor {
  const stored = call.tensor(index);
  const rank = stored.shape.length;
  if (rank < 2) return stored;
  const x = call.flag(`transBatch${side}`) ? moveAxis(stored, 0, -2) : stored;
  return call.flag(`trans${side}`) ? x.permute([...range(rank - 2), rank - 1, rank - 2]) : x;
}

function lowerSplitGelu(call: Call): Tensor {
  const x = add(checkSizes("X", call.tensor(0), ["batch", "length", "hidden"]), call.tensor(1));
  const [value, gate] = splitSizes("X", x, 2, [x.shape[2] / 2, x.shape[2] / 2]);
  return mul(value, activate(gate, "gelu"));
}

function lowerChannelsLastConv(call: Call): Outputs {
  const [x, weight] = [0, 1].map((i) => Operand.of(moveAxis(call.tensor(i), -1, 1)));
  return moveAxis(lowerAs(CONVOLUTION.Conv, call.withInputs([x, weight, call.inputs[2]])), 1, -1);
}

export const FUSED: Translations = {
  "com.microsoft.Gelu": { lower: (call) => activate(call.tensor(0), "gelu") },
  "com.microsoft.BiasGelu": { lower: (call) => activate(add(call.tensor(0), call.tensor(1)), "gelu") },
  "com.microsoft.FastGelu": { lower: (call) => activate(biased(call.tensor(0), call.optionalTensor(1)), "gelu-tanh") },
  "com.microsoft.QuickGelu": {
    attributes: ["alpha"],
    lower: (call) => activateAs(call, "Swish", call.tensor(0), [["alpha", call.float("alpha", Math.fround(1.702))]]),
  },
  "com.microsoft.BiasSplitGelu": { lower: lowerSplitGelu },
  "com.microsoft.BiasAdd": { lower: (call) => add(add(call.tensor(0), call.tensor(1)), call.tensor(2)) },
  "com.microsoft.GemmFastGelu": {
    lower: (call) => matmul(call.tensor(0), call.tensor(1), { bias: call.optionalTensor(2), activation: "gelu-tanh" }),
  },
  "com.microsoft.FusedMatMul": {
    attributes: ["alpha", "transA", "transB", "transBatchA", "transBatchB"],
    lower: (call) => matmul(operandOf(call, 0, "A"), operandOf(call, 1, "B"), { alpha: call.float("alpha", 1) }),
  },
  "com.microsoft.FusedGemm": {
    attributes: [...(PRODUCTS.Gemm.attributes ?? []), "activation", ...PARAMETERS.map((it) => `activation_${it}`)],
    check: activationOf,
    lower: (call) => activated(call, lowerAs(PRODUCTS.Gemm, call)),
  },
  "com.microsoft.FusedConv": {
    attributes: [...(CONVOLUTION.Conv.attributes ?? []), "activation", "activation_params"],
    check: activationOf,
    lower: (call) => activated(call, biased(lowerAs(CONVOLUTION.Conv, call), call.optionalTensor(3))),
  },
  "com.microsoft.NhwcConv": { ...CONVOLUTION.Conv, lower: lowerChannelsLastConv },
};
