import { type DType, sizeOf } from "../../core/dtypes.js";
import type { View } from "../../runtime/plan/view.js";

export interface SortProblem {
  /** Its rows run along the last axis. */
  readonly x: View;
  /** Dense i32, with the shape of `x` but for the last axis, whose size says how many of each row are wanted. */
  readonly order: View;
  readonly descending: boolean;
}

/** What holds a key: an unsigned number that is ordered as its element is, with NaN last and the two zeros equal. */
export const keyDTypeOf = (dtype: DType): "i32" | "i64" => (sizeOf(dtype) === 8 ? "i64" : "i32");
