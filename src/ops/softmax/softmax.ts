import { checkAxis } from "../../core/check.js";
import { checkGradOutput, checkReal, type OutOption } from "../../engines/checks.js";
import { scaled } from "../../engines/rescaling.js";
import { resultLike } from "../../engines/results.js";
import { planRows, type RowFormula } from "../../engines/row/index.js";
import { rowsAlong } from "../../engines/row-reader.js";
import { defineOperator, type Tensor } from "../../runtime/operator/index.js";
import { areLong, planLongRows } from "./long-rows.js";

const SOFTMAX: RowFormula = {
  name: "softmax",
  apply(row) {
    const { power, rowSum } = row.exponentials(row.inputs[0], { isReused: true });
    // A row of nothing but −∞ would give 0 / 0.
    const scale = rowSum.eq(0).select(rowSum, rowSum.constant(1).div(rowSum));
    row.store(0, (at) => power(at).mul(scale));
  },
};

export interface SoftmaxOptions extends OutOption {
  /** Default −1, the last. */
  readonly axis?: number;
}

/**
 * eˣ / Σ eˣ along one axis. A row of nothing but −∞ gives zeros.
 *
 * @example
 * const probabilities = softmax(logits);
 */
export const softmax: (x: Tensor, options?: SoftmaxOptions) => Tensor = defineOperator({
  name: "softmax",
  parameters: ["x"],
  options: ["axis", "out"],
  infer(results, x, { axis = -1, out }) {
    const along = checkAxis("axis", axis, Math.max(checkReal("x", x).rank, 1));
    return { result: resultLike(results, x, out, { inPlace: [x] }), x, along };
  },
  plan(planner, { result, x, along }) {
    const [from, to] = [x, result].map((view) => rowsAlong(view, along));
    if (areLong(planner.hardware, from, to)) planLongRows(planner, from, to);
    else planRows(planner, SOFTMAX, along, { outputs: [x.rank === 0 ? to : result], inputs: [x] });
  },
  examples: ["37x200", "5x9x7 axis=1", "1x70000"],
  workloads: [
    { call: "16384x4096", code: { title: "Softmax", rules: ["wide-accesses", "fewest-bytes"] } },
    { call: "512x4096", demo: { small: "8x512" } },
  ],
});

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
    const inputs = [y, checkGradOutput(gradOutput, checkReal("y", y).shape)];
    const along = checkAxis("axis", axis, Math.max(y.rank, 1));
    return { result: resultLike(results, y, out, { inPlace: inputs }), inputs, along };
  },
  plan: (planner, { result, inputs, along }) =>
    planRows(planner, SOFTMAX_BACKWARD, along, { outputs: [result.rank === 0 ? result.unsqueeze(0) : result], inputs }),
  examples: ["37x200 37x200", "5x9x7 5x9x7 axis=1"],
  workloads: [{ call: "16384x4096 16384x4096" }],
});
