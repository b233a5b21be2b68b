import { checkOptions } from "../../../core/check.js";
import { fail, isPlainObject, show, within } from "../../../core/errors.js";
import { layoutOf } from "../../../core/shapes.js";
import { checkReal, checkSizes } from "../../../engines/checks.js";
import { operator, type Planned } from "../../../runtime/operator.js";
import type { View } from "../../../runtime/plan/view.js";
import { Tensor } from "../../../runtime/tensor.js";
import { type PartialAttention, planResults } from "../results.js";
import { planMerge } from "./plan.js";

export interface MergeAttentionOptions {
  /** Tensors or views to write into. */
  readonly out?: Partial<PartialAttention>;
}

/** Every part has parameters of its own in the kernel. */
const MAX_PARTS = 16;

// An operator finds its device by its first argument, so that is the first part's output.
const runMerge = operator(
  "mergeAttention",
  ["parts[0].output", "parts"],
  (planner, first: View, given: Planned<PartialAttention[]>, options: Planned<MergeAttentionOptions>) => {
    const { out } = checkOptions("the options", options, ["out"]);
    const { shape, dtype } = checkSizes("parts[0].output", first, ["batch", "heads", "length", "dim"]);
    if (shape[3] === 0) fail("INVALID_SHAPE", `parts[0].output must have a head size of at least 1, got ${first}`);
    const parts = given.map((part, i) => {
      checkOptions(`parts[${i}]`, part, ["output", "logSumExp"]);
      const [output, logSumExp] = (["output", "logSumExp"] as const).map((key, dropped) => {
        const name = `parts[${i}].${key}`;
        return checkSizes(
          name,
          checkReal(name, part[key]),
          shape.slice(0, 4 - dropped),
          ", to go with the first output",
        );
      });
      return { output, logSumExp, steps: [0, 0] as const };
    });
    const results = planResults(planner, { shape, dtype, layout: layoutOf(first) }, out);
    planMerge(planner, { ...results, parts, depth: 1 });
    return { ...results };
  },
);

/**
 * Puts together attention over disjoint sets of keys, giving attention over all of them. It takes 1 to 16 parts, and
 * its result can be merged further.
 *
 * @example
 * const shared = attention(q, prefixKeys, prefixValues, { returnLogSumExp: true });
 * const own = attention(q, k, v, { causal: true, returnLogSumExp: true });
 * const { output } = mergeAttention([shared, own]);
 */
export function mergeAttention(
  parts: readonly PartialAttention[],
  options: MergeAttentionOptions = {},
): PartialAttention {
  within("mergeAttention", () => {
    const isList = Array.isArray(parts) && parts.length <= MAX_PARTS && isPlainObject(parts[0]);
    if (isList && parts[0].output instanceof Tensor) return;
    fail("INVALID_ARGUMENT", `parts must be an array of 1 to ${MAX_PARTS} { output, logSumExp }, got ${show(parts)}`);
  });
  return runMerge(parts[0].output, parts, options);
}
