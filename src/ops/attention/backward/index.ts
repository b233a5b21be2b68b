import { checkOptions } from "../../../core/check.js";
import { precisionOf } from "../../../core/dtypes.js";
import { fail } from "../../../core/errors.js";
import { layoutOf } from "../../../core/shapes.js";
import { checkDTypeAmong, checkOptionalReal, checkReal, checkSizes, checkTyped } from "../../../engines/checks.js";
import { COPY, planMap } from "../../../engines/map/index.js";
import { operator, type Planned } from "../../../runtime/operator.js";
import { solve } from "../../../runtime/plan/algorithm.js";
import type { View } from "../../../runtime/plan/view.js";
import type { Tensor } from "../../../runtime/tensor.js";
import { type AttentionPattern, checkAttention, PATTERN_OPTIONS } from "../options.js";
import { withFlags } from "../ranges.js";
import type { PartialAttention } from "../results.js";
import { gpuBackward } from "./gpu.js";
import { hostBackward } from "./host.js";
import { GRADIENTS } from "./problem.js";

export interface AttentionGradients {
  readonly gradQuery: Tensor;
  readonly gradKey: Tensor;
  readonly gradValue: Tensor;
}

/** The forward pass's options, and its two results. */
export interface AttentionBackwardOptions extends AttentionPattern, PartialAttention {
  /** Tensors or views to write into. */
  readonly out?: Partial<AttentionGradients>;
}

const runBackward = operator(
  "attentionBackward",
  ["q", "k", "v", "gradOutput"],
  (planner, q: View, k: View, v: View, gradOutput: View, options: Planned<AttentionBackwardOptions>) => {
    const { out = {} } = checkOptions("the options", options, [...PATTERN_OPTIONS, "output", "logSumExp", "out"]);
    checkOptions("out", out, GRADIENTS);
    const problem = checkAttention(q, k, v, options);
    const shape = q.shape.with(3, v.shape[3]);
    if (shape[3] === 0) fail("INVALID_SHAPE", `v must have a head size of at least 1, got ${v}`);
    const reason = ", as the forward pass gives it";
    const saved = {
      gradOutput: checkSizes(
        "gradOutput",
        checkDTypeAmong("gradOutput", gradOutput, [q.dtype]),
        shape,
        ", like the output",
      ),
      output: checkSizes("output", checkReal("output", options.output), shape, reason),
      logSumExp: checkSizes(
        "logSumExp",
        checkTyped("logSumExp", options.logSumExp, [precisionOf(q.dtype)]),
        shape.slice(0, 3),
        reason,
      ),
    };
    const [gradQuery, gradKey, gradValue] = [q, k, v].map((of, i) => {
      const name = `out.${GRADIENTS[i]}`;
      const spec = { shape: of.shape, dtype: q.dtype, layout: layoutOf(of) };
      return planner.result(spec, checkOptionalReal(name, out[GRADIENTS[i]]), { name });
    });
    planner.useWorkspace(options.workspace);
    const gradients = { gradQuery, gradKey, gradValue };
    const smaller = q.count < k.count ? gradQuery : gradKey;
    const checked = withFlags(planner, problem, smaller);
    if (smaller.count > 0) solve([gpuBackward, hostBackward], { ...checked, ...saved, ...gradients }, planner);
    else for (const gradient of Object.values(gradients)) planMap(planner, COPY, gradient, [0]);
    return gradients;
  },
);

/**
 * The gradients of `attention` with respect to `q`, `k` and `v`, in the dtype of `q`. It takes the forward pass's
 * options and results, stores no scores, and uses no atomics, so every run gives the same bits.
 *
 * @example
 * const saved = attention(q, k, v, { causal: true, returnLogSumExp: true });
 * const { gradQuery, gradKey, gradValue } = attentionBackward(q, k, v, gradOutput, { causal: true, ...saved });
 */
export function attentionBackward(
  q: Tensor,
  k: Tensor,
  v: Tensor,
  gradOutput: Tensor,
  options: AttentionBackwardOptions,
): AttentionGradients {
  return runBackward(q, k, v, gradOutput, options);
}
