import { checkBoolean } from "../../core/check.js";
import { precisionOf } from "../../core/dtypes.js";
import {
  checkLayerPrecision,
  checkOptionalReal,
  checkReal,
  checkSizes,
  type LayerPrecisionOption,
  type OutOption,
} from "../../engines/checks.js";
import { NO_EPILOGUE } from "../../engines/epilogue.js";
import { asI32 } from "../../engines/indices.js";
import { COPY, planMap } from "../../engines/map/index.js";
import { between, checkRangeInKernel, type FlagArguments, type RangeRule } from "../../engines/range-check.js";
import { defineOperator, type Planner, type Tensor, type View } from "../../runtime/operator/index.js";
import { planClearing } from "../matmul/clearing.js";
import { planLayer } from "../matmul/layer.js";
import { planValues } from "../quant/values.js";
import { isQuantized, type Quantized, tensorWeights, type Weights } from "../quant/weights.js";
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

/** `b`, which is `[groups, k, n]`, as a layer's weights. Its blocks run across the sum, so no kernel can unpack it. */
function planTransposed(planner: Planner, a: View, b: Weights): { x: View; weights: Weights[] } {
  if (!isQuantized(b)) return { x: a, weights: [tensorWeights(b.data.transpose())] };
  // A scale can put weights beyond f16's range, so both sides are widened.
  const dtype = precisionOf(a.dtype);
  const values = planner.scratch({ shape: b.shape, dtype });
  planValues(planner, b, values);
  const x = a.dtype === dtype ? a : planner.scratch({ shape: a.shape, dtype });
  if (x !== a) planMap(planner, COPY, x, [a]);
  return { x, weights: [tensorWeights(values.transpose())] };
}

export interface GroupedMatmulOptions extends OutOption, LayerPrecisionOption {
  /**
   * With `true`, `b` is `[groups, n, k]` like the weights of `moe`. Only then is a quantized one unpacked in registers.
   */
  readonly transpose?: boolean;
}

/**
 * Multiplies the rows of `a` from `ends[g − 1]` up to `ends[g]` by `b[g]`. `a` is `[m, k]`, `b` is `[groups, k, n]`,
 * and `ends` is `[groups]` and stays on the device. Groups may be uneven or empty; rows past the last give zeros.
 *
 * @example
 * const projected = groupedMatmul(rows, weights, ends, { transpose: true }); // weights are [experts, out, in]
 */
export const groupedMatmul: (a: Tensor, b: Tensor | Quantized, ends: Tensor, options?: GroupedMatmulOptions) => Tensor =
  defineOperator({
    name: "groupedMatmul",
    parameters: ["a", "b", "ends"],
    options: ["transpose", "precision", "out"],
    infer(results, a, given, ends, options) {
      const [m, k] = checkSizes("a", checkReal("a", a), ["m", "k"]).shape;
      const transpose = checkBoolean("transpose", options.transpose ?? false);
      const b = checkMatrices("b", given, a.dtype, transpose ? ["groups", "n", k] : ["groups", k, "n"]);
      checkSizes("ends", checkIds("ends", ends), [b.shape[0]]);
      const precision = checkLayerPrecision(options);
      const shape = [m, b.shape[transpose ? 1 : 2]];
      const result = results.add({ shape, dtype: a.dtype }, checkOptionalReal("out", options.out));
      return { result, a, b, ends, transpose, precision };
    },
    plan(planner, { result, a, b, ends, transpose, precision }) {
      const flags = checkEnds(planner, ends, result);
      const groups = asI32(planner, ends);
      if (groups.count > 0) {
        const factors = transpose ? { x: a, weights: [b] } : planTransposed(planner, a, b);
        planLayer(planner, { ...factors, output: result, groups, precision, epilogue: NO_EPILOGUE });
      }
      planner.algorithm = "clear";
      planClearing(planner, result, groups, flags);
    },
    examples: [
      "37x45 3x45x21 3:i32:30..30",
      "9x64 3x64x24:transposed 3:i32:7..7",
      "11x64:f16 3x21x64:q5_0 3:i32:9..9 transpose=true",
    ],
  });
