import { checkAxis, MAX_INT32 } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { range } from "../../core/integers.js";
import { coalesce, jointAxes, layoutOf, showShape } from "../../core/shapes.js";
import { atLeastOneAxis } from "../../engines/axes.js";
import { checkRefusesOutOfRange, type OutOfRangeOption, type OutOption } from "../../engines/checks.js";
import { asI32, checkIndices } from "../../engines/indices.js";
import { COPY, planMap } from "../../engines/map/index.js";
import { between, checkRangeInKernel } from "../../engines/range-check.js";
import { repeatAround, splitLarge } from "../../engines/split.js";
import { checkView, defineOperator, type Tensor, type View } from "../../runtime/operator/index.js";
import { solve } from "../../runtime/plan/algorithm.js";
import { gpuGather, hostGather } from "./gather-kernels.js";

export interface GatherOptions extends OutOption, OutOfRangeOption {
  /** Default 0. */
  readonly axis?: number;
}

/** Broadcasts the indices to the result's shape. */
function spread(x: View, indices: View, axis: number): View {
  if (indices.rank === 1) return repeatAround(indices, axis, x.shape.with(axis, indices.count));
  if (indices.rank === x.rank && indices.shape.every((size, i) => i === axis || size <= x.shape[i])) return indices;
  return fail(
    "INVALID_SHAPE",
    `indices must have one axis, or be no larger than x ${showShape(x.shape)} except along axis ${axis}, got ${showShape(indices.shape)}`,
  );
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
    const { shape, count } = spread(x, checkIndices("indices", indices, ["u32"]), along);
    const limit = x.shape[along];
    if (limit === 0 && count > 0)
      fail("INVALID_SHAPE", `x is ${showShape(x.shape)}, with nothing to pick along axis ${along}`);
    if (limit > MAX_INT32) fail("UNSUPPORTED", `the axis may have up to 2^31 − 1 elements, got ${limit}`);
    const result = results.add({ shape, dtype: x.dtype, layout: layoutOf(x) }, options.out);
    const valid = refuses ? between("indices", indices, 0, limit - 1, `a place along axis ${along}`) : undefined;
    return { result, x, indices, along, valid };
  },
  plan(planner, { result, x, indices, along, valid }) {
    const { shape } = result;
    const { dtype } = x;
    const flag = valid && checkRangeInKernel(planner, valid, result);
    if (result.count === 0) return;
    const picked = result.dtype === dtype ? result : planner.scratch({ shape, dtype, layout: layoutOf(result) });
    const whole = [picked, spread(x, asI32(planner, indices), along), x.restride(shape, x.strides.with(along, 0))];
    for (const views of splitLarge(whole, range(x.rank))) {
      const inOutputOrder = jointAxes(views[0].shape, views).sort((a, b) => b.strides[0] - a.strides[0]);
      const axes = atLeastOneAxis(coalesce(inOutputOrder), views.length);
      solve([gpuGather, hostGather], { views, axes, limit: x.shape[along], step: x.strides[along], flag }, planner);
    }
    if (picked !== result) planMap(planner, COPY, result, [picked]);
  },
  examples: ["37x200 9:i32:0..36", "5x37 5x9:i64:0..36 axis=1", "7x9 11:i32:-3..9 outOfRange=zero out=@11x9:f32"],
  workloads: [{ call: "16384x4096 16384:i32:0..16383" }],
});
