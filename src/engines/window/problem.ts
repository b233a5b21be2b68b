import { divisor, elementType, i32, range, u32 } from "../../kernel.js";
import type { View } from "../../runtime/plan/view.js";
import { spacingOf, stridedInput, stridedOutput } from "../axes.js";
import { precisionOfAll, withStrides } from "../views.js";
import type { WindowFormula } from "./formula.js";
import type { Rule } from "./rule.js";

/** The tensors are `[N, C, ...spatial]`. An i32 tensor holds indices. */
export interface WindowProblem {
  readonly formula: WindowFormula;
  readonly inputs: readonly View[];
  readonly outputs: readonly View[];
  readonly axes: readonly { window: Rule; forward: Rule; margins: readonly number[]; offset: number; ratio: number }[];
}

export const viewsOf = ({ inputs, outputs }: WindowProblem): View[] => [...inputs, ...outputs];

/** An f32 cannot hold every index, so f32 kernels move the bits of their i32 tensors unconverted. */
export const keepsBits = ({ precision }: WindowSpec, dtype: string): boolean => dtype === "i32" && precision === "f32";

export type WindowSpec = ReturnType<typeof describe>["spec"];

/** What a window kernel is specialised on, and the arguments that both kernels take. */
export function describe({ formula, inputs, outputs, axes }: WindowProblem) {
  const specOf = ({ dtype, strides }: View) => ({ dtype, channelSpacing: spacingOf(strides[1]) });
  const isDilated = axes.some(({ forward }) => forward.dilation !== undefined);
  const spec = {
    formula,
    precision: precisionOfAll([...inputs, ...outputs]),
    rank: axes.length + 2,
    inputs: inputs.map(specOf),
    outputs: outputs.map(specOf),
    /** The divisor of each axis's windows if it is 1 or 2, which need no division. */
    divisors: axes.map(({ window }) => (window.divisor <= 2 ? window.divisor : undefined)),
    isDilated,
  };
  const undilated = ({ step, begin, end, divisor, size }: Rule) => ({ step, begin, end, divisor, size });
  const axisArguments = axes.map(({ window, forward, ...others }) => ({
    ...others,
    window: undilated(window),
    forward: undilated(forward),
    dilation: isDilated ? (forward.dilation ?? 1) : undefined,
  }));
  return { spec, args: { inputs: inputs.map(withStrides), outputs: outputs.map(withStrides), axes: axisArguments } };
}

export function windowParams({ inputs, outputs, rank, precision, isDilated }: WindowSpec) {
  const rule = { step: i32, begin: i32, end: i32, divisor, size: i32 };
  return {
    inputs: inputs.map(({ dtype }) => stridedInput(dtype, rank)),
    outputs: outputs.map(({ dtype }) => stridedOutput(dtype, rank)),
    axes: range(rank - 2).map(() => ({
      window: rule,
      forward: rule,
      dilation: isDilated ? divisor : undefined,
      margins: [i32, i32],
      offset: i32,
      ratio: elementType(precision),
    })),
    items: u32,
  };
}
