// Partial results: an output and its log-sum-exp, which together can be merged with attention over other keys.

import { checkOptions } from "../../core/check.js";
import { type DType, precisionOf } from "../../core/dtypes.js";
import { stridedOutput } from "../../engines/axes.js";
import { checkOptionalReal } from "../../engines/checks.js";
import { withStrides } from "../../engines/views.js";
import { i64 } from "../../kernel.js";
import type { Planned, Results, Tensor, View } from "../../runtime/operator/index.js";
import type { TensorSpec } from "../../runtime/tensor-spec.js";
import type { DescribeRows, RowsSpec } from "./problem.js";

export interface PartialAttention {
  readonly output: Tensor;
  /** `[batch, heads, queries]`: log Σ exp(score) over the keys that a query sees. In f32, or f64 for f64 inputs. */
  readonly logSumExp: Tensor;
}

export interface AttentionResult {
  readonly output: View;
  readonly logSumExp?: View;
}

export function addPartialResults(
  results: Results,
  spec: Required<TensorSpec>,
  out: Planned<Partial<PartialAttention>> = {},
): Required<AttentionResult> {
  checkOptions("out", out, ["output", "logSumExp"]);
  const result = (key: keyof PartialAttention, of: TensorSpec): View =>
    results.add(of, checkOptionalReal(`out.${key}`, out[key]), { name: `out.${key}` });
  return {
    output: result("output", spec),
    logSumExp: result("logSumExp", { shape: spec.shape.slice(0, 3), dtype: precisionOf(spec.dtype) }),
  };
}

/** The results of several splits of the keys. The views show the first split. */
export interface SplitResults extends AttentionResult {
  /** The elements from one split to the next, if there are several. */
  readonly steps?: readonly [output: number, logSumExp: number];
  /**
   * If set, each element of `logSumExp` holds the row max m, and the next in memory holds the row sum l. They are kept
   * apart because m + log l would round log l away where m is large, as under a mask of −10⁹.
   */
  readonly hasMaxAndSum?: boolean;
}

export interface ResultSpec {
  readonly output: RowsSpec;
  readonly logSumExp?: DType;
  readonly hasMaxAndSum?: boolean;
}

export function resultSpecOf({ output, logSumExp, hasMaxAndSum }: SplitResults, rows: DescribeRows): ResultSpec {
  return { output: rows(output), logSumExp: logSumExp?.dtype, hasMaxAndSum };
}

export function resultParams({ output, logSumExp }: ResultSpec) {
  return {
    output: { ...stridedOutput(output.dtype, 4), step: i64 },
    logSumExp: logSumExp && { ...stridedOutput(logSumExp, 3), step: i64 },
  };
}

export function resultArguments({ output, logSumExp, steps = [0, 0] }: SplitResults) {
  return {
    output: { ...withStrides(output), step: steps[0] },
    logSumExp: logSumExp && { ...withStrides(logSumExp), step: steps[1] },
  };
}
