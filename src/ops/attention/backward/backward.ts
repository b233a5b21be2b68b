import { checkOptions } from "../../../core/check.js";
import { precisionOf, type RealDType } from "../../../core/dtypes.js";
import { fail } from "../../../core/errors.js";
import { layoutOf } from "../../../core/shapes.js";
import { checkOptionalReal, checkReal, checkSizes, checkTyped } from "../../../engines/checks.js";
import { COPY, planMap } from "../../../engines/map/index.js";
import { defineOperator, type Tensor } from "../../../runtime/operator/index.js";
import { solve } from "../../../runtime/plan/algorithm.js";
import { type AttentionPattern, checkAttention, PATTERN_OPTIONS } from "../options.js";
import { planRangeChecks } from "../range-checks.js";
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

const HEADS = "1x16x8192x128";

function exampleOf(dtype: RealDType, options: string): string {
  const queries = `2x2x9x12:${dtype}`;
  const keys = `2x1x13x12:${dtype}`;
  return `${queries} ${keys} ${keys} ${queries} output=@${queries} logSumExp=@2x2x9:${precisionOf(dtype)}:2..3 ${options}`;
}

/**
 * The gradients of `attention` with respect to `q`, `k` and `v`, in the dtype of `q`. It takes the forward pass's
 * options and results, stores no scores, and uses no atomics, so every run gives the same bits.
 *
 * @example
 * const saved = attention(q, k, v, { causal: true, returnLogSumExp: true });
 * const { gradQuery, gradKey, gradValue } = attentionBackward(q, k, v, gradOutput, { causal: true, ...saved });
 */
export const attentionBackward: (
  q: Tensor,
  k: Tensor,
  v: Tensor,
  gradOutput: Tensor,
  options: AttentionBackwardOptions,
) => AttentionGradients = defineOperator({
  name: "attentionBackward",
  parameters: ["q", "k", "v", "gradOutput"],
  options: [...PATTERN_OPTIONS, "output", "logSumExp", "out"],
  infer(results, q, k, v, gradOutput, options) {
    const { output, logSumExp, out = {} } = options;
    checkOptions("out", out, GRADIENTS);
    const problem = checkAttention(q, k, v, options);
    const shape = q.shape.with(3, v.shape[3]);
    if (shape[3] === 0) fail("INVALID_SHAPE", `v must have a head size of at least 1, got ${v}`);
    const reason = ", as the forward pass gives it";
    checkSizes("gradOutput", checkTyped("gradOutput", gradOutput, [q.dtype]), shape, ", like the output");
    checkSizes("output", checkReal("output", output), shape, reason);
    checkSizes("logSumExp", checkTyped("logSumExp", logSumExp, [precisionOf(q.dtype)]), shape.slice(0, 3), reason);
    const [gradQuery, gradKey, gradValue] = [q, k, v].map((of, i) => {
      const name = `out.${GRADIENTS[i]}`;
      const spec = { shape: of.shape, dtype: q.dtype, layout: layoutOf(of) };
      return results.add(spec, checkOptionalReal(name, out[GRADIENTS[i]]), { name });
    });
    const result = { gradQuery, gradKey, gradValue };
    return { result, problem: { ...problem, gradOutput, output, logSumExp, ...result } };
  },
  plan(planner, { result, problem }) {
    const smaller = problem.q.count < problem.k.count ? result.gradQuery : result.gradKey;
    const checked = planRangeChecks(planner, problem, smaller);
    if (smaller.count > 0) solve([gpuBackward, hostBackward], checked, planner);
    else for (const gradient of Object.values(result)) planMap(planner, COPY, gradient, [0]);
  },
  // The dtype of `logSumExp` follows that of `q`, so each example names both.
  examples: [
    exampleOf("f32", "causal=true"),
    exampleOf("f16", "mask=@9x13:f16 scale=0.3"),
    exampleOf("bf16", "kvLengths=@2:i32:5..13 window=4,2 softcap=0.5"),
    exampleOf("f64", "blockMask=@3x2:bool blockSize=4,8 keyScale=0.5 valueScale=2"),
  ],
  workloads: [
    {
      call: `${HEADS} ${HEADS} ${HEADS} ${HEADS} causal=true output=@${HEADS} logSumExp=@1x16x8192:f32:9..10`,
      on: "gpu",
    },
  ],
});
