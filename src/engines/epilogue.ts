// What is fused onto the end of a product: activation(scale × sum + shift + beta × addend).
import type { Real } from "../core/arithmetic.js";
import { checkNumber, checkOptions } from "../core/check.js";
import { mapValues } from "../core/collections.js";
import type { DType } from "../core/dtypes.js";
import { isPlainObject } from "../core/errors.js";
import type { Planned } from "../runtime/operator/definition.js";
import type { View } from "../runtime/plan/view.js";
import type { Tensor } from "../runtime/tensor.js";
import { type Activation, applyActivation, checkActivation } from "./activation.js";
import { checkPerChannel } from "./checks.js";
import { evaluate } from "./formula/evaluate.js";
import { isFormula, programOf } from "./formula/program.js";

/** Running statistics, or a batch norm that is already folded into x × scale + shift. */
export type BatchNorm =
  | {
      readonly mean: Tensor;
      readonly variance: Tensor;
      readonly weight?: Tensor;
      readonly bias?: Tensor;
      readonly eps?: number;
    }
  | { readonly scale: Tensor; readonly shift: Tensor };

export interface StageOptions {
  /** One value per output channel, in the input's dtype or f32. */
  readonly bias?: Tensor;
  readonly batchNorm?: BatchNorm;
  readonly activation?: Activation;
}

export type ChannelName = "bias" | "mean" | "variance" | "scale" | "shift";
/** Per channel: ((alpha × sum + bias − mean) / √(variance + eps)) × scale + shift, with any of them left out. */
export type Channels<T> = { readonly [Name in ChannelName]?: T };

export interface Epilogue {
  readonly alpha?: number;
  readonly channels: Channels<View>;
  readonly eps?: number;
  readonly addend?: View;
  readonly beta?: number;
  readonly activation?: Activation;
}

export const NO_EPILOGUE: Epilogue = { channels: {} };

export function mapChannels<A, B>(channels: Channels<A>, map: (value: A, name: ChannelName) => B): Channels<B> {
  return mapValues(channels as Record<ChannelName, A>, map);
}

/** The options that give a formula its second input. */
interface SecondInput {
  readonly addend?: unknown;
  readonly beta?: unknown;
  readonly residual?: unknown;
}

/** Checks the options that convolutions and products share. `prefix` goes before their names in errors. */
export function checkStage(
  { bias, batchNorm, activation, ...others }: Planned<StageOptions> & SecondInput,
  count: number,
  dtype: DType,
  prefix = "",
): Epilogue {
  const channels: { [Name in ChannelName]?: View } = {};
  const take = (as: ChannelName, name: string, value: unknown, required: boolean): void => {
    if (required || value !== undefined) channels[as] = checkPerChannel(prefix + name, value, count, dtype);
  };
  take("bias", "bias", bias, false);
  const normWith = (keys: readonly string[]) =>
    checkOptions(`${prefix}batchNorm`, batchNorm as Record<string, unknown>, keys);
  let eps: number | undefined;
  if (isPlainObject(batchNorm) && ("scale" in batchNorm || "shift" in batchNorm)) {
    const { scale, shift } = normWith(["scale", "shift"]);
    take("scale", "batchNorm.scale", scale, true);
    take("shift", "batchNorm.shift", shift, true);
  } else if (batchNorm !== undefined) {
    const norm = normWith(["mean", "variance", "weight", "bias", "eps"]);
    take("mean", "batchNorm.mean", norm.mean, true);
    take("variance", "batchNorm.variance", norm.variance, true);
    take("scale", "batchNorm.weight", norm.weight, false);
    take("shift", "batchNorm.bias", norm.bias, false);
    eps = checkNumber(`${prefix}batchNorm.eps`, norm.eps ?? 1e-5, 0);
  }
  const inputs = (others.addend ?? others.residual) !== undefined && others.beta !== 0 ? 2 : 1;
  return {
    channels,
    eps,
    activation: activation === undefined ? undefined : checkActivation(`${prefix}activation`, activation, inputs),
  };
}

/** accumulator × scale + shift. A part that is absent costs nothing. */
export interface Affine<V> {
  readonly scale?: V;
  readonly shift?: V;
}

function applyAffine<V extends Real<V>>(x: V, { scale, shift }: Affine<V>): V {
  return scale && shift ? x.fma(scale, shift) : scale ? x.mul(scale) : shift ? x.add(shift) : x;
}

/** Folds a channel's parameters, so that each element takes one multiply-add. */
export function foldChannel<V extends Real<V>>(
  { bias, mean, variance, scale, shift }: Channels<V>,
  { alpha, eps }: { readonly alpha?: V; readonly eps?: V },
): Affine<V> {
  const gain = variance && eps ? (scale ?? variance.constant(1)).div(variance.add(eps).sqrt()) : scale;
  const centre = mean ? (bias ? bias.sub(mean) : mean.neg()) : bias;
  return {
    scale: gain && alpha ? gain.mul(alpha) : (gain ?? alpha),
    shift: centre ? applyAffine(centre, { scale: gain, shift }) : shift,
  };
}

export function finish<V extends Real<V>>(
  sum: V,
  affine: Affine<V>,
  activation: Activation | undefined,
  addend?: V,
  beta?: V,
): V {
  const scaled = applyAffine(sum, affine);
  // A formula of two inputs says for itself what becomes of the addend.
  if (addend && isFormula(activation) && programOf(activation).inputs === 2)
    return evaluate(activation, [scaled, applyAffine(addend, { scale: beta })])[0];
  return applyActivation(activation, addend ? applyAffine(addend, { scale: beta, shift: scaled }) : scaled);
}
