// A phase is a padded convolution, so it multiplies weights by zeros that are not terms of the gradient. A weight that
// is NaN or infinite turns those products into NaNs. Such a weight leaves no cell of its phase and channel finite, so
// the redo kernel probes one cell of each, and only then sums the channel's NaNs again from the true terms.
import { type DType, type Precision, precisionOf } from "../../../core/dtypes.js";
import { strideParams } from "../../../engines/axes.js";
import { withStrides } from "../../../engines/views.js";
import { divisor, elementType, i32, i64, input, output, range, u32 } from "../../../kernel.js";
import type { DataGradientProblem } from "../problem.js";

export interface RedoSpec {
  readonly dtype: DType;
  readonly precision: Precision;
  readonly output: DType;
  readonly bias?: DType;
  readonly spatialRank: number;
}

export function redoSpec({ geometry, weight: { dtype }, output: result, bias }: DataGradientProblem): RedoSpec {
  const spatialRank = geometry.axes.length;
  return { dtype, precision: precisionOf(dtype), output: result.dtype, bias: bias?.dtype, spatialRank };
}

export function redoParams(spec: RedoSpec) {
  const strides = strideParams(spec.spatialRank + 2);
  const operand = { data: input(elementType(spec.dtype)), strides };
  const axis = { input: u32, taps: u32, output: u32, stride: divisor, dilation: u32, before: i32, phases: u32 };
  return {
    gradOutput: operand,
    weight: operand,
    output: { data: output(elementType(spec.output)), strides },
    bias: spec.bias && { data: input(elementType(spec.bias)), stride: i64 },
    axes: range(spec.spatialRank).map(() => axis),
    images: u32,
    inputChannels: divisor,
    outputChannels: u32,
  };
}

export function redoArguments({ geometry, gradOutput, weight, output: result, bias }: DataGradientProblem) {
  return {
    ...geometry,
    axes: geometry.axes.map((axis) => ({ ...axis, phases: Math.min(axis.stride, axis.input) })),
    gradOutput: withStrides(gradOutput),
    weight: withStrides(weight),
    output: withStrides(result),
    bias: bias && { data: bias, stride: bias.strides[0] },
  };
}
