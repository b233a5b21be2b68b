import {
  checkAllowsTf32,
  checkOptionalReal,
  checkReal,
  checkSizes,
  type OutOption,
  type PrecisionOption,
} from "../../engines/checks.js";
import { denseOperand, planGemm } from "../../engines/gemm/index.js";
import { asI32 } from "../../engines/indices.js";
import { between, checkRangeInKernel, type FlagArguments, type RangeRule } from "../../engines/range-check.js";
import { defineOperator, type Planner, type Tensor, type View } from "../../runtime/operator/index.js";
import { planClearing } from "../matmul/clearing.js";
import { checkIds, checkMatrices } from "./checks.js";

const ASCENDING: RangeRule = { name: "ascending", nearest: (end, { others: [before] }) => end.max(before) };

/** Gives the flags for an end outside the rows, and for one that goes backwards. */
function checkEnds(planner: Planner, ends: View, result: View): FlagArguments[] {
  const steps = Math.max(ends.count - 1, 0);
  const values = ends.slice(0, ends.count - steps, ends.count);
  const others = [ends.slice(0, 0, steps)];
  return [
    between("ends", ends, 0, result.shape[0], "a number of rows of a"),
    { name: "ends", values, others, expected: "at least the one before", rule: ASCENDING, scalars: [] },
  ].map((range) => checkRangeInKernel(planner, range, result));
}

export interface GroupedMatmulOptions extends OutOption, PrecisionOption {}

/**
 * Multiplies the rows of `a` from `ends[g − 1]` up to `ends[g]` by `b[g]`. `a` is `[m, k]`, `b` is `[groups, k, n]`, and
 * `ends` is i32 `[groups]` and stays on the device. Groups may be uneven or empty; rows past the last give zeros.
 *
 * @example
 * const projected = groupedMatmul(rows, weights.permute([0, 2, 1]), ends); // weights are [experts, out, in]
 */
export const groupedMatmul: (a: Tensor, b: Tensor, ends: Tensor, options?: GroupedMatmulOptions) => Tensor =
  defineOperator({
    name: "groupedMatmul",
    parameters: ["a", "b", "ends"],
    options: ["precision", "out"],
    infer(results, a, b, ends, options) {
      const [m, k] = checkSizes("a", checkReal("a", a), ["m", "k"]).shape;
      const [groups, , n] = checkMatrices("b", b, a.dtype, ["groups", k, "n"]).shape;
      checkSizes("ends", checkIds("ends", ends), [groups]);
      const allowTf32 = checkAllowsTf32(options);
      const result = results.add({ shape: [m, n], dtype: a.dtype }, checkOptionalReal("out", options.out));
      return { result, a, b, ends, allowTf32 };
    },
    plan(planner, { result, a, b, ends, allowTf32 }) {
      const flags = checkEnds(planner, ends, result);
      const groups = asI32(planner, ends);
      if (ends.count > 0)
        planGemm(planner, {
          a: denseOperand(a, 0),
          b: denseOperand(b.transpose(), 1),
          output: result,
          groups,
          allowTf32,
        });
      planner.algorithm = "clear";
      planClearing(planner, result, groups, flags);
    },
    examples: ["37x45 3x45x21 3:i32:30..30", "9x64 3x64x24:transposed 3:i32:7..7"],
  });
