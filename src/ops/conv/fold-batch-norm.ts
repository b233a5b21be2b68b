// Folds a batch norm once, ahead of the convolutions that would otherwise each do it.

import type { Real } from "../../core/arithmetic.js";
import { isReal, precisionOf } from "../../core/dtypes.js";
import { fail, isPlainObject, show } from "../../core/errors.js";
import { layoutOf, showShape } from "../../core/shapes.js";
import { checkReal } from "../../engines/checks.js";
import {
  type Affine,
  type BatchNorm,
  checkStage,
  type Epilogue,
  foldChannel,
  mapChannels,
} from "../../engines/epilogue.js";
import { planMap } from "../../engines/map/index.js";
import { repeatAround } from "../../engines/split.js";
import { defineOperator, type Planner, type Tensor, View } from "../../runtime/operator/index.js";

/** Writes the folded scale or shift to `output`, whose first axis is the channels. A scale multiplies `weight`. */
function planFolded(
  planner: Planner,
  part: keyof Affine<never>,
  { channels, eps }: Epilogue,
  output: View,
  weight?: View,
): void {
  const names = Object.keys(channels);
  const formula = {
    name: `fold_${part}`,
    // Kernels are cached by a formula's data, so it has to carry all that `apply` depends on.
    variant: [names, eps],
    apply<V extends Real<V>>(inputs: readonly V[]): V {
      const values = mapChannels(channels, (_, name) => inputs[names.indexOf(name)]);
      const folded = foldChannel(values, { eps: eps === undefined ? undefined : inputs[0].constant(eps) })[part] as V;
      return weight ? inputs[names.length].mul(folded) : folded;
    },
  };
  const inputs = Object.values(channels).map((view) => repeatAround(view, 0, output.shape));
  planMap(planner, formula, output, weight ? [...inputs, weight] : inputs);
}

const NORM = '{"mean":"@37","variance":"@37:1..2","weight":"@37","bias":"@37"}';

/**
 * Running statistics as x × scale + shift, in f32, or f64 if any of them is. The result is itself a `batchNorm`.
 *
 * @example
 * const batchNorm = foldBatchNorm({ mean, variance, weight: gamma, bias: beta });
 */
export const foldBatchNorm: (batchNorm: Extract<BatchNorm, { mean: Tensor }>) => { scale: Tensor; shift: Tensor } =
  defineOperator({
    name: "foldBatchNorm",
    parameters: ["batchNorm"],
    infer(results, batchNorm) {
      const mean = checkReal("batchNorm.mean", batchNorm.mean);
      // Any of the tensors may be f32, and the others share one dtype.
      const views = Object.values(batchNorm).filter((it) => it instanceof View);
      const { dtype } = views.find((it) => it.dtype !== "f32") ?? mean;
      const epilogue = checkStage({ batchNorm }, mean.count, isReal(dtype) ? dtype : "f32");
      const spec = { shape: mean.shape, dtype: precisionOf(dtype) };
      return { result: { scale: results.add(spec, undefined), shift: results.add(spec, undefined) }, epilogue };
    },
    plan(planner, { result, epilogue }) {
      planFolded(planner, "scale", epilogue, result.scale);
      planFolded(planner, "shift", epilogue, result.shift);
    },
    examples: [NORM],
  });

/**
 * A new weight and bias that do what `weight`, then `bias`, then `batchNorm` did. The weight keeps its dtype and
 * layout; the bias is f32, or f64 beside f64 weights.
 *
 * @example
 * const folded = foldBatchNormIntoWeight(weight, batchNorm, { bias });
 * const y = conv(x, folded.weight, { bias: folded.bias });
 */
export const foldBatchNormIntoWeight: (
  weight: Tensor,
  batchNorm: BatchNorm,
  options?: { readonly bias?: Tensor },
) => { weight: Tensor; bias: Tensor } = defineOperator({
  name: "foldBatchNormIntoWeight",
  parameters: ["weight", "batchNorm"],
  options: ["bias"],
  infer(results, weight, batchNorm, { bias }) {
    const { shape, dtype, rank } = checkReal("weight", weight);
    if (rank < 2) fail("INVALID_SHAPE", `weight must be [K, C, ...taps], got ${showShape(shape)}`);
    if (!isPlainObject(batchNorm))
      fail("INVALID_ARGUMENT", `batchNorm must be { mean, variance } or { scale, shift }, got ${show(batchNorm)}`);
    const epilogue = checkStage({ bias, batchNorm }, shape[0], dtype);
    const result = {
      weight: results.add({ shape, dtype, layout: layoutOf(weight) }, undefined),
      bias: results.add({ shape: [shape[0]], dtype: precisionOf(dtype) }, undefined),
    };
    return { result, epilogue, weight };
  },
  plan(planner, { result, epilogue, weight }) {
    planFolded(planner, "scale", epilogue, result.weight, weight);
    planFolded(planner, "shift", epilogue, result.bias);
  },
  examples: [`37x5x3x3 ${NORM}`, '37x5x3 {"scale":"@37","shift":"@37"} bias=@37'],
});
