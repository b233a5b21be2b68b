// Checks one separable convolution against its definition.
import { separableConv } from "warpsmith";
import { Dense } from "./arrays.js";
import { geometryOptions, referenceConv } from "./convolution.js";
import { sampleStage } from "./epilogue.js";
import { assertClose, placed, sampler, TOLERANCES } from "./tensors.js";

export const LAST = "channels-last";
const NORMED = { bias: false, norm: "affine", wide: true, activation: "relu6" };
const PLAIN = { bias: false, norm: "none" };

/** Each pixel's channels times the weights. */
function referencePointwise(x, weight) {
  const [images, channels] = x.shape;
  const filters = weight.shape[0];
  const y = new Dense(x.shape.with(1, filters), new Float64Array((x.values.length / channels) * filters));
  const pixels = x.values.length / channels / images;
  return y.map((_, [image, filter, ...place]) => {
    const pixel = place.reduce((flat, coordinate, axis) => flat * x.shape[axis + 2] + coordinate, 0);
    let sum = 0;
    for (let c = 0; c < channels; c++)
      sum += x.values[(image * channels + c) * pixels + pixel] * weight.values[filter * channels + c];
    return sum;
  });
}

export function checkSeparable(
  device,
  { dtype, axes, channels, filters, images = 1, multiplier = 1, fused = true, ...it },
) {
  const sample = sampler(device, it.seed ?? 1);
  const middle = channels * multiplier;
  const x = sample([images, channels, ...axes.map(({ input }) => input)], dtype, it.x ?? LAST);
  const first = sample([middle, 1, ...axes.map(({ taps }) => taps)], dtype, it.depthwiseWeight);
  const second = sample([filters, middle, ...axes.map(() => 1)], dtype, it.pointwiseWeight);
  const depthwise = sampleStage(sample, it.depthwise ?? NORMED, middle, dtype);
  const pointwise = sampleStage(sample, it.pointwise ?? PLAIN, filters, dtype);
  const exact = referenceConv(x.dense, first.dense, axes, channels).map((sum, [, c]) => depthwise.apply(sum, c));
  // Tensor cores take it rounded, and an activation that saturates can make more of that than the tolerance allows.
  const between = it.roundsIntermediate
    ? new Dense(exact.shape, device.tensor(exact.values, { shape: exact.shape, dtype }).readSync())
    : exact;
  const want = referencePointwise(between, second.dense).map((sum, [, k]) => pointwise.apply(sum, k));
  const { stride, padding, dilation } = geometryOptions(axes);
  const y = separableConv(x.tensor, first.tensor, second.tensor, {
    stride,
    padding,
    dilation,
    depthwise: depthwise.options,
    pointwise: pointwise.options,
    fused,
    precision: it.precision,
    out: it.out && placed(device, want.shape, dtype, it.out),
  });
  // There are two roundings: the intermediate's and the result's.
  assertClose(y, want, 2 * TOLERANCES[it.precision ? "f16" : dtype]);
}
