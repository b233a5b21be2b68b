import type { DType } from "../../../core/dtypes.js";
import { elementType, i64, input, output, u32 } from "../../../kernel.js";
import type { View } from "../../../runtime/plan/view.js";

export interface ScatterProblem {
  /** `[tokens]`, contiguous. An id that is not below the number of rows, as an unsigned number, is left out. */
  readonly ids: View;
  /** `[tokens, columns]` and `[rows, columns]`. */
  readonly gradOutput: View;
  readonly output: View;
  /** The row that gets no gradient; the number of rows if there is none. */
  readonly skipped: number;
}

export function scatterParams(from: DType, to: DType) {
  return {
    gradOutput: input(elementType(from)),
    fromStrides: [i64, i64],
    output: output(elementType(to)),
    toStrides: [i64, i64],
    columns: u32,
  };
}

export function scatterArguments(gradOutput: View, output: View) {
  const columns = gradOutput.shape[1];
  return { gradOutput, fromStrides: gradOutput.strides, output, toStrides: output.strides.slice(-2), columns };
}
