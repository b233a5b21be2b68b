// The row engine: reductions along one axis, then a formula of the elements and those totals.
import { MAX_INT32 } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { solve } from "../../runtime/plan/algorithm.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import { splitIntoRows } from "../split.js";
import type { Row, RowFormula, Term } from "./formula.js";
import { gpuRows } from "./gpu.js";
import { hostRows } from "./host.js";

export type { Row, RowFormula, Term };

interface RowTensors {
  /** The first gives the shape. One that the formula reports to has a size of one along the axis. */
  readonly outputs: readonly View[];
  /** They must broadcast to that shape. */
  readonly inputs: readonly View[];
  readonly scalars?: readonly number[];
}

export function planRows(
  planner: Planner,
  formula: RowFormula,
  axis: number,
  { outputs, inputs, scalars = [] }: RowTensors,
): void {
  const { shape, count } = outputs[0];
  if (count === 0) return;
  if (shape[axis] > MAX_INT32) fail("UNSUPPORTED", `a row may have up to 2^31 − 1 elements, got ${shape[axis]}`);
  for (const { views, rows, along } of splitIntoRows([...outputs, ...inputs], axis)) {
    const problem = { formula, outputs: views.slice(0, outputs.length), inputs: views.slice(outputs.length), scalars };
    const unit = { size: 1, strides: views.map(() => 1) };
    solve([gpuRows, hostRows], { ...problem, rows, along: along.size > 1 ? along : unit }, planner);
  }
}
