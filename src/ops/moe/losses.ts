// The router's two auxiliary losses.

import { checkNumber } from "../../core/check.js";
import { precisionOf } from "../../core/dtypes.js";
import { log } from "../../core/logarithms.js";
import { checkOptionalReal, checkSizes, type OutOption } from "../../engines/checks.js";
import { COPY, planMap, scratchCopy } from "../../engines/map/index.js";
import { planCounts } from "../../engines/rank/index.js";
import { scaled } from "../../engines/rescaling.js";
import { planRows, type RowFormula } from "../../engines/row/index.js";
import { defineOperator, type Planner, type Results, type Tensor, type View } from "../../runtime/operator/index.js";
import { checkIds, checkLogits } from "./checks.js";

/** Σ count × probability, for one token. */
const EXPECTED_COUNT: RowFormula = {
  name: "expectedLoad",
  apply(row) {
    const [logit, count] = row.inputs;
    const { power, rowSum } = row.exponentials(logit, { isReused: true });
    const weighted = row.reduce("sum", (at) => power(at).mul(count(at)));
    row.report(0, weighted.div(rowSum.atLeast(1)));
  },
};

const LOG_SUM: RowFormula = {
  name: "logSumExp",
  apply(row) {
    const { shift, rowSum } = row.exponentials(row.inputs[0]);
    row.report(0, log(rowSum).add(shift));
  },
};

const SCALED_SQUARES: RowFormula = {
  name: "scaledSquares",
  apply(row) {
    const [term] = row.inputs;
    const { sums, unit } = row.sumsInRange((factor) => [
      (at) => scaled(term(at), factor).mul(scaled(term(at), factor)),
    ]);
    row.report(0, sums[0].mul(row.scalars[0]).mul(unit).mul(unit));
  },
};

const SCALED_SUM: RowFormula = {
  name: "scaledSum",
  apply: (row) => row.report(0, row.reduce("sum", row.inputs[0]).mul(row.scalars[0])),
};

/**
 * loss = `scale` × the mean over the tokens. `perToken` gives each token's term, and `sum` adds the terms up. Without
 * tokens the loss is zero.
 */
function planMeanLoss(
  planner: Planner,
  [perToken, sum]: readonly RowFormula[],
  inputs: readonly View[],
  scale: number,
  loss: View,
): void {
  const [{ shape, dtype, rank }] = inputs;
  const terms = planner.scratch({ shape: shape.with(-1, 1), dtype: precisionOf(dtype) });
  const tokens = terms.count;
  if (tokens === 0) planMap(planner, COPY, loss, [0]);
  planRows(planner, perToken, rank - 1, { outputs: [terms.broadcast("the terms", shape)], inputs });
  planRows(planner, sum, 0, {
    outputs: [loss.broadcast("the loss", [tokens])],
    inputs: [terms.restride([tokens], [1])],
    scalars: [scale / tokens],
  });
}

const addLoss = (results: Results, { dtype }: View, out?: View): View =>
  results.add({ shape: [], dtype }, checkOptionalReal("out", out));

export interface LoadBalanceLossOptions extends OutOption {
  /** Default 0.01. */
  readonly alpha?: number;
}

/**
 * The Switch Transformer's loss, a scalar: alpha × experts × Σ over the experts of their share of the `assignments`,
 * i32 `[..., topK]`, × their mean probability. An even load gives alpha.
 *
 * @example
 * const loss = loadBalanceLoss(logits, routeTopK(logits, { k: 2 }).experts);
 */
export const loadBalanceLoss: (logits: Tensor, assignments: Tensor, options?: LoadBalanceLossOptions) => Tensor =
  defineOperator({
    name: "loadBalanceLoss",
    parameters: ["logits", "assignments"],
    options: ["alpha", "out"],
    infer(results, logits, assignments, { alpha = 0.01, out }) {
      const experts = checkLogits(logits);
      checkSizes("assignments", checkIds("assignments", assignments), [...logits.shape.slice(0, -1), "topK"]);
      const scale = (checkNumber("alpha", alpha) * experts) / Math.max(assignments.count, 1);
      return { result: addLoss(results, logits, out), logits, assignments, experts, scale };
    },
    plan(planner, { result, logits, assignments, experts, scale }) {
      const counts = planner.scratch({ shape: [experts], dtype: "i32" });
      planner.algorithm = "prefix-sum";
      planCounts(planner, assignments, counts);
      const inputs = [logits, scratchCopy(planner, counts, precisionOf(logits.dtype))];
      planMeanLoss(planner, [EXPECTED_COUNT, SCALED_SUM], inputs, scale, result);
    },
    examples: ["37x8 37x2:i32:-1..8", "3x5x7 3x5x1:i32:0..6 alpha=1"],
  });

/**
 * The mean over the tokens of (log Σ eˡᵒᵍⁱᵗ)², a scalar. It keeps a router's logits small.
 *
 * @example
 * const loss = routerZLoss(logits);
 */
export const routerZLoss: (logits: Tensor, options?: OutOption) => Tensor = defineOperator({
  name: "routerZLoss",
  parameters: ["logits"],
  options: ["out"],
  infer(results, logits, { out }) {
    checkLogits(logits);
    return { result: addLoss(results, logits, out), logits };
  },
  plan: (planner, { result, logits }) => planMeanLoss(planner, [LOG_SUM, SCALED_SQUARES], [logits], 1, result),
  examples: ["37x8", "3x5x67"],
});
