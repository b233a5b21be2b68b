// The pair of results that lets attention over parts of the keys be put together.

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

/** Several results of one shape, each some elements after the one before. */
export interface ResultStack extends AttentionResult {
  readonly steps: readonly [output: number, logSumExp: number];
  /**
   * Each element of `logSumExp` is then only the row's peak, and the next in memory is the sum of e^(score − peak).
   * Added to a peak such as a mask's −10⁹, that sum's logarithm would be rounded away.
   */
  readonly isPaired?: boolean;
}

export const alone = <R extends AttentionResult>(result: R): R & ResultStack => ({ ...result, steps: [0, 0] });

export function resultParams({ output, logSumExp }: ResultSpec) {
  return {
    output: { ...targetParams(output.dtype), step: i64 },
    logSumExp: logSumExp && { ...targetParams(logSumExp, 3), step: i64 },
  };
}

export function resultArguments({ output, logSumExp, steps }: ResultStack) {
  return {
    output: { ...withStrides(output), step: steps[0] },
    logSumExp: logSumExp && { ...withStrides(logSumExp), step: steps[1] },
  };
}
