// What the GPU and host kernels of a running sum share.
import { sizeOf } from "../../core/dtypes.js";
import { product } from "../../core/integers.js";
import type { JointAxis } from "../../core/shapes.js";
import { sizeParams, strideArguments, strideParams } from "../../engines/axes.js";
import { FLAG_PARAMS, type FlagArguments } from "../../engines/range-check.js";
import type { Accumulator } from "../../engines/reduce/index.js";
import { elementType, i64, input, output, u32 } from "../../kernel.js";
import type { View } from "../../runtime/plan/view.js";

export interface ScanProblem {
  readonly accumulator: Accumulator;
  /** The output, the input, and optionally each row's starting value. */
  readonly views: readonly View[];
  readonly rows: readonly JointAxis[];
  readonly along: JointAxis;
  /** Is raised if a sum in i64 does not fit the output. A host kernel then only checks, and writes no sums. */
  readonly flag?: FlagArguments;
}

export type ScanSpec = ReturnType<typeof describe>["spec"];

/** A sum fits the output if adding `bias` leaves it with no more than `bits` bits. */
export function rangeOf({ dtypes: [to] }: ScanSpec): { bias: number; bits: number } {
  const bits = 8 * sizeOf(to);
  return { bias: to.startsWith("i") ? 2 ** (bits - 1) : 0, bits };
}

export function paramsOf({ dtypes: [to, ...from], axes, checks }: ScanSpec) {
  return {
    output: output(elementType(to)),
    inputs: from.map((dtype) => input(elementType(dtype))),
    strides: [to, ...from].map(() => strideParams(axes)),
    steps: [i64, i64],
    sizes: sizeParams(axes),
    items: u32,
    length: u32,
    flag: checks ? FLAG_PARAMS : undefined,
  };
}

/** What a kernel is specialised on, and its arguments. There are `lastItems` items along the last axis of the rows. */
export function describe({ accumulator, views, rows, along, flag }: ScanProblem, lastItems: number) {
  const sizes = rows.map(({ size }) => size).with(-1, lastItems);
  const spec = { accumulator, dtypes: views.map(({ dtype }) => dtype), axes: rows.length, checks: flag !== undefined };
  const args = {
    output: views[0],
    inputs: views.slice(1),
    strides: views.map((_, i) => strideArguments(rows, i)),
    steps: along.strides.slice(0, 2),
    sizes: sizes.slice(1),
    items: product(sizes),
    length: along.size,
    flag,
  };
  return { spec, args };
}
