import { checkAxis, checkChoice } from "../../core/check.js";
import { type DType, isFloat, precisionOf } from "../../core/dtypes.js";
import { range } from "../../core/integers.js";
import { isDense, layoutOf } from "../../core/shapes.js";
import { checkSizes, checkTyped, type OutOption } from "../../engines/checks.js";
import { asI32 } from "../../engines/indices.js";
import { COPY, planMap, scratchCopy } from "../../engines/map/index.js";
import { between, checkRange } from "../../engines/range-check.js";
import { splitLarge } from "../../engines/split.js";
import { bytesOf } from "../../engines/views.js";
import { checkView, defineOperator, type Tensor } from "../../runtime/operator/index.js";
import { solve } from "../../runtime/plan/algorithm.js";
import { checkNumeric } from "../numeric.js";
import { checkPlaces, spread } from "./places.js";
import { gpuScatter, hostScatter } from "./scatter-kernels.js";

export interface ScatterOptions extends OutOption {
  /** Default 0. */
  readonly axis?: number;
  /** Combines each update with what is there, in the order of the updates. Without it, the last update wins. */
  readonly reduction?: "add" | "mul" | "min" | "max";
}

/** What a reduction computes in. */
function accumulatorOf(dtype: DType): DType {
  if (isFloat(dtype)) return precisionOf(dtype);
  return dtype === "i64" || dtype === "u32" ? "i64" : "i32";
}

/**
 * The reverse of `gather`: a copy of `x`, with `updates` put at `indices` along one axis. Indices with as many axes as
 * `x` name one element each, as in PyTorch's `scatter`; a plain list names whole slices, as in `index_copy`.
 *
 * @example
 * scatter(totals, nodes, messages, { reduction: "add", out: totals });
 */
export const scatter: (x: Tensor, indices: Tensor, updates: Tensor, options?: ScatterOptions) => Tensor =
  defineOperator({
    name: "scatter",
    parameters: ["x", "indices", "updates"],
    options: ["axis", "reduction", "out"],
    infer(results, x, indices, updates, { axis = 0, reduction, out }) {
      if (reduction !== undefined) checkChoice("reduction", reduction, ["add", "mul", "min", "max"]);
      const { shape, dtype, rank } = (reduction ? checkNumeric : checkView)("x", x);
      const along = checkAxis("axis", axis, rank);
      const places = checkPlaces(x, indices, along);
      checkSizes(
        "updates",
        checkTyped("updates", updates, [dtype]),
        places.shape,
        ", one for each place that is named",
      );
      const valid = between("indices", indices, 0, shape[along] - 1, `a place along axis ${along}`);
      const result = results.add({ shape, dtype, layout: layoutOf(x) }, out, { inPlace: [x] });
      return { result, x, indices, updates, along, reduction, valid };
    },
    plan(planner, { result, x, indices, updates, along, reduction, valid }) {
      checkRange(planner, valid);
      const dtype = reduction ? accumulatorOf(x.dtype) : x.dtype;
      const target = result.dtype === dtype ? result : planner.scratch({ shape: x.shape, dtype, layout: layoutOf(x) });
      // A plain copy is skipped where `out` is `x` itself.
      if (dtype === x.dtype && isDense(x) && isDense(target)) planner.copy(target, x, bytesOf([x]));
      else planMap(planner, COPY, target, [x]);
      if (updates.count > 0) {
        const whole = [
          updates.dtype === dtype ? updates : scratchCopy(planner, updates, dtype),
          spread(x, asI32(planner, indices), along),
          target.restride(updates.shape, target.strides.with(along, 0)),
        ];
        // Parts run one after another, so even a cut along the axis keeps the order of the updates.
        for (const views of splitLarge(whole, range(x.rank))) {
          const problem = { views, along, limit: x.shape[along], step: target.strides[along], reduction };
          solve([gpuScatter, hostScatter], problem, planner);
        }
      }
      if (target !== result) planMap(planner, COPY, result, [target]);
    },
    examples: [
      "37x20 9:i32:0..36 9x20",
      "5x37 5x19:i64:0..36 5x19 axis=1 reduction=add",
      "7x9:i32:-9..9 11:i32:0..6 11x9:i32:-9..9 reduction=max",
    ],
    workloads: [{ call: "16384x4096 16384:i32:0..16383 16384x4096 reduction=add" }],
  });
