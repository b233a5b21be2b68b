// What the depthwise kernels share. Each filter has one input channel, so there is no product to give tensor cores.

import { type DType, type Precision, precisionOf } from "../../../core/dtypes.js";
import { sizeParams, strideParams } from "../../../engines/axes.js";
import { withStrides } from "../../../engines/views.js";
import { divisor, elementType, i32, input, output, range, u32 } from "../../../kernel.js";
import type { View } from "../../../runtime/plan/view.js";
import { pixelCount, tapCount } from "../geometry.js";
import type { FilterGradientProblem } from "../problem.js";

export interface DepthwiseSpec {
  readonly dtype: DType;
  readonly precision: Precision;
  readonly into: DType;
  readonly rank: number;
}

export function depthwiseObstacle({ geometry }: FilterGradientProblem): string | undefined {
  return geometry.inputChannels === 1 ? undefined : `a group has ${geometry.inputChannels} input channels, not one`;
}

/** `[...taps, K]`. */
export function depthwiseTarget({ output }: FilterGradientProblem): View {
  const [filters, , ...taps] = output.shape;
  const [filterStride, , ...strides] = output.strides;
  return output.restride([...taps, filters], [...strides, filterStride]);
}

/** Whether neighbouring filters read neighbouring elements of both tensors. */
export function hasAdjacentChannels({ geometry, x, gradOutput }: FilterGradientProblem): boolean {
  return geometry.outputChannels === 1 && x.strides[1] === 1 && gradOutput.strides[1] === 1;
}

export function depthwiseSpec({ geometry, x }: FilterGradientProblem, into: View): DepthwiseSpec {
  return { dtype: x.dtype, precision: precisionOf(x.dtype), into: into.dtype, rank: geometry.axes.length };
}

export function depthwiseParams({ dtype, into, rank }: DepthwiseSpec) {
  const source = () => ({ data: input(elementType(dtype)), strides: strideParams(rank + 2) });
  return {
    x: source(),
    gradOutput: source(),
    /** `[parts, ...taps, filters]`. */
    into: { data: output(elementType(into)), strides: strideParams(rank + 2) },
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

export function depthwiseArguments({ geometry, x, gradOutput }: FilterGradientProblem, into: View, partPixels: number) {
  return {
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
}
