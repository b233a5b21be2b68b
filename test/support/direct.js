// Checks one direct convolution against its definition.
import { conv } from "warpsmith";
import { geometryOptions, referenceConv } from "./convolution.js";
import { sampleStage } from "./epilogue.js";
import { assertClose, placed, sampler } from "./tensors.js";

export const PLAIN = { bias: false, norm: "none" };

export function checkDirect(device, { dtype, axes, groups, images = 1, inputs = 1, outputs = 1, ...it }) {
  const sample = sampler(device, it.seed ?? 1);
  const x = sample([images, groups * inputs, ...axes.map(({ input }) => input)], dtype, it.x);
  const weight = sample([groups * outputs, inputs, ...axes.map(({ taps }) => taps)], dtype, it.weight);
  const sums = referenceConv(x.dense, weight.dense, axes, groups);
  const { options, apply } = sampleStage(sample, it.stage ?? PLAIN, groups * outputs, dtype);
  const residual = it.residual && sample(sums.shape, dtype, it.residual);
  const y = conv(x.tensor, weight.tensor, {
    ...geometryOptions(axes, groups),
    ...options,
    residual: residual?.tensor,
    out: it.inPlace ? residual?.tensor : it.out && placed(device, sums.shape, dtype, it.out),
    algorithm: "direct",
  });
  assertClose(
    y,
    sums.map((sum, index) => apply(sum, index[1], residual?.dense.at(index))),
  );
}
