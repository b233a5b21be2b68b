// The row engine: reductions along one axis, then a formula of the elements and those totals.
import { MAX_INT32 } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { range } from "../../core/integers.js";
import { coalesce, jointAxes } from "../../core/shapes.js";
import { solve } from "../../runtime/plan/algorithm.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import { atLeastOneAxis } from "../axes.js";
import { splitLarge } from "../split.js";
import type { Row, RowFormula, Term } from "./formula.js";
import { gpuRows } from "./gpu.js";
import { hostRows } from "./host.js";

export type { Row, RowFormula, Term };

export interface RowTensors {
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
  const { shape, count, rank } = outputs[0];
  if (count === 0) return;
  if (shape[axis] > MAX_INT32) fail("UNSUPPORTED", `a row may have up to 2^31 − 1 elements, got ${shape[axis]}`);
  const whole = [...outputs, ...inputs].map((view) => view.broadcast("an input", shape));
  for (const views of splitLarge(whole, range(rank).toSpliced(axis, 1))) {
    const axes = jointAxes(views[0].shape, views);
    const along = shape[axis] > 1 ? axes[axis] : { size: 1, strides: views.map(() => 1) };
    const rows = atLeastOneAxis(
      coalesce(axes.toSpliced(axis, 1).sort((a, b) => b.strides[0] - a.strides[0])),
      views.length,
    );
    const problem = {
      formula,
      outputs: views.slice(0, outputs.length),
      inputs: views.slice(outputs.length),
      scalars,
      rows,
      along,
    };
    solve([gpuRows, hostRows], problem, planner);
  }
}
