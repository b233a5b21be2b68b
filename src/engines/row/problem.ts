import { lastOf } from "../../core/collections.js";
import type { DType, Precision } from "../../core/dtypes.js";
import type { JointAxis } from "../../core/shapes.js";
import { elementType, i64, input, output, range, u32 } from "../../kernel.js";
import type { View } from "../../runtime/plan/view.js";
import { type Spacing, sizeArguments, sizeParams, spacingOf, strideArguments, strideParams } from "../axes.js";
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

/** What a row kernel is specialised on. */
export interface RowSpec {
  readonly formula: RowFormula;
  readonly precision: Precision;
  readonly rowAxes: number;
  readonly scalars: number;
  readonly outputs: number;
  readonly tensors: readonly { readonly dtype: DType; readonly spacing: Spacing }[];
}

export const viewsOf = ({ outputs, inputs }: RowProblem): View[] => [...outputs, ...inputs];

/** The innermost of the axes that number the rows. */
export const acrossOf = ({ rows }: RowProblem): JointAxis => lastOf(rows);

/** Whether memory runs across the rows and not along them, with at least `count` of them side by side. */
export function rowsAreAdjacent(problem: RowProblem, count: number): boolean {
  const across = acrossOf(problem);
  return across.size >= count && across.strides[0] < problem.along.strides[0];
}

/** `vectorAxis` is the axis that a vector's lanes run along. */
export function specOf(problem: RowProblem, vectorAxis: JointAxis = problem.along): RowSpec {
  const { formula, rows, scalars, outputs } = problem;
  const views = viewsOf(problem);
  const tensors = views.map(({ dtype }, i) => ({ dtype, spacing: spacingOf(vectorAxis.strides[i]) }));
  return {
    formula,
    precision: precisionOfAll(views),
    rowAxes: rows.length,
    scalars: scalars.length,
    outputs: outputs.length,
    tensors,
  };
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
