// A phase is a padded convolution, so it multiplies weights by zeros that are not terms of the gradient. A weight that
// is NaN or infinite turns those products into NaNs. Such a weight leaves no cell of its phase and channel finite, so
// the redo kernel probes one cell of each, and only then sums the channel's NaNs again from the true terms.
import { precisionOf } from "../../../core/dtypes.js";
import { stridedInput, stridedOutput } from "../../../engines/axes.js";
import { withStrides } from "../../../engines/views.js";
import { divisor, elementType, i32, i64, input, range, u32 } from "../../../kernel.js";
import type { DataGradientProblem } from "../problem.js";

export type RedoSpec = ReturnType<typeof redoSpec>;

export function redoSpec({ geometry, weight: { dtype }, output: result, bias }: DataGradientProblem) {
  const spatialRank = geometry.axes.length;
  return { dtype, precision: precisionOf(dtype), output: result.dtype, bias: bias?.dtype, spatialRank };
}

export function redoParams(spec: RedoSpec) {
  const operand = stridedInput(spec.dtype, spec.spatialRank + 2);
  const axis = { input: u32, taps: u32, output: u32, stride: divisor, dilation: u32, before: i32, phases: u32 };
  return {
    gradOutput: operand,
    weight: operand,
    output: stridedOutput(spec.output, spec.spatialRank + 2),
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
