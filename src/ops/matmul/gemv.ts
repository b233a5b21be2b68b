import { checkBoolean, checkOptions } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { showShape } from "../../core/shapes.js";
import { checkOptionalReal, checkReal, checkTyped, type OutOption } from "../../engines/checks.js";
import { denseOperand, planDenseGemm } from "../../engines/gemm/index.js";
import type { DeviceBuffer } from "../../runtime/memory/buffer.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";

export interface GemvOptions extends OutOption {
  /** Multiplies by the transpose of `a`. Default false. */
  readonly transpose?: boolean;
  /** Holds partial sums, where the depth is split to fill the device. Default: from the pool. */
  readonly workspace?: DeviceBuffer;
}

const runGemv = operator("gemv", ["a", "x"], (planner, a: View, x: View, options: Planned<GemvOptions>) => {
  const { transpose = false, out, workspace } = checkOptions("the options", options, ["transpose", "out", "workspace"]);
  planner.useWorkspace(workspace);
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
  const result = planner.result({ shape: [n], dtype }, checkOptionalReal("out", out));
  planDenseGemm(planner, {
    a: denseOperand(x.unsqueeze(0), 0),
    b: denseOperand(matrix, 0),
    output: result.unsqueeze(0),
  });
  return result;
});

/**
 * The product of a matrix and a vector: a·x, or aᵀ·x with `transpose`.
 *
 * @example
 * const scores = gemv(embeddings, query);
 * const blend = gemv(embeddings, scores, { transpose: true });
 */
export function gemv(a: Tensor, x: Tensor, options: GemvOptions = {}): Tensor {
  return runGemv(a, x, options);
}
