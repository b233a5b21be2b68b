// The norms over the last axis.

import type { OutOption } from "../../engines/checks.js";
import type { Tensor } from "../../runtime/tensor.js";
import type { Backward, NormGradients, NormOptions } from "./affine.js";
import { addNormOperator, backwardOperator, normOperator, type SumOutOption } from "./row-operators.js";

export interface LayerNormOptions extends NormOptions, OutOption {}
export type RmsNormOptions = Omit<LayerNormOptions, "bias">;

export interface ScaleNormOptions extends RmsNormOptions {
  /** The gain: one number as `[]` or `[1]`, or one for each element of a row. */
  readonly weight?: Tensor;
}

export interface PowerNormOptions extends LayerNormOptions {
  /** Positive. Default 2. */
  readonly p?: number;
}

export interface AddRmsNormOptions extends Omit<RmsNormOptions, "out">, SumOutOption {}
export interface AddLayerNormOptions extends NormOptions, SumOutOption {}

export type GainGradients = Omit<NormGradients, "gradBias">;
export interface LayerNormBackwardOptions extends Backward<LayerNormOptions> {}
export interface RmsNormBackwardOptions extends Backward<RmsNormOptions, GainGradients> {}
export interface ScaleNormBackwardOptions extends Backward<ScaleNormOptions, GainGradients> {}
export interface PowerNormBackwardOptions extends Backward<PowerNormOptions> {}

const runRmsNorm = normOperator("rmsNorm", "rms");
const runAddRmsNorm = addNormOperator("addRmsNorm", "rms");
const runLayerNorm = normOperator("layerNorm", "layer");
const runAddLayerNorm = addNormOperator("addLayerNorm", "layer");
const runScaleNorm = normOperator("scaleNorm", "scale");
const runPowerNorm = normOperator("powerNorm", "power");
const runLayerNormBackward = backwardOperator("layerNormBackward", "layer", "gradBias");
const runRmsNormBackward = backwardOperator("rmsNormBackward", "rms");
const runScaleNormBackward = backwardOperator("scaleNormBackward", "scale");
const runPowerNormBackward = backwardOperator("powerNormBackward", "power", "gradBias");

/**
 * x / √(mean(x²) + eps) × weight, over the last axis.
 *
 * @example
 * const normed = rmsNorm(hidden, { weight, eps: 1e-6 });
 */
export function rmsNorm(x: Tensor, options: RmsNormOptions = {}): Tensor {
  return runRmsNorm(x, options);
}

/**
 * (x − mean) / √(variance + eps) × weight + bias, over the last axis.
 *
 * @example
 * const normed = layerNorm(hidden, { weight, bias });
 */
export function layerNorm(x: Tensor, options: LayerNormOptions = {}): Tensor {
  return runLayerNorm(x, options);
}

/**
 * `sum` = x + residual and `output` = rmsNorm(sum), in one launch that reads each input once. The norm sees the
 * sum as rounded to its dtype.
 *
 * @example
 * const { output } = addRmsNorm(update, stream, { weight, out: { sum: stream } }); // stream += update
 */
export function addRmsNorm(
  x: Tensor,
  residual: Tensor,
  options: AddRmsNormOptions = {},
): { output: Tensor; sum: Tensor } {
  return runAddRmsNorm(x, residual, options);
}

/**
 * As `addRmsNorm`, with `layerNorm` of the sum.
 *
 * @example
 * const { output, sum } = addLayerNorm(update, stream, { weight, bias });
 */
export function addLayerNorm(
  x: Tensor,
  residual: Tensor,
  options: AddLayerNormOptions = {},
): { output: Tensor; sum: Tensor } {
  return runAddLayerNorm(x, residual, options);
}

/**
 * weight × x / √(Σx² + eps), over the last axis.
 *
 * @example
 * const normed = scaleNorm(hidden, { weight: gain });
 */
export function scaleNorm(x: Tensor, options: ScaleNormOptions = {}): Tensor {
  return runScaleNorm(x, options);
}

/**
 * weight × x / (mean(|x|ᵖ)^(1/p) + eps) + bias, over the last axis.
 *
 * @example
 * const normed = powerNorm(hidden, { p: 1, weight, bias });
 */
export function powerNorm(x: Tensor, options: PowerNormOptions = {}): Tensor {
  return runPowerNorm(x, options);
}

/**
 * The gradients of `layerNorm` with the same options. For `addLayerNorm`, `x` is the sum.
 *
 * @example
 * const { gradInput, gradWeight, gradBias } = layerNormBackward(x, gradOutput, { weight });
 */
export function layerNormBackward(
  x: Tensor,
  gradOutput: Tensor,
  options: LayerNormBackwardOptions = {},
): NormGradients {
  return runLayerNormBackward(x, gradOutput, options);
}

/**
 * The gradients of `rmsNorm` with the same options. For `addRmsNorm`, `x` is the sum.
 *
 * @example
 * const { gradInput, gradWeight } = rmsNormBackward(x, gradOutput, { weight });
 */
export function rmsNormBackward(x: Tensor, gradOutput: Tensor, options: RmsNormBackwardOptions = {}): GainGradients {
  return runRmsNormBackward(x, gradOutput, options);
}

/**
 * The gradients of `scaleNorm` with the same options.
 *
 * @example
 * const { gradInput, gradWeight } = scaleNormBackward(x, gradOutput, { weight });
 */
export function scaleNormBackward(
  x: Tensor,
  gradOutput: Tensor,
  options: ScaleNormBackwardOptions = {},
): GainGradients {
  return runScaleNormBackward(x, gradOutput, options);
}

/**
 * The gradients of `powerNorm` with the same options.
 *
 * @example
 * const { gradInput, gradWeight, gradBias } = powerNormBackward(x, gradOutput, { weight });
 */
export function powerNormBackward(
  x: Tensor,
  gradOutput: Tensor,
  options: PowerNormBackwardOptions = {},
): NormGradients {
  return runPowerNormBackward(x, gradOutput, options);
}
