// The router's two auxiliary losses.
import { checkNumber, checkOptions } from "../../core/check.js";
import { precisionOf } from "../../core/dtypes.js";
import { log } from "../../core/logarithms.js";
import { checkOptionalReal, checkSizes, type OutOption } from "../../engines/checks.js";
import { asFloats, COPY, planMap } from "../../engines/map/index.js";
import { planRanks } from "../../engines/rank/index.js";
import { scaled } from "../../engines/rescaling.js";
import { planRows, type RowFormula } from "../../engines/row/index.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { checkIndices, checkLogits } from "./checks.js";

/** Σ count × probability, for one token. */
const EXPECTED_COUNT: RowFormula = {
  name: "expectedLoad",
  apply(row) {
    const [logit, count] = row.inputs;
    const { power, total } = row.exponentials(logit, { isReused: true });
    const weighted = row.reduce("sum", (at) => power(at).mul(count(at)));
    row.report(0, weighted.div(total.atLeast(1)));
  },
};

const LOG_SUM: RowFormula = {
  name: "logSumExp",
  apply(row) {
    const { shift, total } = row.exponentials(row.inputs[0]);
    row.report(0, log(total).add(shift));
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

/** `scale` × the mean over the tokens of what `perToken` reports for each, as `total` sums it. Zero without tokens. */
function planMeanLoss(
  planner: Planner,
  [perToken, total]: readonly RowFormula[],
  inputs: readonly View[],
  scale: number,
  out?: View,
): View {
  const [{ shape, dtype, rank }] = inputs;
  const loss = planner.result({ shape: [], dtype }, checkOptionalReal("out", out));
  const terms = planner.scratch({ shape: shape.with(-1, 1), dtype: precisionOf(dtype) });
  const tokens = terms.count;
  if (tokens === 0) planMap(planner, COPY, loss, [0]);
  planRows(planner, perToken, rank - 1, { outputs: [terms.broadcast("the terms", shape)], inputs });
  planRows(planner, total, 0, {
    outputs: [loss.broadcast("the loss", [tokens])],
    inputs: [terms.restride([tokens], [1])],
    scalars: [scale / tokens],
  });
  return loss;
}

export interface LoadBalanceLossOptions extends OutOption {
  /** Default 0.01. */
  readonly alpha?: number;
}

const runLoadBalanceLoss = operator(
  "loadBalanceLoss",
  ["logits", "assignments"],
  (planner, logits: View, ids: View, options: Planned<LoadBalanceLossOptions>) => {
    const { alpha = 0.01, out } = checkOptions("the options", options, ["alpha", "out"]);
    const experts = checkLogits(logits);
    const assignments = checkSizes("assignments", checkIndices("assignments", ids), [
      ...logits.shape.slice(0, -1),
      "topK",
    ]);
    const scale = (checkNumber("alpha", alpha) * experts) / Math.max(assignments.count, 1);
    const counts = planner.scratch({ shape: [experts], dtype: "i32" });
    planner.algorithm = "prefix-sum";
    planRanks(planner, assignments, counts);
    return planMeanLoss(
      planner,
      [EXPECTED_COUNT, SCALED_SUM],
      [logits, asFloats(planner, counts, precisionOf(logits.dtype))],
      scale,
      out,
    );
  },
);

/**
 * The Switch Transformer's loss, a scalar: alpha × experts × Σ over the experts of their share of the `assignments`,
 * i32 `[..., topK]`, × their mean probability. An even load gives alpha.
 *
 * @example
 * const loss = loadBalanceLoss(logits, routeTopK(logits, { k: 2 }).experts);
 */
export function loadBalanceLoss(logits: Tensor, assignments: Tensor, options: LoadBalanceLossOptions = {}): Tensor {
  return runLoadBalanceLoss(logits, assignments, options);
}

const runZLoss = operator("routerZLoss", ["logits"], (planner, logits: View, options: Planned<OutOption>) => {
  const { out } = checkOptions("the options", options, ["out"]);
  checkLogits(logits);
  return planMeanLoss(planner, [LOG_SUM, SCALED_SQUARES], [logits], 1, out);
});

/**
 * The mean over the tokens of (log Σ eˡᵒᵍⁱᵗ)², a scalar. It keeps a router's logits small.
 *
 * @example
 * const loss = routerZLoss(logits);
 */
export function routerZLoss(logits: Tensor, options: OutOption = {}): Tensor {
  return runZLoss(logits, options);
}
