import { checkAxis } from "../../core/check.js";
import { log1p } from "../../core/logarithms.js";
import { checkGradOutput, checkReal, type OutOption } from "../../engines/checks.js";
import { scaled } from "../../engines/rescaling.js";
import { resultLike } from "../../engines/results.js";
import { planRows, type RowFormula } from "../../engines/row/index.js";
import { rowsAlong } from "../../engines/row-reader.js";
import {
  defineOperator,
  type Planned,
  type Planner,
  type Results,
  type Tensor,
  type View,
} from "../../runtime/operator/index.js";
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

const LOG_SOFTMAX: RowFormula = {
  name: "logSoftmax",
  apply(row) {
    const [x] = row.inputs;
    const rowMax = row.reduce("max", x);
    const zero = rowMax.constant(0);
    // The maximum adds exactly one to the sum. Counted apart, it leaves a probability near one all its digits.
    const [maxima, rest] = row.sums([
      (at) => x(at).sub(rowMax).eq(0).select(rowMax.constant(1), zero),
      (at) => x(at).sub(rowMax).eq(0).select(zero, x(at).sub(rowMax).exp()),
    ]);
    const logSum = log1p(maxima.sub(1).add(rest));
    row.store(0, (at) => x(at).sub(rowMax).sub(logSum));
  },
};

export interface SoftmaxOptions extends OutOption {
  /** Default −1, the last. */
  readonly axis?: number;
}

interface Problem {
  readonly result: View;
  readonly inputs: readonly View[];
  readonly along: number;
}

function inferRows(results: Results, inputs: readonly View[], { axis = -1, out }: Planned<SoftmaxOptions>): Problem {
  const along = checkAxis("axis", axis, Math.max(inputs[0].rank, 1));
  return { result: resultLike(results, inputs[0], out, { inPlace: inputs }), inputs, along };
}

function planFormula(planner: Planner, formula: RowFormula, { result, inputs, along }: Problem): void {
  planRows(planner, formula, along, { outputs: [result.rank === 0 ? result.unsqueeze(0) : result], inputs });
}

const forward = (formula: RowFormula) => ({
  parameters: ["x"],
  options: ["axis", "out"] as const,
  infer: (results: Results, x: View, options: Planned<SoftmaxOptions>) =>
    inferRows(results, [checkReal("x", x)], options),
  plan(planner: Planner, problem: Problem): void {
    const [from, to] = [problem.inputs[0], problem.result].map((view) => rowsAlong(view, problem.along));
    if (areLong(planner.hardware, from, to)) planLongRows(planner, from, to, formula === LOG_SOFTMAX);
    else planFormula(planner, formula, problem);
  },
});

const backward = (formula: RowFormula) => ({
  parameters: ["y", "gradOutput"],
  options: ["axis", "out"] as const,
  infer: (results: Results, y: View, gradOutput: View, options: Planned<SoftmaxOptions>) =>
    inferRows(results, [y, checkGradOutput(gradOutput, checkReal("y", y).shape)], options),
  plan: (planner: Planner, problem: Problem) => planFormula(planner, formula, problem),
});

/**
 * eˣ / Σ eˣ along one axis. A row of nothing but −∞ gives zeros.
 *
 * @example
 * const probabilities = softmax(logits);
 */
export const softmax: (x: Tensor, options?: SoftmaxOptions) => Tensor = defineOperator({
  name: "softmax",
  ...forward(SOFTMAX),
  examples: ["37x200", "5x9x7 axis=1", "1x70000"],
  workloads: [
    { call: "16384x4096", code: { title: "Softmax", rules: ["wide-accesses", "fewest-bytes"] } },
    { call: "512x4096", demo: { small: "8x512" } },
  ],
});

/**
 * x − log Σ eˣ along one axis. It stays finite where `softmax` underflows to zero.
 *
 * @example
 * const logProbabilities = logSoftmax(logits);
 */
export const logSoftmax: (x: Tensor, options?: SoftmaxOptions) => Tensor = defineOperator({
  name: "logSoftmax",
  ...forward(LOG_SOFTMAX),
  examples: ["37x200", "5x9x7 axis=1", "1x20001"],
  workloads: [{ call: "16384x4096" }],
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
  ...backward(SOFTMAX_BACKWARD),
  examples: ["37x200 37x200", "5x9x7 5x9x7 axis=1"],
  workloads: [{ call: "16384x4096 16384x4096" }],
});

const LOG_SOFTMAX_BACKWARD: RowFormula = {
  name: "logSoftmaxBackward",
  apply(row) {
    const [y, gradient] = row.inputs;
    const { sums, factor, unit } = row.sumsInRange((down) => [(at) => scaled(gradient(at), down)]);
    const total = sums[0].neg();
    row.store(0, (at) => y(at).exp().fma(total, gradient(at).mul(factor)).mul(unit));
  },
};

/**
 * The gradient of `logSoftmax` with respect to its input, from its output `y`.
 *
 * @example
 * const gradLogits = logSoftmaxBackward(logProbabilities, gradLogProbabilities);
 */
export const logSoftmaxBackward: (y: Tensor, gradOutput: Tensor, options?: SoftmaxOptions) => Tensor = defineOperator({
  name: "logSoftmaxBackward",
  ...backward(LOG_SOFTMAX_BACKWARD),
  examples: ["37x200:-9..0 37x200", "5x9x7:-4..0 5x9x7 axis=1"],
});
