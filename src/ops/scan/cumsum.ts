import { checkAxis } from "../../core/check.js";
import { layoutOf } from "../../core/shapes.js";
import type { OutOption } from "../../engines/checks.js";
import { rowsAlong } from "../../engines/row-reader.js";
import { defineOperator, type Tensor } from "../../runtime/operator/index.js";
import { overflowOf } from "../integer-sums.js";
import { accumulatorOf, checkNumeric, checkOut, summedDTypeOf } from "../numeric.js";
import { planCumsum } from "./plan.js";

export interface CumsumOptions extends OutOption {
  /** Default −1, the last. */
  readonly axis?: number;
}

/**
 * The running sums along one axis. Narrow integers and bool give i32.
 *
 * @example
 * const ends = cumsum(lengths);
 */
export const cumsum: (x: Tensor, options?: CumsumOptions) => Tensor = defineOperator({
  name: "cumsum",
  parameters: ["x"],
  options: ["axis", "out"],
  infer(results, x, { axis = -1, out }) {
    const { shape, rank } = checkNumeric("x", x);
    const along = checkAxis("axis", axis, Math.max(rank, 1));
    const dtype = summedDTypeOf(x.dtype);
    const result = results.add({ shape, dtype, layout: layoutOf(x) }, checkOut("out", out, dtype), { inPlace: [x] });
    return { result, x, along };
  },
  plan(planner, { result, x, along }) {
    const overflow = overflowOf(x, result, x.shape[along] ?? 1);
    const accumulator = overflow ? "i64" : accumulatorOf(x, result);
    planCumsum(planner, rowsAlong(result, along), rowsAlong(x, along), accumulator, overflow);
  },
  examples: ["37x200:0..1", "9x37:0..1 axis=0", "2x1300:0..1", "5x37:u8", "5x37:i32:-999..999"],
  workloads: [{ call: "16384x4096" }],
});
