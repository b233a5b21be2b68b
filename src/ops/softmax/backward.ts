import { checkAxis, checkOptions } from "../../core/check.js";
import { layoutOf } from "../../core/shapes.js";
import { checkGradOutput, checkOptionalReal, checkReal } from "../../engines/checks.js";
import { scaled } from "../../engines/rescaling.js";
import { planRows, type RowFormula } from "../../engines/row/index.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import type { SoftmaxOptions } from "./index.js";

const SOFTMAX_BACKWARD: RowFormula = {
  name: "softmaxBackward",
  apply(row) {
    const [y, gradient] = row.inputs;
    const { sums, factor, unit } = row.sumsInRange((down) => [(at) => y(at).mul(scaled(gradient(at), down))]);
    const shift = sums[0].neg();
    row.store(0, (at) => gradient(at).fma(factor, shift).mul(y(at)).mul(unit));
  },
};

const run = operator(
  "softmaxBackward",
  ["y", "gradOutput"],
  (planner, y: View, gradOutput: View, options: Planned<SoftmaxOptions>) => {
    const { axis = -1, out } = checkOptions("the options", options, ["axis", "out"]);
    const { shape, dtype, rank } = checkReal("y", y);
    const inputs = [y, checkGradOutput(gradOutput, shape)];
    const along = checkAxis("axis", axis, Math.max(rank, 1));
    const result = planner.result({ shape, dtype, layout: layoutOf(y) }, checkOptionalReal("out", out), {
      inPlace: inputs,
    });
    planRows(planner, SOFTMAX_BACKWARD, along, { outputs: [rank === 0 ? result.unsqueeze(0) : result], inputs });
    return result;
  },
);

/**
 * The gradient of `softmax` with respect to its input, from its output `y`.
 *
 * @example
 * const gradScores = softmaxBackward(probabilities, gradProbabilities);
 */
export function softmaxBackward(y: Tensor, gradOutput: Tensor, options: SoftmaxOptions = {}): Tensor {
  return run(y, gradOutput, options);
}
