import { checkAxis } from "../../core/check.js";
import { isFloat, isReal } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { layoutOf, sameShape, showShape } from "../../core/shapes.js";
import { checkList, type OutOption } from "../../engines/checks.js";
import { COPY, planMap } from "../../engines/map/index.js";
import { checkView, defineOperator, type Tensor } from "../../runtime/operator/index.js";
import { floatDTypeOf, integerDTypeOf } from "../numeric.js";

export interface ConcatOptions extends OutOption {
  /** Default 0. */
  readonly axis?: number;
}

/**
 * Joins tensors along one axis. They must agree on the others, and their dtypes are promoted.
 *
 * @example
 * const features = concat([upsampled, skip], { axis: 1 });
 */
export const concat: (tensors: readonly Tensor[], options?: ConcatOptions) => Tensor = defineOperator({
  name: "concat",
  parameters: ["tensors"],
  options: ["axis", "out"],
  infer(results, tensors, { axis = 0, out }) {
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
    const length = parts.reduce((sum, part) => sum + part.shape[along], 0);
    const shape = first.shape.with(along, length);
    const promoted = floatDTypeOf(parts) ?? integerDTypeOf(parts);
    // PyTorch has no rule for fp8 with integers. fp8 holds few integers, so the result is f32.
    const dtype =
      isFloat(promoted) && !isReal(promoted) && parts.some((part) => !isFloat(part.dtype)) ? "f32" : promoted;
    return { result: results.add({ shape, dtype, layout: layoutOf(first) }, out), parts, along };
  },
  plan(planner, { result, parts, along }) {
    let start = 0;
    for (const part of parts) {
      planMap(planner, COPY, result.slice(along, start, start + part.shape[along]), [part]);
      start += part.shape[along];
    }
  },
  examples: ['["@37x200","@5x200"]', '["@5x9:i8","@5x3","@5x1:bool"] axis=1', '["@37x35","@37x35:transposed"]'],
  workloads: [{ call: '["@16384x2048","@16384x2048"] axis=1' }],
});
