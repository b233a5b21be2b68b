// What the depthwise kernels share. Each filter has one input channel, so there is no product to give tensor cores.

import { precisionOf } from "../../../core/dtypes.js";
import { sizeParams, stridedInput, stridedOutput } from "../../../engines/axes.js";
import { withStrides } from "../../../engines/views.js";
import { divisor, i32, range, u32 } from "../../../kernel.js";
import type { View } from "../../../runtime/plan/view.js";
import { pixelCount, tapCount } from "../geometry.js";
import type { FilterGradientProblem } from "../problem.js";
import type { PartialSums } from "./partials.js";

export type DepthwiseSpec = ReturnType<typeof describe>["spec"];

export const DEPTHWISE: Omit<PartialSums, "cost" | "plan"> = {
  name: "direct",
  obstacle: ({ geometry }) =>
    geometry.inputChannels === 1 ? undefined : `a group has ${geometry.inputChannels} input channels, not one`,
  /** `[...taps, K]`. */
  target: ({ output }) => output.permute([...range(output.rank).slice(2), 0]),
};

/** Whether neighbouring filters read neighbouring elements of both tensors. */
export function hasAdjacentChannels({ geometry, x, gradOutput }: FilterGradientProblem): boolean {
  return geometry.outputChannels === 1 && x.strides[1] === 1 && gradOutput.strides[1] === 1;
}

export function depthwiseParams({ dtype, into, rank }: DepthwiseSpec) {
  return {
    x: stridedInput(dtype, rank + 2),
    gradOutput: stridedInput(dtype, rank + 2),
    /** `[parts, ...taps, filters]`. */
    into: stridedOutput(into, rank + 2),
    axes: range(rank).map(() => ({ input: u32, stride: i32, dilation: i32, before: i32 })),
    pixelSizes: sizeParams(rank + 1),
    tapSizes: sizeParams(rank),
    pixels: u32,
    partPixels: u32,
    taps: u32,
    filters: u32,
    multiplier: divisor,
  };
}

/** What a kernel is specialised on, and its arguments. */
export function describe({ geometry, x, gradOutput }: FilterGradientProblem, into: View, partPixels: number) {
  const spec = { dtype: x.dtype, precision: precisionOf(x.dtype), into: into.dtype, rank: geometry.axes.length };
  const args = {
    x: withStrides(x),
    gradOutput: withStrides(gradOutput),
    into: withStrides(into),
    axes: geometry.axes,
    pixelSizes: geometry.axes.map((axis) => axis.output),
    tapSizes: geometry.axes.slice(1).map((axis) => axis.taps),
    pixels: pixelCount(geometry),
    partPixels,
    taps: tapCount(geometry),
    filters: gradOutput.shape[1],
    multiplier: geometry.outputChannels,
  };
  return { spec, args };
}
