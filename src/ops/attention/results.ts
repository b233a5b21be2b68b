// Partial results: an output and its log-sum-exp, which together can be merged with attention over other keys.

import { checkOptions } from "../../core/check.js";
import { precisionOf } from "../../core/dtypes.js";
import { checkOptionalReal } from "../../engines/checks.js";
import { withStrides } from "../../engines/views.js";
import { i64 } from "../../kernel.js";
import type { Planned, Results, Tensor, View } from "../../runtime/operator/index.js";
import type { TensorSpec } from "../../runtime/tensor-spec.js";
import { type AttentionResult, type ResultSpec, targetParams } from "./problem.js";

export interface PartialAttention {
  readonly output: Tensor;
  /** `[batch, heads, queries]`: log Σ exp(score) over the keys that a query sees. In f32, or f64 for f64 inputs. */
  readonly logSumExp: Tensor;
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
  /** The elements from one split to the next. */
  readonly steps: readonly [output: number, logSumExp: number];
  /**
   * If set, each element of `logSumExp` holds the row max m, and the next in memory holds the row sum l. They are kept
   * apart because m + log l would round log l away where m is large, as under a mask of −10⁹.
   */
  readonly hasMaxAndSum?: boolean;
}

export const unsplit = <R extends AttentionResult>(result: R): R & SplitResults => ({ ...result, steps: [0, 0] });

export function resultParams({ output, logSumExp }: ResultSpec) {
  return {
    output: { ...targetParams(output.dtype), step: i64 },
    logSumExp: logSumExp && { ...targetParams(logSumExp, 3), step: i64 },
  };
}

export function resultArguments({ output, logSumExp, steps }: SplitResults) {
  return {
    output: { ...withStrides(output), step: steps[0] },
    logSumExp: logSumExp && { ...withStrides(logSumExp), step: steps[1] },
  };
}
