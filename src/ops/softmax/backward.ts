import { checkAxis } from "../../core/check.js";
import { layoutOf } from "../../core/shapes.js";
import { checkGradOutput, checkOptionalReal, checkReal } from "../../engines/checks.js";
import { scaled } from "../../engines/rescaling.js";
import { planRows, type RowFormula } from "../../engines/row/index.js";
import { defineOperator, type Tensor } from "../../runtime/operator/index.js";
import type { SoftmaxOptions } from "./softmax.js";

const SOFTMAX_BACKWARD: RowFormula = {
  name: "softmaxBackward",
  apply(row) {
    const [y, gradient] = row.inputs;
    const { sums, factor, unit } = row.sumsInRange((down) => [(at) => y(at).mul(scaled(gradient(at), down))]);
    const shift = sums[0].neg();
    row.store(0, (at) => gradient(at).fma(factor, shift).mul(y(at)).mul(unit));
  },
};

/**
 * The gradient of `softmax` with respect to its input, from its output `y`.
 *
 * @example
 * const gradScores = softmaxBackward(probabilities, gradProbabilities);
 */
export const softmaxBackward: (y: Tensor, gradOutput: Tensor, options?: SoftmaxOptions) => Tensor = defineOperator({
  name: "softmaxBackward",
  parameters: ["y", "gradOutput"],
  options: ["axis", "out"],
  infer(results, y, gradOutput, { axis = -1, out }) {
    const { shape, dtype, rank } = checkReal("y", y);
    const inputs = [y, checkGradOutput(gradOutput, shape)];
    const along = checkAxis("axis", axis, Math.max(rank, 1));
    const spec = { shape, dtype, layout: layoutOf(y) };
    return { result: results.add(spec, checkOptionalReal("out", out), { inPlace: inputs }), inputs, along };
  },
  plan: (planner, { result, inputs, along }) =>
    planRows(planner, SOFTMAX_BACKWARD, along, { outputs: [result.rank === 0 ? result.unsqueeze(0) : result], inputs }),
  examples: ["37x200 37x200", "5x9x7 5x9x7 axis=1"],
  workloads: [{ call: "16384x4096 16384x4096" }],
});
