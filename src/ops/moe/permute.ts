import { checkInteger, checkOptions, MAX_INT32 } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { showShape } from "../../core/shapes.js";
import { checkOptionalReal, checkReal, checkSizes, type OutOption } from "../../engines/checks.js";
import { between, checkRangeInKernel } from "../../engines/range-check.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { planLookup } from "../quant/unpack/lookup/index.js";
import { checkIndices, checkOptionalCapacity, namedResult } from "./checks.js";
import { planCombination } from "./combine.js";
import { planPlacement } from "./placement.js";

export interface PermuteTokensOptions {
  readonly experts: number;
  /** How many assignments each expert keeps, as in `overflowMask`. Default: all. */
  readonly capacity?: number | Tensor;
  /** Tensors or views to write into: `ends` and `slots` are i32. */
  readonly out?: { readonly rows?: Tensor; readonly ends?: Tensor; readonly slots?: Tensor };
}

const runPermute = operator(
  "permuteTokens",
  ["x", "assignments"],
  (planner, x: View, ids: View, options: Planned<PermuteTokensOptions>) => {
    const { out = {} } = checkOptions("the options", options, ["experts", "capacity", "out"]);
    checkOptions("out", out, ["rows", "ends", "slots"]);
    const [tokens, hidden] = checkSizes("x", checkReal("x", x), ["tokens", "hidden"]).shape;
    const assignments = checkSizes("assignments", checkIndices("assignments", ids), [tokens, "topK"]);
    const experts = checkInteger("experts", options.experts, 1);
    const capacity = checkOptionalCapacity(options.capacity, experts);
    const rows = namedResult(planner, out, "rows", [assignments.count, hidden], x.dtype);
    const ends = namedResult(planner, out, "ends", [experts], "i32");
    const slots = namedResult(planner, out, "slots", assignments.shape, "i32");
    planner.algorithm = "counting-sort";
    planLookup(planner, x, planPlacement(planner, { assignments, capacity, slots, ends }), rows);
    return { rows, ends, slots };
  },
);

/**
 * Copies each token once for each of its `assignments`, i32 `[tokens, topK]`, sorted by expert. Expert e's `rows` end
 * at `ends[e]`. `slots` gives each assignment's row, or −1 if it is dropped; the rows left over are zeros.
 *
 * @example
 * const { rows, ends, slots } = permuteTokens(x, routes.experts, { experts: 8 });
 */
export function permuteTokens(
  x: Tensor,
  assignments: Tensor,
  options: PermuteTokensOptions,
): { rows: Tensor; ends: Tensor; slots: Tensor } {
  return runPermute(x, assignments, options);
}

export interface UnpermuteTokensOptions extends OutOption {
  /** Shaped like `slots`. Default: ones. */
  readonly weights?: Tensor;
}

const runUnpermute = operator(
  "unpermuteTokens",
  ["rows", "slots"],
  (planner, rows: View, slots: View, options: Planned<UnpermuteTokensOptions>) => {
    const { out } = checkOptions("the options", options, ["weights", "out"]);
    const { shape, dtype } = checkSizes("rows", checkReal("rows", rows), ["rows", "hidden"]);
    if (Math.max(...shape) > MAX_INT32)
      fail("UNSUPPORTED", `rows may have sides up to 2^31 − 1, got ${showShape(shape)}`);
    const [tokens, topK] = checkSizes("slots", checkIndices("slots", slots), ["tokens", "topK"]).shape;
    const weights = checkOptionalReal("weights", options.weights);
    if (weights) checkSizes("weights", weights, [tokens, topK]);
    const result = planner.result({ shape: [tokens, shape[1]], dtype }, checkOptionalReal("out", out));
    const flag = checkRangeInKernel(planner, between("slots", slots, -1, shape[0] - 1, "a row or −1"), result);
    planCombination(planner, { rows, result, topK, slots, weights, flag });
    return result;
  },
);

/**
 * For each token, the weighted sum of the rows that its `slots` name. A slot of −1 adds nothing. Without
 * weights this is the gradient of `permuteTokens`.
 *
 * @example
 * const y = unpermuteTokens(groupedMatmul(rows, weight, ends), slots, { weights: routes.weights });
 */
export function unpermuteTokens(rows: Tensor, slots: Tensor, options: UnpermuteTokensOptions = {}): Tensor {
  return runUnpermute(rows, slots, options);
}
