// The losses of classification.
import { fail } from "../../../core/errors.js";
import { sameShape, showShape } from "../../../core/shapes.js";
import { checkSizes } from "../../../engines/checks.js";
import { formula } from "../../../engines/formula/trace.js";
import { cast, reshape } from "../../../ops/composite.js";
import { div, mul } from "../../../ops/elementwise/binary.js";
import { compare, select } from "../../../ops/elementwise/compare.js";
import { map } from "../../../ops/elementwise/map.js";
import { unary } from "../../../ops/elementwise/unary.js";
import { reduce } from "../../../ops/reduce/reduce.js";
import { gather } from "../../../ops/shaping/gather.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Attributes } from "../../attributes.js";
import type { Call, Outputs, Translations } from "../../call.js";
import { scalar } from "../common/host.js";
import { inputOf } from "../common/inputs.js";
import { widen } from "../common/tensors.js";

const reductionOf = (node: Attributes) => node.choice("reduction", ["mean", "sum", "none"], "mean");

/** Reduces the negatives of the log-probabilities `x` at the targets. */
function likelihoodLoss(call: Call, x: Tensor): Tensor {
  const { dtype } = call.tensor(0);
  const { shape, count, tensor } = inputOf(call, 1, "integers");
  const weight = call.optionalTensor(2);
  if (x.shape.length < 2 || !sameShape(x.shape.toSpliced(1, 1), shape))
    fail("INVALID_SHAPE", `the targets must be like ${showShape(x.shape)} without axis 1, got ${showShape(shape)}`);
  if (weight) checkSizes("the weight", weight, [x.shape[1]]);
  const targets = reshape(tensor, [count]);
  const isIgnored = call.has("ignore_index") ? compare(targets, call.int("ignore_index"), "eq") : undefined;
  const unlessIgnored = (values: Tensor): Tensor => (isIgnored ? select(isIgnored, 0, values) : values);
  const classes = unlessIgnored(targets);
  const picked = reshape(gather(x, reshape(classes, shape.toSpliced(1, 0, 1)), { axis: 1 }), [count]);
  const weights = weight ? widen(gather(weight, classes)) : scalar(call, "f32", 1).tensor.expand([count]);
  const losses = unlessIgnored(mul(unary(widen(picked), "neg"), weights));
  const reduction = reductionOf(call);
  if (reduction === "none") return cast(reshape(losses, shape), dtype);
  const total = reduce(losses, "sum");
  return cast(reduction === "sum" ? total : div(total, reduce(unlessIgnored(weights), "sum")), dtype);
}

/** Whether a logit is the largest, and exp(logit − largest) if it is not. */
const PEAKS_AND_REST = formula((x, peak) => [x.eq(peak).select(1, 0), x.eq(peak).select(0, x.sub(peak).exp())]);
const LOG_SOFTMAX = formula((x, peak, peaks, rest) => x.sub(peak).sub(peaks.sub(1).add(rest).log1p()));

/**
 * ONNX asks for the digits of a loss near zero, which `crossEntropy` and `logSoftmax` round away as PyTorch does. So the
 * largest exponential, which is one, stays out of the sum, and `log1p` adds it.
 */
function lowerCrossEntropy(call: Call): Outputs {
  const { tensor } = inputOf(call, 0, "floats");
  const x = widen(tensor);
  const overClasses = { axes: 1, keepAxes: true };
  const peak = reduce(x, "max", overClasses);
  const sums = map([x, peak], PEAKS_AND_REST).map((terms) => reduce(terms, "sum", overClasses));
  const logProbabilities = map([x, peak, ...sums], LOG_SOFTMAX);
  return [likelihoodLoss(call, logProbabilities), cast(logProbabilities, tensor.dtype)];
}

const SHARED = { attributes: ["ignore_index", "reduction"], check: reductionOf };

export const LOSSES: Translations = {
  NegativeLogLikelihoodLoss: { ...SHARED, lower: (call) => likelihoodLoss(call, inputOf(call, 0, "floats").tensor) },
  SoftmaxCrossEntropyLoss: { ...SHARED, lower: lowerCrossEntropy },
};
