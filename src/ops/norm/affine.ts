// What follows every norm: activation(x̂ × weight + bias), and the gradients of that.

import type { Real } from "../../core/arithmetic.js";
import { checkNumber, checkOptions } from "../../core/check.js";
import { lastOf, memoize } from "../../core/collections.js";
import type { Shape } from "../../core/shapes.js";
import { type Activation, activationGradient, applyActivation, checkActivation } from "../../engines/activation.js";
import { checkOptionalReal, checkPerChannel, checkShaped } from "../../engines/checks.js";
import { type ReduceFormula, sumsInRange } from "../../engines/reduce/index.js";
import { resultLike } from "../../engines/results.js";
import type { Planned, Results, Tensor, View } from "../../runtime/operator/index.js";
import { standardise } from "./statistics.js";

export interface NormOptions {
  /** A gain for each channel, or for each element of a row. It has the dtype of `x`, or f32. */
  readonly weight?: Tensor;
  /** Added after the gain, and shaped like it. */
  readonly bias?: Tensor;
  /** Default 1e-5. */
  readonly eps?: number;
  /** Applied last. */
  readonly activation?: Activation;
}

/** Each gradient has the dtype and shape of its tensor. It is returned even if that tensor was left out. */
export interface NormGradients {
  gradInput: Tensor;
  gradWeight: Tensor;
  gradBias: Tensor;
}

/** The options of a forward operator, as its backward takes them. */
export type Backward<Options, Gradients = NormGradients> = Omit<Options, "out"> & {
  /** Tensors or views to write into. */
  readonly out?: Partial<Gradients>;
};

export const NORM_OPTIONS = ["weight", "bias", "eps", "activation", "out"] as const;

export interface AffineSpec {
  readonly hasWeight: boolean;
  readonly hasBias: boolean;
  readonly activation?: Activation;
}

export interface Affine {
  readonly spec: AffineSpec;
  /** The weight and then the bias, each only if given. A formula takes their values in this order. */
  readonly views: readonly View[];
  readonly eps: number;
}

export function checkAffine(options: Planned<NormOptions>, channels: number, { dtype }: View): Affine {
  const { weight, bias, activation, eps = 1e-5 } = options;
  return {
    spec: {
      hasWeight: weight !== undefined,
      hasBias: bias !== undefined,
      activation: activation === undefined ? undefined : checkActivation("activation", activation),
    },
    views: Object.entries({ weight, bias }).flatMap(([name, view]) =>
      view === undefined ? [] : [checkPerChannel(name, view, channels, dtype)],
    ),
    eps: checkNumber("eps", eps, 0),
  };
}

export const gainOf = <V>({ hasWeight }: AffineSpec, values: readonly V[]): V | number => (hasWeight ? values[0] : 1);

function beforeActivation<V extends Real<V>>(spec: AffineSpec, xHat: V, values: readonly V[]): V {
  const gain = gainOf(spec, values);
  return spec.hasBias ? xHat.fma(gain, lastOf(values)) : xHat.mul(gain);
}

export function applyAffine<V extends Real<V>>(spec: AffineSpec, xHat: V, values: readonly V[]): V {
  return applyActivation(spec.activation, beforeActivation(spec, xHat, values));
}

/** The gradient of x̂ × weight + bias, given the gradient of the activation's output. */
export function throughActivation<V extends Real<V>>(spec: AffineSpec, gradient: V, xHat: V, values: readonly V[]): V {
  return spec.activation
    ? activationGradient(spec.activation, gradient, beforeActivation(spec, xHat, values))
    : gradient;
}

/** Sums the gradients of the weight and the bias. The inputs are gradOutput, x, the statistics and `Affine.views`. */
export const affineGradients = memoize(
  (spec: AffineSpec): ReduceFormula => ({
    variant: spec,
    ...sumsInRange("affineGradients", 2, ([gradOutput, x, prescale, shift, scale, ...values]) => {
      const xHat = standardise(x, [prescale, shift, scale]);
      const gradient = throughActivation(spec, gradOutput, xHat, values);
      return [gradient.mul(xHat), gradient];
    }),
  }),
);

export type GradientViews = { readonly gradInput: View; readonly gradWeight: View; readonly gradBias?: View };

/** Checks `gradOutput`, and declares a norm's gradients. A norm that takes no bias has no `gradBias`. */
export function gradientResults(
  results: Results,
  x: View,
  gradOutput: View,
  { weight, bias, out = {} }: Planned<Backward<NormOptions>>,
  parameterShape: Shape,
  takesBias = true,
): GradientViews {
  checkShaped("gradOutput", gradOutput, x.shape, "like x");
  checkOptions("out", out, takesBias ? ["gradInput", "gradWeight", "gradBias"] : ["gradInput", "gradWeight"]);
  const parameterGradient = (key: keyof NormGradients, { dtype }: View): View => {
    const name = `out.${key}`;
    return results.add({ shape: parameterShape, dtype }, checkOptionalReal(name, out[key]), { name });
  };
  return {
    gradInput: resultLike(results, x, out.gradInput, { name: "out.gradInput" }),
    gradWeight: parameterGradient("gradWeight", weight ?? x),
    ...(takesBias && { gradBias: parameterGradient("gradBias", bias ?? weight ?? x) }),
  };
}
