import { checkBoolean } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { layoutOf } from "../../core/shapes.js";
import { checkOptionalReal, type OutOption } from "../../engines/checks.js";
import { defineOperator, type Planned, type Tensor } from "../../runtime/operator/index.js";
import { solve } from "../../runtime/plan/algorithm.js";
import { gpuForward } from "./gpu/algorithms.js";
import { hostDecode, hostPrefill } from "./host/algorithms.js";
import { type AttentionPattern, checkAttention, PATTERN_OPTIONS } from "./options.js";
import { planRangeChecks } from "./range-checks.js";
import { type AttentionResult, addPartialResults, type PartialAttention } from "./results.js";
import { hopperForward } from "./sm90/algorithm.js";

export type { PartialAttention };

export interface AttentionOptions extends AttentionPattern, OutOption {
  /**
   * i32 `[batch, maxPages]`, read on the device. `k` and `v` are then pools, `[pages, heads, pageSize, dim]`, and key j
   * of sequence b lies in page `blockTable[b][j / pageSize]`. It needs `kvLengths`.
   */
  readonly blockTable?: Tensor;
  readonly returnLogSumExp?: false;
}

export interface PartialAttentionOptions extends Omit<AttentionOptions, "returnLogSumExp" | "out"> {
  /** Also returns each query's log-sum-exp, which `mergeAttention` and `attentionBackward` need. */
  readonly returnLogSumExp: true;
  /** Tensors or views to write into. */
  readonly out?: Partial<PartialAttention>;
}

const ALGORITHMS = [gpuForward, hopperForward, hostPrefill, hostDecode];

/**
 * softmax(scale·q·kᵀ + mask)·v, without ever storing the scores. All three are `[batch, heads, length, dim]`; `k` and
 * `v` may have fewer heads and a narrower dtype. A query that sees no key gives zeros.
 *
 * @example
 * const context = attention(q, k, v, { causal: true });
 * const step = attention(q, keyPages, valuePages, { blockTable, kvLengths });
 */
export const attention: {
  (q: Tensor, k: Tensor, v: Tensor, options?: AttentionOptions): Tensor;
  (q: Tensor, k: Tensor, v: Tensor, options: PartialAttentionOptions): PartialAttention;
} = defineOperator({
  name: "attention",
  parameters: ["q", "k", "v"],
  options: [...PATTERN_OPTIONS, "blockTable", "returnLogSumExp", "out"],
  infer(results, q, k, v, options: Planned<AttentionOptions | PartialAttentionOptions>) {
    const problem = checkAttention(q, k, v, options);
    const spec = { shape: q.shape.with(3, v.shape[3]), dtype: q.dtype, layout: layoutOf(q) };
    if (options.returnLogSumExp !== undefined) checkBoolean("returnLogSumExp", options.returnLogSumExp);
    const written: AttentionResult = options.returnLogSumExp
      ? addPartialResults(results, spec, options.out)
      : { output: results.add(spec, checkOptionalReal("out", options.out)) };
    if (v.shape[3] === 0 && written.logSumExp?.count)
      fail("INVALID_SHAPE", `v must have a head size of at least 1, got ${v}`);
    return { result: options.returnLogSumExp ? written : written.output, problem: { ...problem, ...written } };
  },
  plan(planner, { problem }) {
    const checked = planRangeChecks(planner, problem, problem.output);
    if (problem.output.count > 0) solve(ALGORITHMS, checked, planner);
  },
  examples: [
    "1x2x70x32 1x1x70x32 1x1x70x32 causal=true",
    "1x2x70x32 1x1x70x32 1x1x70x32 softcap=0.5",
    "1x2x1x16 1x1x1100x16 1x1x1100x16",
    "2x2x9x20 2x1x13x20 2x1x13x12 window=3,1 mask=@9x13 scale=0.3 returnLogSumExp=true",
    "1x2x11x8 1x2x19x8 1x2x19x8 causal=top-left mask=@11x19:bool blockMask=@3x3:bool blockSize=4,8",
    "2x4x1x16 5x2x4x16:e4m3 5x2x4x16:e5m2 blockTable=@2x3:i32:0..4 kvLengths=@2:i32:1..12 keyScale=0.5 valueScale=2",
  ],
  workloads: [
    {
      call: "1x16x8192x128 1x16x8192x128 1x16x8192x128 causal=true",
      on: "gpu",
      code: { title: "Attention, causal", rules: ["tensor-cores", "async-copies"] },
    },
    {
      call: "1x32x1x128 1x8x32768x128 1x8x32768x128",
      code: { title: "Attention, decoding", rules: ["wide-accesses", "fewest-bytes"], sampling: 64 },
    },
    {
      call: "1x12x512x64 1x12x512x64 1x12x512x64 causal=true",
      demo: {
        title: "attention, causal",
        small: "1x1x64x32 1x1x64x32 1x1x64x32 causal=true",
        flops: ([, heads, length, dim]) => 2 * heads * length * (length + 1) * dim,
      },
    },
  ],
});
