import { checkInteger, checkOptions, MAX_INT32 } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { showShape } from "../../core/shapes.js";
import { checkOptionalReal, checkReal, checkSizes, type OutOption } from "../../engines/checks.js";
import { asI32 } from "../../engines/indices.js";
import { between, checkRangeInKernel } from "../../engines/range-check.js";
import { defineOperator, type Tensor } from "../../runtime/operator/index.js";
import { planLookup } from "../quant/lookup/index.js";
import { checkIds, checkOptionalCapacity, namedResult } from "./checks.js";
import { planCombination } from "./combine.js";
import { planPlacement } from "./placement.js";

export interface PermuteTokensOptions {
  readonly experts: number;
  /** How many assignments each expert keeps, as in `overflowMask`. Default: all. */
  readonly capacity?: number | Tensor;
  /** Tensors or views to write into: `ends` and `slots` are i32. */
  readonly out?: { readonly rows?: Tensor; readonly ends?: Tensor; readonly slots?: Tensor };
}

/**
 * Copies each token once for each of its `assignments`, i32 `[tokens, topK]`, sorted by expert. Expert e's `rows` end
 * at `ends[e]`. `slots` gives each assignment's row, or −1 if it is dropped; the rows left over are zeros.
 *
 * @example
 * const { rows, ends, slots } = permuteTokens(x, routes.experts, { experts: 8 });
 */
export const permuteTokens: (
  x: Tensor,
  assignments: Tensor,
  options: PermuteTokensOptions,
) => { rows: Tensor; ends: Tensor; slots: Tensor } = defineOperator({
  name: "permuteTokens",
  parameters: ["x", "assignments"],
  options: ["experts", "capacity", "out"],
  infer(results, x, assignments, { experts, capacity, out = {} }) {
    checkOptions("out", out, ["rows", "ends", "slots"]);
    const [tokens, hidden] = checkSizes("x", checkReal("x", x), ["tokens", "hidden"]).shape;
    return {
      x,
      assignments: checkSizes("assignments", checkIds("assignments", assignments), [tokens, "topK"]),
      capacity: checkOptionalCapacity(capacity, checkInteger("experts", experts, 1)),
      result: {
        rows: namedResult(results, out, "rows", [assignments.count, hidden], x.dtype),
        ends: namedResult(results, out, "ends", [experts], "i32"),
        slots: namedResult(results, out, "slots", assignments.shape, "i32"),
      },
    };
  },
  plan(planner, { result: { rows, ends, slots }, x, assignments, capacity }) {
    planner.algorithm = "counting-sort";
    planLookup(planner, x, planPlacement(planner, { assignments, capacity, slots, ends }), rows);
  },
  examples: ["37x20 37x2:i32:-1..8 experts=8", "75x9 75x3:i32:0..4 experts=5 capacity=@5:i32:20..60"],
});

export interface UnpermuteTokensOptions extends OutOption {
  /** Shaped like `slots`. Default: ones. */
  readonly weights?: Tensor;
}

/**
 * For each token, the weighted sum of the rows that its `slots` name. A slot of −1 adds nothing. Without
 * weights this is the gradient of `permuteTokens`.
 *
 * @example
 * const y = unpermuteTokens(groupedMatmul(rows, weight, ends), slots, { weights: routes.weights });
 */
export const unpermuteTokens: (rows: Tensor, slots: Tensor, options?: UnpermuteTokensOptions) => Tensor =
  defineOperator({
    name: "unpermuteTokens",
    parameters: ["rows", "slots"],
    options: ["weights", "out"],
    infer(results, rows, slots, { weights, out }) {
      const { shape, dtype } = checkSizes("rows", checkReal("rows", rows), ["rows", "hidden"]);
      if (Math.max(...shape) > MAX_INT32)
        fail("UNSUPPORTED", `rows may have sides up to 2^31 − 1, got ${showShape(shape)}`);
      const [tokens, topK] = checkSizes("slots", checkIds("slots", slots), ["tokens", "topK"]).shape;
      if (weights !== undefined) checkSizes("weights", checkReal("weights", weights), [tokens, topK]);
      const result = results.add({ shape: [tokens, shape[1]], dtype }, checkOptionalReal("out", out));
      return { result, rows, slots, topK, weights };
    },
    plan(planner, problem) {
      const { result, rows, slots } = problem;
      const flag = checkRangeInKernel(planner, between("slots", slots, -1, rows.shape[0] - 1, "a row or −1"), result);
      planCombination(planner, { ...problem, slots: asI32(planner, slots), flag });
    },
    examples: ["30x20 13x2:i32:-1..29 weights=@13x2", "7x9 5x3:i32:0..6"],
  });
