import { lastOf } from "../../core/collections.js";
import { type DType, type Precision, precisionOf } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import type { View } from "../../runtime/plan/view.js";
import { type Epilogue, NO_EPILOGUE } from "../epilogue.js";
import { type Operand, operandArguments, simplifyOperand, sizeOfAxes } from "./operand.js";
import { describeResult, type Result, resultArguments, transposeResult } from "./result.js";

/** Split-K cuts K at multiples of this, so that no vector access straddles two parts. */
export const PART_MULTIPLE = 64;

/** output[batch, m, n] = epilogue(Σₖ a[batch, m, k] × b[batch, n, k]) */
export interface Product {
  /** Its dtype is the one that both operands are multiplied in. */
  readonly a: Operand;
  readonly b: Operand;
  /** It has the batch axes, then the axes of `a.outer`, then the axes of `b.outer`. */
  readonly output: View;
  /** Its channels run along n, and its tensors broadcast to the output. */
  readonly epilogue?: Epilogue;
  /** Scales the accumulator before the epilogue. It broadcasts to the output, and changes only along m. */
  readonly rowScale?: View;
  /** Lets f32 operands be rounded to tf32. */
  readonly allowTf32?: boolean;
  /**
   * Split-K: cuts K into parts of this size, a multiple of `PART_MULTIPLE`. The output then has one more axis in
   * front, and gets each part's partial result.
   */
  readonly partDepth?: number;
  /**
   * Where each group of rows ends, i32 `[groups]`. A and the output then have no batch, and B has one for each group.
   * Rows past the last group are left alone. A grouped product needs workspace.
   */
  readonly groups?: View;
  /** For each batch, the index of the matrix of B that it takes: dense i32, all in range. Only for `planPickedGemm`. */
  readonly picks?: View;
}

/** A product as the kernels take it: simplified, and transposed if need be so that the output's rows are contiguous. */
export interface GemmProblem extends Pick<Product, "groups" | "picks"> {
  readonly a: Required<Operand>;
  readonly b: Required<Operand>;
  /** The two operands before they were simplified. */
  readonly given: { readonly a: Operand; readonly b: Operand };
  readonly result: Result;
  readonly batches: number;
  readonly m: number;
  readonly n: number;
  readonly k: number;
  /** Without split-K there is one part, of depth k. */
  readonly parts: number;
  readonly partDepth: number;
  readonly dtype: DType;
  readonly precision: Precision;
  readonly allowTf32: boolean;
}

/** Leaves room to round up to a tile in 32 bits. */
export const MAX_EXTENT = 2 ** 31 - 2 ** 12;

export function toProblem(product: Product): GemmProblem {
  const { a, b, output, epilogue = NO_EPILOGUE, rowScale, allowTf32 = false, partDepth, groups, picks } = product;
  const upright = describeResult(output, epilogue, a.batch.length + (partDepth ? 1 : 0), a.outer.length, rowScale);
  const spread = (direction: "rows" | "columns"): number => {
    const { size, strides } = lastOf(upright[direction]);
    return size > 1 ? strides[0] : Infinity;
  };
  const [first, second, result] =
    !groups && spread("rows") < spread("columns") ? [b, a, transposeResult(upright)] : [a, b, upright];
  const extents = {
    batches: sizeOfAxes(a.batch),
    m: sizeOfAxes(first.outer),
    n: sizeOfAxes(second.outer),
    k: sizeOfAxes(a.depth),
  };
  const largest = Math.max(...Object.values(extents));
  if (largest > MAX_EXTENT)
    fail(
      "UNSUPPORTED",
      `as a matrix product this has a side of ${largest}, and the limit is ${MAX_EXTENT}; split the batch`,
    );
  const { dtype } = a.view;
  return {
    a: simplifyOperand(first),
    b: simplifyOperand(second),
    given: { a: first, b: second },
    result,
    ...extents,
    parts: partDepth ? output.shape[0] : 1,
    partDepth: partDepth ?? extents.k,
    dtype,
    precision: precisionOf(dtype),
    allowTf32,
    groups,
    picks,
  };
}

/** What every kernel takes that reads both operands by their rules. */
export function productArguments({ a, b, result, m, n, k }: GemmProblem) {
  return { a: operandArguments(a), b: operandArguments(b), result: resultArguments(result), m, n, k };
}
