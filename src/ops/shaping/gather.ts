import { checkAxis, checkOptions, MAX_INT32 } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { range } from "../../core/integers.js";
import { coalesce, jointAxes, layoutOf, showShape } from "../../core/shapes.js";
import { atLeastOneAxis } from "../../engines/axes.js";
import { checkRefusesOutOfRange, checkTyped, type OutOfRangeOption, type OutOption } from "../../engines/checks.js";
import { COPY, planMap } from "../../engines/map/index.js";
import { between, checkRangeInKernel } from "../../engines/range-check.js";
import { splitLarge } from "../../engines/split.js";
import { operator, type Planned } from "../../runtime/operator.js";
import { solve } from "../../runtime/plan/algorithm.js";
import { checkView, type View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { gpuGather, hostGather } from "./gather-kernels.js";

export interface GatherOptions extends OutOption, OutOfRangeOption {
  /** Default 0. */
  readonly axis?: number;
}

/** The indices, with the result's shape. */
function spread(x: View, indices: View, axis: number): View {
  if (indices.rank === 1)
    return indices.restride(
      x.shape.with(axis, indices.count),
      x.shape.map((_, i) => (i === axis ? indices.strides[0] : 0)),
    );
  if (indices.rank === x.rank && indices.shape.every((size, i) => i === axis || size <= x.shape[i])) return indices;
  return fail(
    "INVALID_SHAPE",
    `indices must have one axis, or be no larger than x ${showShape(x.shape)} except along axis ${axis}, got ${showShape(indices.shape)}`,
  );
}

const run = operator("gather", ["x", "indices"], (planner, x: View, given: View, options: Planned<GatherOptions>) => {
  const { axis = 0, out } = checkOptions("the options", options, ["axis", "outOfRange", "out"]);
  const refuses = checkRefusesOutOfRange(options);
  const along = checkAxis("axis", axis, checkView("x", x).rank);
  const indices = spread(x, checkTyped("indices", given, ["i32", "u32"]), along);
  const { shape } = indices;
  const { dtype } = x;
  const limit = x.shape[along];
  if (limit === 0 && indices.count > 0)
    fail("INVALID_SHAPE", `x is ${showShape(x.shape)}, with nothing to pick along axis ${along}`);
  if (limit > MAX_INT32) fail("UNSUPPORTED", `the axis may have up to 2^31 − 1 elements, got ${limit}`);
  const result = planner.result({ shape, dtype, layout: layoutOf(x) }, out);
  const flag = refuses
    ? checkRangeInKernel(planner, between("indices", given, 0, limit - 1, `a place along axis ${along}`), result)
    : undefined;
  if (result.count === 0) return result;

  const picked = result.dtype === dtype ? result : planner.scratch({ shape, dtype, layout: layoutOf(result) });
  for (const views of splitLarge([picked, indices, x.restride(shape, x.strides.with(along, 0))], range(x.rank))) {
    const inOutputOrder = jointAxes(views[0].shape, views).sort((a, b) => b.strides[0] - a.strides[0]);
    const axes = atLeastOneAxis(coalesce(inOutputOrder), views.length);
    solve([gpuGather, hostGather], { views, axes, limit, step: x.strides[along], flag }, planner);
  }
  if (picked !== result) planMap(planner, COPY, result, [picked]);
  return result;
});

/**
 * Picks elements along one axis. Indices with as many axes as `x` name one element each, as in PyTorch's `gather`;
 * a plain list names whole slices, as in `index_select`.
 *
 * @example
 * const batch = gather(images, shuffled.slice(0, start, start + 64));
 */
export function gather(x: Tensor, indices: Tensor, options: GatherOptions = {}): Tensor {
  return run(x, indices, options);
}
