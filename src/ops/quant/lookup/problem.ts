// Looking rows up and dequantizing are one problem: each row of the result is one row of a table, converted.

import { BLOCK_FORMATS } from "../../../core/block-formats.js";
import { isBlock, sizeOf } from "../../../core/dtypes.js";
import type { JointAxis } from "../../../core/shapes.js";
import { sizeArguments, sizeParams, spacingOf, strideArguments, strideParams } from "../../../engines/axes.js";
import type { FlagArguments } from "../../../engines/range-check.js";
import { elementType, i32, i64, input, output, u8, u32 } from "../../../kernel.js";
import type { View } from "../../../runtime/plan/view.js";

export interface RowsProblem {
  /** `[entries, ...output.shape]`. Its stride is zero along the axes that the ids run along. */
  readonly table: View;
  /** The entry for each element of the output. Without ids there is only one entry. */
  readonly ids?: View;
  /** Raised by an id out of range, which gives zeros either way. */
  readonly flag?: FlagArguments;
  readonly output: View;
  /** The output's axes but the last. Each has a stride for the output, the table and any ids. */
  readonly axes: readonly JointAxis[];
}

export type RowsSpec = ReturnType<typeof rowsSpec>;

export const lengthOf = ({ output }: RowsProblem): number => output.shape[output.rank - 1];

export function rowsSpec({ table, ids, output, axes }: RowsProblem) {
  const describe = ({ dtype, strides, rank }: View) => ({ dtype, spacing: spacingOf(strides[rank - 1]) });
  return { table: describe(table), output: describe(output), hasIds: ids !== undefined, axes: axes.length };
}

export function formatOf({ table: { dtype } }: RowsSpec) {
  return isBlock(dtype) ? BLOCK_FORMATS[dtype] : undefined;
}

/** A block-quantized table is addressed in bytes. */
export function rowsParams(spec: RowsSpec) {
  return {
    table: input(formatOf(spec) ? u8 : elementType(spec.table.dtype)),
    tableStep: i64,
    // A u32 too large for an i32 is out of range either way.
    ids: spec.hasIds ? { data: input(i32), strides: strideParams(spec.axes), count: u32, stride: i64 } : undefined,
    output: output(elementType(spec.output.dtype)),
    outputStep: i64,
    sizes: sizeParams(spec.axes),
    outputStrides: strideParams(spec.axes),
    tableStrides: strideParams(spec.axes),
    length: u32,
  };
}

export function rowsArguments(problem: RowsProblem) {
  const { table, ids, output, axes } = problem;
  const [entries] = table.shape;
  const unit = isBlock(table.dtype) ? sizeOf(table.dtype) : 1;
  return {
    table,
    tableStep: table.strides[table.rank - 1],
    ids: ids && { data: ids, strides: strideArguments(axes, 2), count: entries, stride: table.strides[0] * unit },
    output,
    outputStep: output.strides[output.rank - 1],
    sizes: sizeArguments(axes),
    outputStrides: strideArguments(axes, 0),
    tableStrides: strideArguments(axes, 1).map((stride) => stride * unit),
    length: lengthOf(problem),
  };
}
