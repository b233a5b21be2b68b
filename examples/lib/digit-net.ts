// A small convolutional network, forward and backward. Its tensors are named as PyTorch names those of the same module.
import {
  activateBackward,
  batchNormBackward,
  batchNormTraining,
  conv,
  convBackwardData,
  convBackwardFilter,
  crossEntropyBackward,
  type Device,
  linear,
  linearBackward,
  maxPool,
  maxPoolBackward,
  type Shape,
  type Tensor,
} from "warpsmith";
import { type Digits, SIDE } from "./digits.js";

type Named = Record<string, Tensor>;

/** Two stages of convolution, batch norm and ReLU; then a pooling, and a linear layer. */
const STAGES = [
  { filter: "conv1.weight", norm: "norm1", inputs: 1, channels: 16 },
  { filter: "conv2.weight", norm: "norm2", inputs: 16, channels: 32 },
] as const;
const PADDING = { padding: 1 };
const POOLING = { size: 2 };
const FEATURES = STAGES[1].channels * (SIDE / POOLING.size) ** 2;
const CLASSES = 10;

export class DigitNet {
  /** What the optimizer changes. */
  readonly parameters: Named = {};
  /** The batch norms' running statistics. */
  readonly buffers: Named = {};

  /** The weights start as PyTorch's do: uniform, within one over the root of a neuron's number of inputs. */
  constructor(device: Device, random: () => number) {
    const make = (shape: Shape, value: () => number): Tensor =>
      device.tensor(Array.from({ length: shape.reduce((a, b) => a * b) }, value), { shape });
    const uniform = (shape: Shape, inputs: number): Tensor => make(shape, () => (2 * random() - 1) / Math.sqrt(inputs));
    for (const { filter, norm, inputs, channels } of STAGES) {
      this.parameters[filter] = uniform([channels, inputs, 3, 3], 9 * inputs);
      this.parameters[`${norm}.weight`] = make([channels], () => 1);
      this.parameters[`${norm}.bias`] = make([channels], () => 0);
      this.buffers[`${norm}.running_mean`] = make([channels], () => 0);
      this.buffers[`${norm}.running_var`] = make([channels], () => 1);
    }
    this.parameters["head.weight"] = uniform([CLASSES, FEATURES], FEATURES);
    this.parameters["head.bias"] = uniform([CLASSES], FEATURES);
  }

  /** The logits, with the running statistics. Each stage is one fused call. */
  predict(images: Tensor): Tensor {
    let x = images;
    for (const { filter, norm } of STAGES) {
      const { runningMean: mean, runningVariance: variance } = this.running(norm);
      const batchNorm = { mean, variance, ...this.affine(norm) };
      x = conv(x, this.parameters[filter], { ...PADDING, batchNorm, activation: "relu" });
    }
    const { weight, bias } = this.affine("head");
    return linear(maxPool(x, POOLING).reshape([-1, FEATURES]), weight, { bias });
  }

  /** The loss on a batch, and its gradient for each parameter. It updates the running statistics. */
  differentiate({ images, labels }: Digits): { loss: Tensor; gradients: Named } {
    let x = images;
    const stages = STAGES.map((stage) => {
      const input = x;
      const sums = conv(x, this.parameters[stage.filter], PADDING);
      const normed = batchNormTraining(sums, {
        ...this.affine(stage.norm),
        ...this.running(stage.norm),
        activation: "relu",
      });
      x = normed.output;
      return { ...stage, input, sums, ...normed };
    });
    const pooled = maxPool(x, POOLING);
    const { weight, bias } = this.affine("head");
    const features = pooled.reshape([-1, FEATURES]);
    const { loss, gradInput: gradLogits } = crossEntropyBackward(linear(features, weight, { bias }), labels);

    const head = linearBackward(features, weight, gradLogits);
    const gradients: Named = { "head.weight": head.gradWeight, "head.bias": head.gradBias };
    let gradient = maxPoolBackward(x, head.gradInput.reshape(pooled.shape), POOLING);
    for (const { filter, norm, input, sums, output, mean, variance } of stages.reverse()) {
      const gradNormed = activateBackward(output, gradient, "relu");
      const { gradInput, gradWeight, gradBias } = batchNormBackward(sums, gradNormed, {
        mean,
        variance,
        ...this.affine(norm),
      });
      const taps = this.parameters[filter];
      gradients[`${norm}.weight`] = gradWeight;
      gradients[`${norm}.bias`] = gradBias;
      gradients[filter] = convBackwardFilter(input, gradInput, { ...PADDING, filterShape: taps.shape });
      if (input !== images) gradient = convBackwardData(gradInput, taps, { ...PADDING, inputShape: input.shape });
    }
    return { loss, gradients };
  }

  private affine(layer: string): { weight: Tensor; bias: Tensor } {
    return { weight: this.parameters[`${layer}.weight`], bias: this.parameters[`${layer}.bias`] };
  }

  private running(norm: string): { runningMean: Tensor; runningVariance: Tensor } {
    return { runningMean: this.buffers[`${norm}.running_mean`], runningVariance: this.buffers[`${norm}.running_var`] };
  }
}
