import { checkAxis } from "../../core/check.js";
import { layoutOf } from "../../core/shapes.js";
import { checkOptionalReal, checkReal, type OutOption } from "../../engines/checks.js";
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
    const { shape, dtype, rank } = checkReal("x", x);
    const along = checkAxis("axis", axis, Math.max(rank, 1));
    const result = results.add({ shape, dtype, layout: layoutOf(x) }, checkOptionalReal("out", out), { inPlace: [x] });
    return { result, x, along };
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
