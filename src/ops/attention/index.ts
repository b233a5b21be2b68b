import { checkBoolean, checkOptions } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { layoutOf } from "../../core/shapes.js";
import { checkOptionalReal, type OutOption } from "../../engines/checks.js";
import { operator, type Planned } from "../../runtime/operator.js";
import { solve } from "../../runtime/plan/algorithm.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { gpuForward } from "./gpu/algorithms.js";
import { hostDecode, hostPrefill } from "./host/algorithms.js";
import { type AttentionPattern, checkAttention, PATTERN_OPTIONS } from "./options.js";
import type { AttentionResult } from "./problem.js";
import { withFlags } from "./ranges.js";
import { type PartialAttention, planResults } from "./results.js";
import { hopperForward } from "./sm90/algorithm.js";

export { type AttentionBackwardOptions, type AttentionGradients, attentionBackward } from "./backward/index.js";
export { type MergeAttentionOptions, mergeAttention } from "./merge/index.js";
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

type Options = AttentionOptions | PartialAttentionOptions;

const ALGORITHMS = [gpuForward, hopperForward, hostPrefill, hostDecode];

function planAttention(
  planner: Planner,
  q: View,
  k: View,
  v: View,
  options: Planned<Options>,
): View | Record<string, View> {
  checkOptions("the options", options, [...PATTERN_OPTIONS, "blockTable", "returnLogSumExp", "out"]);
  const problem = checkAttention(q, k, v, options);
  const spec = { shape: q.shape.with(3, v.shape[3]), dtype: q.dtype, layout: layoutOf(q) };
  if (options.returnLogSumExp !== undefined) checkBoolean("returnLogSumExp", options.returnLogSumExp);
  const results: AttentionResult = options.returnLogSumExp
    ? planResults(planner, spec, options.out)
    : { output: planner.result(spec, checkOptionalReal("out", options.out)) };
  if (v.shape[3] === 0 && results.logSumExp?.count)
    fail("INVALID_SHAPE", `v must have a head size of at least 1, got ${v}`);
  planner.useWorkspace(options.workspace);
  const checked = withFlags(planner, problem, results.output);
  if (results.output.count > 0) solve(ALGORITHMS, { ...checked, ...results }, planner);
  return options.returnLogSumExp ? { ...results } : results.output;
}

const runAttention = operator("attention", ["q", "k", "v"], planAttention);

/**
 * softmax(scale·q·kᵀ + mask)·v, without ever storing the scores. All three are `[batch, heads, length, dim]`; `k` and
 * `v` may have fewer heads and a narrower dtype. A query that sees no key gives zeros.
 *
 * @example
 * const context = attention(q, k, v, { causal: true });
 * const step = attention(q, keyPages, valuePages, { blockTable, kvLengths });
 */
export function attention(q: Tensor, k: Tensor, v: Tensor, options?: AttentionOptions): Tensor;
export function attention(q: Tensor, k: Tensor, v: Tensor, options: PartialAttentionOptions): PartialAttention;
export function attention(q: Tensor, k: Tensor, v: Tensor, options: Options = {}): Tensor | Partial<PartialAttention> {
  return runAttention(q, k, v, options);
}
