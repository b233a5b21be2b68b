import { checkAxis, checkOptions } from "../../core/check.js";
import { isFloat, isReal } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { layoutOf, sameShape, showShape } from "../../core/shapes.js";
import { checkHasTensor, checkList, type OutOption } from "../../engines/checks.js";
import { COPY, planMap } from "../../engines/map/index.js";
import { operator, type Planned } from "../../runtime/operator.js";
import { checkView, type View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { floatDTypeOf, integerDTypeOf } from "../numeric.js";

export interface ConcatOptions extends OutOption {
  /** Default 0. */
  readonly axis?: number;
}

const run = operator("concat", ["tensors"], (planner, tensors: readonly View[], options: Planned<ConcatOptions>) => {
  const { axis = 0, out } = checkOptions("the options", options, ["axis", "out"]);
  const parts = checkList("tensors", tensors, checkView);
  const [first] = parts;
  const along = checkAxis("axis", axis, first.rank);
  for (const [i, { shape, rank }] of parts.entries()) {
    if (rank === first.rank && sameShape(shape.with(along, 0), first.shape.with(along, 0))) continue;
    fail(
      "INVALID_SHAPE",
      `tensors[${i}] is ${showShape(shape)}, and must be ${showShape(first.shape)} like the first, except along axis ${along}`,
    );
  }
  const shape = first.shape.with(
    along,
    parts.reduce((sum, part) => sum + part.shape[along], 0),
  );
  const promoted = floatDTypeOf(parts) ?? integerDTypeOf(parts);
  // PyTorch has no rule for fp8 beside integers, few of which it could hold.
  const dtype = isFloat(promoted) && !isReal(promoted) && parts.some((part) => !isFloat(part.dtype)) ? "f32" : promoted;
  const result = planner.result({ shape, dtype, layout: layoutOf(first) }, out);
  let start = 0;
  for (const part of parts) {
    planMap(planner, COPY, result.slice(along, start, start + part.shape[along]), [part]);
    start += part.shape[along];
  }
  return result;
});

/**
 * Joins tensors along one axis. They must agree on the others, and their dtypes are promoted.
 *
 * @example
 * const features = concat([upsampled, skip], { axis: 1 });
 */
export function concat(tensors: readonly Tensor[], options: ConcatOptions = {}): Tensor {
  return run(checkHasTensor("concat", "tensors", tensors), options);
}
