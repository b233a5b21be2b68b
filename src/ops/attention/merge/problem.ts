import type { Real } from "../../../core/arithmetic.js";
import type { DType, Precision } from "../../../core/dtypes.js";
import { precisionOfAll } from "../../../engines/views.js";
import { divisor, i64, u32 } from "../../../kernel.js";
import type { View } from "../../../runtime/plan/view.js";
import { type AttentionResult, type DescribeRows, type ResultSpec, resultSpecOf, sourceParams } from "../problem.js";
import { alone, type ResultStack, resultArguments, resultParams } from "../results.js";

export interface MergeProblem extends AttentionResult {
  /** Each is a stack of `depth` partial results. */
  readonly parts: readonly (ResultStack & { readonly logSumExp: View })[];
  readonly depth: number;
}

export interface MergeSpec extends ResultSpec {
  readonly precision: Precision;
  readonly parts: readonly (ResultSpec & { readonly logSumExp: DType })[];
}

export function viewsOf({ parts, ...result }: MergeProblem): View[] {
  return [result, ...parts].flatMap(({ output, logSumExp }) => (logSumExp ? [output, logSumExp] : [output]));
}

export function mergeSpecOf(problem: MergeProblem, rows: DescribeRows): MergeSpec {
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
      output: { ...sourceParams(output.dtype), step: i64 },
      logSumExp: { ...sourceParams(logSumExp, 3), step: i64 },
    })),
    depth: u32,
    heads: divisor,
    queries: divisor,
    items: u32,
  };
}

export function mergeArguments(problem: MergeProblem) {
  const [, heads, queries] = problem.output.shape;
  const parts = problem.parts.map(({ output, logSumExp, steps }) => ({
    output: { data: output, strides: output.strides, step: steps[0] },
    logSumExp: { data: logSumExp, strides: logSumExp.strides, step: steps[1] },
  }));
  return { ...resultArguments(alone(problem)), parts, depth: problem.depth, heads, queries };
}

/** `sum` + weight × value. A part that saw no key adds nothing, whatever its output holds. */
export function addWeighted<V extends Real<V>>(sum: V, weight: V, value: V): V {
  return weight.eq(0).select(sum, value.fma(weight, sum));
}

/** What turns weighted sums into their mean: zero where there was nothing to weigh. */
export function reciprocalOrZero<V extends Real<V>>(total: V): V {
  return total.eq(0).select(total, total.constant(1).quickDiv(total));
}
