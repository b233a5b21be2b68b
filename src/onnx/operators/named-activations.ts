// The activations that a layer names in an attribute.
import { fail, show } from "../../core/errors.js";
import type { Activation } from "../../engines/activation.js";
import { type Expression, formula } from "../../engines/formula/trace.js";

type Definition = readonly [
  body: (x: Expression, alpha: number, beta: number) => Expression,
  alpha?: number,
  beta?: number,
];

/** Each has a default for the parameters that it takes. */
const DEFINITIONS = new Map<string, Definition>([
  ["affine", [(x, alpha, beta) => x.mul(alpha).add(beta), 1, 0]],
  ["clip", [(x, min, max) => x.maximum(min).minimum(max), -Infinity, Infinity]],
  ["elu", [(x, alpha) => x.lt(0).select(x.expm1().mul(alpha), x), 1]],
  ["hardsigmoid", [(x, alpha, beta) => x.mul(alpha).add(beta).maximum(0).minimum(1), 0.2, 0.5]],
  ["leakyrelu", [(x, alpha) => x.lt(0).select(x.mul(alpha), x), 0.01]],
  ["scaledtanh", [(x, alpha, beta) => x.mul(beta).tanh().mul(alpha), 1, 1]],
  ["softplus", [(x) => x.abs().neg().exp().log1p().add(x.maximum(0))]],
  ["softsign", [(x) => x.div(x.abs().add(1))]],
  ["thresholdedrelu", [(x, alpha) => x.gt(alpha).select(x, 0), 1]],
]);

const BUILT_IN = ["relu", "sigmoid", "tanh", "hardswish"] as const;

/** It takes the parameters that it needs from the front of `alphas` and `betas`. */
export function activationOf(name: string, alphas: number[], betas: number[]): Activation {
  const key = name.toLowerCase();
  const builtIn = BUILT_IN.find((it) => it === key);
  if (builtIn) return builtIn;
  const [body, ...defaults] =
    DEFINITIONS.get(key) ?? fail("UNSUPPORTED", `the activation ${show(name)} is not supported`);
  const [alpha, beta] = defaults.map((fallback, i) => [alphas, betas][i].shift() ?? (fallback as number));
  return formula((x) => body(x, alpha, beta));
}
