import { lastOf } from "../../core/collections.js";
import type { JointAxis } from "../../core/shapes.js";
import { elementType, i64, input, output, range, u32 } from "../../kernel.js";
import type { View } from "../../runtime/plan/view.js";
import { sizeArguments, sizeParams, spacingOf, strideArguments, strideParams } from "../axes.js";
import { precisionOfAll } from "../views.js";
import type { RowFormula } from "./formula.js";

export interface RowProblem {
  readonly formula: RowFormula;
  readonly outputs: readonly View[];
  readonly inputs: readonly View[];
  readonly scalars: readonly number[];
  /** Each axis lists the outputs' strides, then the inputs'. */
  readonly rows: readonly JointAxis[];
  readonly along: JointAxis;
}

export type RowSpec = ReturnType<typeof specOf>;

export const viewsOf = ({ outputs, inputs }: RowProblem): View[] => [...outputs, ...inputs];

/** Whether memory runs across the rows and not along them, with at least `count` of them side by side. */
export function rowsAreAdjacent(problem: RowProblem, count: number): boolean {
  const across = lastOf(problem.rows);
  return across.size >= count && across.strides[0] < problem.along.strides[0];
}

/** What a row kernel is specialised on. `vectorAxis` is the axis that a vector's lanes run along. */
export function specOf(problem: RowProblem, vectorAxis: JointAxis = problem.along) {
  const { formula, rows, scalars, outputs } = problem;
  const views = viewsOf(problem);
  const tensors = views.map(({ dtype }, i) => ({ dtype, spacing: spacingOf(vectorAxis.strides[i]) }));
  const precision = precisionOfAll(views);
  return { formula, precision, rowAxes: rows.length, scalars: scalars.length, outputs: outputs.length, tensors };
}

export function rowParams({ tensors, outputs, rowAxes, scalars, precision }: RowSpec) {
  return {
    outputs: tensors.slice(0, outputs).map(({ dtype }) => output(elementType(dtype))),
    inputs: tensors.slice(outputs).map(({ dtype }) => input(elementType(dtype))),
    scalars: range(scalars).map(() => elementType(precision)),
    strides: tensors.map(() => strideParams(rowAxes)),
    steps: tensors.map(() => i64),
    sizes: sizeParams(rowAxes),
    items: u32,
    length: u32,
  };
}

export function rowArguments(problem: RowProblem) {
  const { outputs, inputs, scalars, rows, along } = problem;
  return {
    outputs,
    inputs,
    scalars,
    strides: viewsOf(problem).map((_, i) => strideArguments(rows, i)),
    steps: along.strides,
    sizes: sizeArguments(rows),
    items: rows.reduce((count, { size }) => count * size, 1),
    length: along.size,
  };
}
