import { denseOperand, planDenseGemm } from "../../engines/gemm/index.js";
import { joinAxes } from "../../engines/gemm/operand.js";
import type { Product } from "../../engines/gemm/problem.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";

export interface Factors extends Pick<Product, "output" | "epilogue" | "rowScale" | "allowTf32"> {
  /** `[...batch, m, k]` and `[...batch, n, k]`; the batches broadcast to the output's. */
  readonly a: View;
  readonly b: View;
  /** Whether `b` rarely changes, so that a packed copy of it is worth keeping. */
  readonly isWeight?: boolean;
}

/** With fewer rows than this in a batch, too much of its last tile would be wasted. */
const MIN_BATCH_ROWS = 256;

/** A tensor map steps from row to row by one stride, so rows with gaps between the batches need to stay batches. */
function needsBatches({ hardware }: Planner, left: View): boolean {
  const hasGaps = joinAxes(denseOperand(left, 0).outer, false).length > 1;
  return hardware.target.hasWgmma && hasGaps && left.shape[left.rank - 2] >= MIN_BATCH_ROWS;
}

export function planFactors(planner: Planner, { a, b, isWeight, ...rest }: Factors): void {
  const batch = rest.output.shape.slice(0, -2);
  const [left, right] = [a, b].map((view) => view.broadcast("an operand", [...batch, ...view.shape.slice(-2)]));
  // Where every batch has the same B, the batches are just more rows of one product.
  const sharesB = batch.every((size, axis) => size <= 1 || right.strides[axis] === 0);
  const batchAxes = sharesB && !needsBatches(planner, left) ? 0 : batch.length;
  const shared = batchAxes > 0 ? right : b.restride(b.shape.slice(-2), b.strides.slice(-2));
  planDenseGemm(planner, {
    ...rest,
    a: denseOperand(left, batchAxes),
    b: { ...denseOperand(shared, batchAxes), isWeight },
  });
}
