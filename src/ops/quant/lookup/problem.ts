// Looking rows up and dequantizing are one problem: each row of the result is one row of a table, converted.
import { BLOCK_FORMATS } from "../../../core/block-formats.js";
import { type DType, isBlock, sizeOf } from "../../../core/dtypes.js";
import type { JointAxis } from "../../../core/shapes.js";
import {
  type Spacing,
  sizeArguments,
  sizeParams,
  spacingOf,
  strideArguments,
  strideParams,
} from "../../../engines/axes.js";
import type { FlagArguments } from "../../../engines/range-check.js";
import { elementType, i32, i64, input, output, u8, u32 } from "../../../kernel.js";
import type { View } from "../../../runtime/plan/view.js";

export interface RowsProblem {
  readonly table: View;
  /** Without them, the table has a row for each of the output's. */
  readonly ids?: View;
  /** Without it, an id out of range gives zeros. */
  readonly flag?: FlagArguments;
  readonly output: View;
  /** All but the last of the output's. The strides are the output's, then those of the ids or else the table. */
  readonly axes: readonly JointAxis[];
}

export interface RowsSpec {
  readonly table: { readonly dtype: DType; readonly spacing: Spacing };
  readonly output: { readonly dtype: DType; readonly spacing: Spacing };
  readonly hasIds: boolean;
  readonly axes: number;
}

export const lengthOf = ({ output }: RowsProblem): number => output.shape[output.rank - 1];

export function rowsSpec({ table, ids, output, axes }: RowsProblem): RowsSpec {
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
    ids: spec.hasIds ? { data: input(i32), count: u32, stride: i64 } : undefined,
    output: output(elementType(spec.output.dtype)),
    outputStep: i64,
    sizes: sizeParams(spec.axes),
    outputStrides: strideParams(spec.axes),
    sourceStrides: strideParams(spec.axes),
    length: u32,
  };
}

export function rowsArguments(problem: RowsProblem) {
  const { table, ids, output, axes } = problem;
  const unit = isBlock(table.dtype) ? sizeOf(table.dtype) : 1;
  return {
    table,
    tableStep: table.strides[table.rank - 1],
    ids: ids && { data: ids, count: table.shape[0], stride: table.strides[0] * unit },
    output,
    outputStep: output.strides[output.rank - 1],
    sizes: sizeArguments(axes),
    outputStrides: strideArguments(axes, 0),
    sourceStrides: strideArguments(axes, 1).map((stride) => stride * (ids ? 1 : unit)),
    length: lengthOf(problem),
  };
}
