// The activations that are both nodes of their own, and names in the attributes of other layers.

import { fail, show } from "../../../core/errors.js";
import type { Activation } from "../../../engines/activation.js";
import type { Expression } from "../../../engines/formula/trace.js";
import { formula } from "../../../engines/formula/trace.js";
import { activate } from "../../../ops/elementwise/activate.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Attributes } from "../../attributes.js";
import type { Call } from "../../call.js";

interface Definition {
  /** The parameters, in the order that `body` takes them. */
  readonly defaults: Readonly<Record<string, number>>;
  body(x: Expression, ...parameters: number[]): Expression;
}

/** Gives a parameter's value, or nothing for its default. */
type ParameterSource = (name: string, index: number) => number | undefined;

const softplus = (x: Expression): Expression => x.abs().neg().exp().log1p().add(x.maximum(0));
const elu = (x: Expression, alpha: number): Expression => x.lt(0).select(x.expm1().mul(alpha), x);

export const DEFINITIONS = {
  Affine: { defaults: { alpha: 1, beta: 0 }, body: (x, alpha, beta) => x.mul(alpha).add(beta) },
  Celu: { defaults: { alpha: 1 }, body: (x, alpha) => x.lt(0).select(x.div(alpha).expm1().mul(alpha), x) },
  Clip: { defaults: { min: -Infinity, max: Infinity }, body: (x, min, max) => x.maximum(min).minimum(max) },
  Elu: { defaults: { alpha: 1 }, body: elu },
  HardSigmoid: {
    defaults: { alpha: Math.fround(0.2), beta: 0.5 },
    body: (x, alpha, beta) => x.mul(alpha).add(beta).maximum(0).minimum(1),
  },
  LeakyRelu: { defaults: { alpha: Math.fround(0.01) }, body: (x, alpha) => x.lt(0).select(x.mul(alpha), x) },
  Mish: { defaults: {}, body: (x) => x.mul(softplus(x).tanh()) },
  ScaledTanh: { defaults: { alpha: 1, beta: 1 }, body: (x, alpha, beta) => x.mul(beta).tanh().mul(alpha) },
  Selu: {
    defaults: { alpha: 1.6732631921768188, gamma: 1.0507010221481323 },
    body: (x, alpha, gamma) => elu(x, alpha).mul(gamma),
  },
  Softplus: { defaults: {}, body: softplus },
  Softsign: { defaults: {}, body: (x) => x.div(x.abs().add(1)) },
  ThresholdedRelu: { defaults: { alpha: 1 }, body: (x, alpha) => x.gt(alpha).select(x, 0) },
} satisfies Record<string, Definition>;

const BUILT_IN = ["relu", "sigmoid", "tanh", "hardswish"] as const;

/** The case of `name` does not count. */
export function activationOf(name: string, parameters: ParameterSource): Activation {
  const key = name.toLowerCase();
  const builtIn = BUILT_IN.find((it) => it === key);
  if (builtIn) return builtIn;
  const [, { defaults, body }] =
    Object.entries<Definition>(DEFINITIONS).find(([it]) => it.toLowerCase() === key) ??
    fail("UNSUPPORTED", `the activation ${show(name)} is not supported`);
  const values = Object.entries(defaults).map(([it, fallback], i) => parameters(it, i) ?? fallback);
  return formula((x) => body(x, ...values));
}

export const ACTIVATION_PARAMETERS = ["activation_alpha", "activation_beta", "activation_gamma"];

/** The activation of a FusedConv, which lists its parameters, or of a FusedGemm, which names them. */
export function fusedActivationOf(node: Attributes): Activation | undefined {
  if (!node.has("activation")) return undefined;
  const name = node.string("activation");
  const listed = [...node.floats("activation_params", [])];
  const named = new Set(ACTIVATION_PARAMETERS.filter((it) => node.has(it)));
  const activation = activationOf(name, (it) =>
    named.delete(`activation_${it}`) ? node.float(`activation_${it}`) : listed.shift(),
  );
  if (listed.length + named.size > 0) fail("INVALID_FILE", `${name} is given parameters that it does not have`);
  return activation;
}

/** The graph fuses the activation into the layer that made `x`. */
export function withFusedActivation(call: Call, x: Tensor): Tensor {
  const activation = call.once(() => fusedActivationOf(call));
  return activation ? activate(x, activation) : x;
}
