import { checkOptions } from "../../../core/check.js";
import { fail } from "../../../core/errors.js";
import { layoutOf } from "../../../core/shapes.js";
import { checkList, checkReal, checkSizes } from "../../../engines/checks.js";
import { defineOperator } from "../../../runtime/operator/index.js";
import { addPartialResults, type PartialAttention } from "../results.js";
import { planMerge } from "./plan.js";

export interface MergeAttentionOptions {
  /** Tensors or views to write into. */
  readonly out?: Partial<PartialAttention>;
}

/** Every part has parameters of its own in the kernel. */
const MAX_PARTS = 16;

function checkPart(name: string, part: unknown) {
  const { output, logSumExp } = checkOptions(name, part as Partial<PartialAttention>, ["output", "logSumExp"]);
  return { output: checkReal(`${name}.output`, output), logSumExp: checkReal(`${name}.logSumExp`, logSumExp) };
}

/**
 * Puts together attention over disjoint sets of keys, giving attention over all of them. It takes 1 to 16 parts, and
 * its result can be merged further.
 *
 * @example
 * const shared = attention(q, prefixKeys, prefixValues, { returnLogSumExp: true });
 * const own = attention(q, k, v, { causal: true, returnLogSumExp: true });
 * const { output } = mergeAttention([shared, own]);
 */
export const mergeAttention: (parts: readonly PartialAttention[], options?: MergeAttentionOptions) => PartialAttention =
  defineOperator({
    name: "mergeAttention",
    parameters: ["parts"],
    options: ["out"],
    infer(results, given, { out }) {
      const parts = checkList("parts", given, checkPart);
      if (parts.length > MAX_PARTS)
        fail("INVALID_ARGUMENT", `parts must be an array of 1 to ${MAX_PARTS} results, got one of ${parts.length}`);
      const first = checkSizes("parts[0].output", parts[0].output, ["batch", "heads", "length", "dim"]);
      const { shape, dtype } = first;
      if (shape[3] === 0) fail("INVALID_SHAPE", `parts[0].output must have a head size of at least 1, got ${first}`);
      for (const [i, { output, logSumExp }] of parts.entries()) {
        checkSizes(`parts[${i}].output`, output, shape, ", to go with the first output");
        checkSizes(`parts[${i}].logSumExp`, logSumExp, shape.slice(0, 3), ", to go with the first output");
      }
      return { result: addPartialResults(results, { shape, dtype, layout: layoutOf(first) }, out), parts };
    },
    plan: (planner, { result, parts }) => planMerge(planner, { ...result, parts, splits: 1 }),
    examples: ['[{"output":"@2x3x7x20","logSumExp":"@2x3x7"},{"output":"@2x3x7x20","logSumExp":"@2x3x7:f32"}]'],
  });
