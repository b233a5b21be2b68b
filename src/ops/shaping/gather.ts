import { checkAxis } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { layoutOf, showShape } from "../../core/shapes.js";
import { checkRefusesOutOfRange, type OutOfRangeOption, type OutOption } from "../../engines/checks.js";
import { between, checkRangeInKernel } from "../../engines/range-check.js";
import { checkView, defineOperator, type Tensor } from "../../runtime/operator/index.js";
import { planGather } from "./gather-kernels.js";
import { checkPlaces } from "./places.js";

export interface GatherOptions extends OutOption, OutOfRangeOption {
  /** Default 0. */
  readonly axis?: number;
}

/**
 * Picks elements along one axis. Indices with as many axes as `x` name one element each, as in PyTorch's `gather`;
 * a plain list names whole slices, as in `index_select`.
 *
 * @example
 * const batch = gather(images, shuffled.slice(0, start, start + 64));
 */
export const gather: (x: Tensor, indices: Tensor, options?: GatherOptions) => Tensor = defineOperator({
  name: "gather",
  parameters: ["x", "indices"],
  options: ["axis", "outOfRange", "out"],
  infer(results, x, indices, options) {
    const refuses = checkRefusesOutOfRange(options);
    const along = checkAxis("axis", options.axis ?? 0, checkView("x", x).rank);
    const { shape, count } = checkPlaces(x, indices, along);
    const limit = x.shape[along];
    if (limit === 0 && count > 0)
      fail("INVALID_SHAPE", `x is ${showShape(x.shape)}, with nothing to pick along axis ${along}`);
    const result = results.add({ shape, dtype: x.dtype, layout: layoutOf(x) }, options.out);
    const valid = refuses ? between("indices", indices, 0, limit - 1, `a place along axis ${along}`) : undefined;
    return { result, x, indices, along, valid };
  },
  plan: (planner, { valid, ...problem }) =>
    planGather(planner, problem, valid && checkRangeInKernel(planner, valid, problem.result)),
  examples: ["37x200 9:i32:0..36", "5x37 5x9:i64:0..36 axis=1", "7x9 11:i32:-3..9 outOfRange=zero out=@11x9:f32"],
  workloads: [{ call: "16384x4096 16384:i32:0..16383" }],
});
