import { checkAxis, checkOptions } from "../../core/check.js";
import { range } from "../../core/integers.js";
import { layoutOf } from "../../core/shapes.js";
import { checkOptionalReal, checkReal, type OutOption } from "../../engines/checks.js";
import { planRows, type RowFormula } from "../../engines/row/index.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { areLong, planLongRows } from "./long-rows.js";

const SOFTMAX: RowFormula = {
  name: "softmax",
  apply(row) {
    const { power, total } = row.exponentials(row.inputs[0], { isReused: true });
    // A row of nothing but −∞ would give 0 / 0.
    const scale = total.eq(0).select(total, total.constant(1).div(total));
    row.store(0, (at) => power(at).mul(scale));
  },
};

export interface SoftmaxOptions extends OutOption {
  /** Default −1, the last. */
  readonly axis?: number;
}

const run = operator("softmax", ["x"], (planner, x: View, options: Planned<SoftmaxOptions>) => {
  const { axis = -1, out } = checkOptions("the options", options, ["axis", "out"]);
  const { shape, dtype, rank } = checkReal("x", x);
  const along = checkAxis("axis", axis, Math.max(rank, 1));
  const result = planner.result({ shape, dtype, layout: layoutOf(x) }, checkOptionalReal("out", out), { inPlace: [x] });
  const order = [...range(rank).toSpliced(along, 1), along];
  const [from, to] = [x, result].map((view) => (rank === 0 ? view.unsqueeze(0) : view.permute(order)));
  if (areLong(planner.hardware, from, to)) planLongRows(planner, from, to);
  else planRows(planner, SOFTMAX, along, { outputs: [rank === 0 ? to : result], inputs: [x] });
  return result;
});

/**
 * eˣ / Σ eˣ along one axis. A row of nothing but −∞ gives zeros.
 *
 * @example
 * const probabilities = softmax(logits);
 */
export function softmax(x: Tensor, options: SoftmaxOptions = {}): Tensor {
  return run(x, options);
}
