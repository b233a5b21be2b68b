import { checkBoolean } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { showShape } from "../../core/shapes.js";
import { checkOptionalReal, checkReal, checkTyped, type OutOption } from "../../engines/checks.js";
import type { DeviceBuffer } from "../../runtime/memory/buffer.js";
import { defineOperator, type Tensor } from "../../runtime/operator/index.js";
import { planFactors } from "./factors.js";

export interface GemvOptions extends OutOption {
  /** Multiplies by the transpose of `a`. Default false. */
  readonly transpose?: boolean;
  /** Holds partial sums, where split-K is used to fill the device. Default: from the pool. */
  readonly workspace?: DeviceBuffer;
}

/**
 * The product of a matrix and a vector: a·x, or aᵀ·x with `transpose`.
 *
 * @example
 * const scores = gemv(embeddings, query);
 * const blend = gemv(embeddings, scores, { transpose: true });
 */
export const gemv: (a: Tensor, x: Tensor, options?: GemvOptions) => Tensor = defineOperator({
  name: "gemv",
  parameters: ["a", "x"],
  options: ["transpose", "out", "workspace"],
  infer(results, a, x, { transpose = false, out }) {
    const { dtype } = checkReal("a", a);
    checkTyped("x", x, [dtype]);
    if (a.rank !== 2) fail("INVALID_SHAPE", `a must be a matrix, got ${showShape(a.shape)}; matmul takes batches`);
    const matrix = checkBoolean("transpose", transpose) ? a.transpose() : a;
    const [n, k] = matrix.shape;
    if (x.rank !== 1 || x.shape[0] !== k) {
      const line = transpose ? "row" : "column";
      fail(
        "INVALID_SHAPE",
        `x must be [${k}], one value per ${line} of a ${showShape(a.shape)}, got ${showShape(x.shape)}`,
      );
    }
    return { result: results.add({ shape: [n], dtype }, checkOptionalReal("out", out)), matrix, x };
  },
  plan: (planner, { result, matrix, x }) =>
    planFactors(planner, { a: x.unsqueeze(0), b: matrix, output: result.unsqueeze(0) }),
  examples: ["96x512 512", "512x96 512 transpose=true", "37x45 45", "5x9000 9000"],
  workloads: [
    { call: "4096x4096 4096", suite: "products", code: { title: "GEMV", rules: ["wide-accesses", "fewest-bytes"] } },
    {
      call: "4096x4096 4096 transpose=true",
      suite: "products",
      code: { title: "GEMV, transposed", rules: ["wide-accesses", "fewest-bytes"] },
    },
    { call: "4096x14336 14336", on: "gpu", suite: "products" },
    { call: "4096x14336 4096 transpose=true", on: "gpu", suite: "products" },
    { call: "2048x2048 2048", demo: { small: "128x128 128" } },
  ],
});
