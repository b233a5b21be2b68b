// What the GPU and host kernels of a running sum share.
import type { DType } from "../../core/dtypes.js";
import { product } from "../../core/integers.js";
import type { JointAxis } from "../../core/shapes.js";
import { sizeArguments, sizeParams, strideArguments, strideParams } from "../../engines/axes.js";
import type { Accumulator } from "../../engines/reduce/index.js";
import { elementType, i64, input, output, u32 } from "../../kernel.js";
import type { View } from "../../runtime/plan/view.js";

export interface ScanProblem {
  readonly accumulator: Accumulator;
  /** The output, the input, and if the sums do not start from zero, where each row's does. */
  readonly views: readonly View[];
  readonly rows: readonly JointAxis[];
  readonly along: JointAxis;
}

export interface ScanSpec {
  readonly accumulator: Accumulator;
  readonly dtypes: readonly DType[];
  readonly axes: number;
}

export const specOf = ({ accumulator, views, rows }: ScanProblem): ScanSpec => ({
  accumulator,
  dtypes: views.map(({ dtype }) => dtype),
  axes: rows.length,
});

export function paramsOf({ dtypes: [to, ...from], axes }: ScanSpec) {
  return {
    output: output(elementType(to)),
    inputs: from.map((dtype) => input(elementType(dtype))),
    strides: [to, ...from].map(() => strideParams(axes)),
    steps: [i64, i64],
    sizes: sizeParams(axes),
    items: u32,
    length: u32,
  };
}

export function argumentsOf({ views, rows, along }: ScanProblem, items: readonly { readonly size: number }[]) {
  return {
    output: views[0],
    inputs: views.slice(1),
    strides: views.map((_, i) => strideArguments(rows, i)),
    steps: along.strides.slice(0, 2),
    sizes: sizeArguments(items),
    items: product(items.map(({ size }) => size)),
    length: along.size,
  };
}
