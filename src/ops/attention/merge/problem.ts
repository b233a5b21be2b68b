import type { Real } from "../../../core/arithmetic.js";
import { stridedInput } from "../../../engines/axes.js";
import { precisionOfAll, withStrides } from "../../../engines/views.js";
import { divisor, i64, u32 } from "../../../kernel.js";
import type { View } from "../../../runtime/plan/view.js";
import type { DescribeRows } from "../problem.js";
import { type AttentionResult, resultArguments, resultParams, resultSpecOf, type SplitResults } from "../results.js";

export interface MergeProblem extends AttentionResult {
  /** Each part holds `splits` partial results. */
  readonly parts: readonly (SplitResults & Required<AttentionResult>)[];
  readonly splits: number;
}

export type MergeSpec = ReturnType<typeof mergeSpecOf>;

export function viewsOf({ parts, ...result }: MergeProblem): View[] {
  return [result, ...parts].flatMap(({ output, logSumExp }) => (logSumExp ? [output, logSumExp] : [output]));
}

export function mergeSpecOf(problem: MergeProblem, rows: DescribeRows) {
  return {
    ...resultSpecOf(problem, rows),
    precision: precisionOfAll(viewsOf(problem)),
    parts: problem.parts.map((part) => ({ ...resultSpecOf(part, rows), logSumExp: part.logSumExp.dtype })),
  };
}

export function mergeParams(spec: MergeSpec) {
  return {
    ...resultParams(spec),
    parts: spec.parts.map(({ output, logSumExp }) => ({
      output: { ...stridedInput(output.dtype, 4), step: i64 },
      logSumExp: { ...stridedInput(logSumExp, 3), step: i64 },
    })),
    splits: u32,
    heads: divisor,
    queries: divisor,
    items: u32,
  };
}

export function mergeArguments(problem: MergeProblem) {
  const [, heads, queries] = problem.output.shape;
  const parts = problem.parts.map(({ output, logSumExp, steps = [0, 0] }) => ({
    output: { ...withStrides(output), step: steps[0] },
    logSumExp: { ...withStrides(logSumExp), step: steps[1] },
  }));
  return { ...resultArguments(problem), parts, splits: problem.splits, heads, queries };
}

/** `sum` + weight × value. A part that saw no key adds nothing, whatever its output holds. */
export function addWeighted<V extends Real<V>>(sum: V, weight: V, value: V): V {
  return weight.eq(0).select(sum, value.fma(weight, sum));
}

/** 1 / l, or zero for a row that sees no key. */
export function reciprocalOrZero<V extends Real<V>>(rowSum: V): V {
  return rowSum.eq(0).select(rowSum, rowSum.constant(1).quickDiv(rowSum));
}
