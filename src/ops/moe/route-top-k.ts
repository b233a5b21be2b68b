import { checkBoolean, checkInteger, checkOptions } from "../../core/check.js";
import { defineOperator, type Tensor } from "../../runtime/operator/index.js";
import { checkLogits, namedResult } from "./checks.js";
import { planRoutes } from "./route.js";

export interface RouteTopKOptions {
  /** How many experts each token goes to. */
  readonly k: number;
  /** Whether the weights are the softmax over the chosen experts alone, and not over all. Default true. */
  readonly normalize?: boolean;
  /** Tensors or views to write into: `experts` is i32. */
  readonly out?: { readonly experts?: Tensor; readonly weights?: Tensor };
}

/**
 * The `k` experts with the largest logits for each token, largest first and ties to the lower id, with the softmax of
 * those logits. `logits` is `[..., experts]`, and both results are `[..., k]`.
 *
 * @example
 * const { experts, weights } = routeTopK(linear(x, router), { k: 2 });
 */
export const routeTopK: (logits: Tensor, options: RouteTopKOptions) => { experts: Tensor; weights: Tensor } =
  defineOperator({
    name: "routeTopK",
    parameters: ["logits"],
    options: ["k", "normalize", "out"],
    infer(results, logits, { k, normalize = true, out = {} }) {
      checkOptions("out", out, ["experts", "weights"]);
      checkInteger("k", k, 1, checkLogits(logits));
      const experts = namedResult(results, out, "experts", logits.shape.with(-1, k), "i32");
      const weights = namedResult(results, out, "weights", experts.shape, logits.dtype);
      return { result: { experts, weights }, logits, normalize: checkBoolean("normalize", normalize) };
    },
    plan: (planner, { result, logits, normalize }) =>
      planRoutes(planner, logits, result.experts, result.weights, normalize),
    examples: ["37x8 k=2", "2x5x67:transposed k=5", "37x8 k=2 normalize=false"],
    workloads: [{ call: "16384x8 k=2" }],
  });
