import type { Integer, Real } from "../../core/arithmetic.js";
import type { DType, Precision } from "../../core/dtypes.js";
import { divisor, elementType, i32, input, output, range, u32 } from "../../kernel.js";
import type { View } from "../../runtime/plan/view.js";
import { type Spacing, spacingOf, strideParams } from "../axes.js";
import { precisionOfAll, withStrides } from "../views.js";
import type { Axis, Conversions, Footprint, WindowFormula } from "./formula.js";
import { type Rule, spanOf } from "./rule.js";

export interface WindowAxis {
  readonly window: Rule;
  readonly forward: Rule;
  readonly margin: number;
  readonly ratio: number;
}

/** The tensors are `[N, C, ...spatial]`. An i32 tensor holds indices. */
export interface WindowProblem {
  readonly formula: WindowFormula;
  readonly inputs: readonly View[];
  readonly outputs: readonly View[];
  readonly axes: readonly WindowAxis[];
}

export interface TensorSpec {
  readonly dtype: DType;
  /** The spacing of the channels. */
  readonly spacing: Spacing;
}

/** What a window kernel is specialised on. */
export interface WindowSpec {
  readonly formula: WindowFormula;
  readonly precision: Precision;
  readonly rank: number;
  readonly inputs: readonly TensorSpec[];
  readonly outputs: readonly TensorSpec[];
  /** The divisor of each axis's windows if it is 1 or 2, which need no division. */
  readonly divisors: readonly (number | undefined)[];
}

export const viewsOf = ({ inputs, outputs }: WindowProblem): View[] => [...inputs, ...outputs];

/** An f32 cannot hold every index, so f32 kernels move the bits of their i32 tensors unconverted. */
export const keepsBits = ({ precision }: WindowSpec, dtype: string): boolean => dtype === "i32" && precision === "f32";

export function specOf(problem: WindowProblem): WindowSpec {
  const { formula, inputs, outputs, axes } = problem;
  const describe = ({ dtype, strides }: View): TensorSpec => ({ dtype, spacing: spacingOf(strides[1]) });
  return {
    formula,
    precision: precisionOfAll(viewsOf(problem)),
    rank: axes.length + 2,
    inputs: inputs.map(describe),
    outputs: outputs.map(describe),
    divisors: axes.map(({ window }) => (window.divisor <= 2 ? window.divisor : undefined)),
  };
}

export function windowParams({ inputs, outputs, rank, precision }: WindowSpec) {
  const strides = strideParams(rank);
  const rule = { step: i32, begin: i32, end: i32, divisor, size: i32 };
  return {
    inputs: inputs.map(({ dtype }) => ({ data: input(elementType(dtype)), strides })),
    outputs: outputs.map(({ dtype }) => ({ data: output(elementType(dtype)), strides })),
    axes: range(rank - 2).map(() => ({ window: rule, forward: rule, margin: i32, ratio: elementType(precision) })),
    items: u32,
  };
}

export function windowArguments({ inputs, outputs, axes }: WindowProblem) {
  return { inputs: inputs.map(withStrides), outputs: outputs.map(withStrides), axes };
}

export function footprintOf<I extends Integer<I>, V extends Real<V>>(
  formula: WindowFormula,
  axis: Axis<I, V>,
  position: I,
  convert: Conversions<I, V>,
): Footprint<I, V> {
  return { position, ...spanOf(axis.window, position), ...formula.footprint?.(axis, position, convert) };
}
