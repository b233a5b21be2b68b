// The norms over the last axis.

import type { OutOption } from "../../engines/checks.js";
import { defineOperator, type Tensor } from "../../runtime/operator/index.js";
import type { Backward, NormGradients, NormOptions } from "./affine.js";
import { afterAdd, backward, forward, type SumOutOption } from "./row-definitions.js";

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

const X = "13x200";
const GAIN = "weight=@200 activation=silu";
const AFFINE = `${GAIN} bias=@200`;
/** A GPU reads so long a row again for each pass, and keeps shorter ones in registers. */
const LONG = "1x17001";
const ROWS = "16384x4096";
const STREAMING = ["wide-accesses", "fewest-bytes"] as const;

/**
 * x / √(mean(x²) + eps) × weight, over the last axis.
 *
 * @example
 * const normed = rmsNorm(hidden, { weight, eps: 1e-6 });
 */
export const rmsNorm: (x: Tensor, options?: RmsNormOptions) => Tensor = defineOperator({
  ...forward("rmsNorm", "rms"),
  examples: [X, `${X}:transposed ${GAIN} eps=0.001`, LONG],
  workloads: [{ call: `${ROWS} weight=@4096` }],
});

/**
 * (x − mean) / √(variance + eps) × weight + bias, over the last axis.
 *
 * @example
 * const normed = layerNorm(hidden, { weight, bias });
 */
export const layerNorm: (x: Tensor, options?: LayerNormOptions) => Tensor = defineOperator({
  ...forward("layerNorm", "layer"),
  examples: [X, `${X} ${AFFINE}`, "2x19x3", LONG],
  workloads: [{ call: `${ROWS} weight=@4096 bias=@4096`, code: { title: "Layer norm", rules: STREAMING } }],
});

/**
 * `sum` = x + residual and `output` = rmsNorm(sum), in one launch that reads each input once. The norm sees the
 * sum as rounded to its dtype.
 *
 * @example
 * const { output } = addRmsNorm(update, stream, { weight, out: { sum: stream } }); // stream += update
 */
export const addRmsNorm: (x: Tensor, residual: Tensor, options?: AddRmsNormOptions) => { output: Tensor; sum: Tensor } =
  defineOperator({
    ...afterAdd("addRmsNorm", "rms"),
    examples: [`${X} ${X}`, `${X} ${X} ${GAIN}`],
    workloads: [
      { call: `${ROWS} ${ROWS} weight=@4096`, code: { title: "Add + RMSNorm", rules: STREAMING } },
      { call: "512x4096 512x4096 weight=@4096", demo: { small: "8x512 8x512 weight=@512" } },
    ],
  });

/**
 * As `addRmsNorm`, with `layerNorm` of the sum.
 *
 * @example
 * const { output, sum } = addLayerNorm(update, stream, { weight, bias });
 */
export const addLayerNorm: (
  x: Tensor,
  residual: Tensor,
  options?: AddLayerNormOptions,
) => { output: Tensor; sum: Tensor } = defineOperator({
  ...afterAdd("addLayerNorm", "layer"),
  examples: [`${X} ${X}`, `${X} ${X} ${AFFINE}`],
  workloads: [{ call: `${ROWS} ${ROWS} weight=@4096 bias=@4096` }],
});

/**
 * weight × x / √(Σx² + eps), over the last axis.
 *
 * @example
 * const normed = scaleNorm(hidden, { weight: gain });
 */
export const scaleNorm: (x: Tensor, options?: ScaleNormOptions) => Tensor = defineOperator({
  ...forward("scaleNorm", "scale"),
  examples: [X, `${X} weight=@1:1..2`],
});

/**
 * weight × x / (mean(|x|ᵖ)^(1/p) + eps) + bias, over the last axis.
 *
 * @example
 * const normed = powerNorm(hidden, { p: 1, weight, bias });
 */
export const powerNorm: (x: Tensor, options?: PowerNormOptions) => Tensor = defineOperator({
  ...forward("powerNorm", "power"),
  examples: [X, `${X} p=1 ${AFFINE}`, `${X} p=1.5`],
});

/**
 * The gradients of `layerNorm` with the same options. For `addLayerNorm`, `x` is the sum.
 *
 * @example
 * const { gradInput, gradWeight, gradBias } = layerNormBackward(x, gradOutput, { weight });
 */
export const layerNormBackward: (x: Tensor, gradOutput: Tensor, options?: LayerNormBackwardOptions) => NormGradients =
  defineOperator({
    ...backward("layerNormBackward", "layer"),
    examples: [`${X} ${X}`, `${X} ${X} ${AFFINE}`],
  });

/**
 * The gradients of `rmsNorm` with the same options. For `addRmsNorm`, `x` is the sum.
 *
 * @example
 * const { gradInput, gradWeight } = rmsNormBackward(x, gradOutput, { weight });
 */
export const rmsNormBackward: (x: Tensor, gradOutput: Tensor, options?: RmsNormBackwardOptions) => GainGradients =
  defineOperator({
    ...backward("rmsNormBackward", "rms"),
    examples: [`${X} ${X}`, `${X} ${X} ${GAIN}`],
  });

/**
 * The gradients of `scaleNorm` with the same options.
 *
 * @example
 * const { gradInput, gradWeight } = scaleNormBackward(x, gradOutput, { weight });
 */
export const scaleNormBackward: (x: Tensor, gradOutput: Tensor, options?: ScaleNormBackwardOptions) => GainGradients =
  defineOperator({
    ...backward("scaleNormBackward", "scale"),
    examples: [`${X} ${X} ${GAIN}`, `${X}:1..2 ${X}:1..2 weight=@1:1..2`],
  });

/**
 * The gradients of `powerNorm` with the same options.
 *
 * @example
 * const { gradInput, gradWeight, gradBias } = powerNormBackward(x, gradOutput, { weight });
 */
export const powerNormBackward: (x: Tensor, gradOutput: Tensor, options?: PowerNormBackwardOptions) => NormGradients =
  defineOperator({
    ...backward("powerNormBackward", "power"),
    examples: [`${X} ${X}`, `${X} ${X} p=1 ${AFFINE}`, `${X} ${X} p=1.5`],
  });
