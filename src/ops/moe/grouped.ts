import { checkOptions } from "../../core/check.js";
import { memoize } from "../../core/collections.js";
import { type DType, isFloat, sizeOf } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { strideParams } from "../../engines/axes.js";
import {
  checkAllowsTf32,
  checkOptionalReal,
  checkReal,
  checkSizes,
  type OutOption,
  type PrecisionOption,
} from "../../engines/checks.js";
import { denseOperand, planGemm } from "../../engines/gemm/index.js";
import { offsetOf } from "../../engines/gpu.js";
import {
  between,
  checkRangeInKernel,
  FLAG_PARAMS,
  type FlagArguments,
  type RangeRule,
  refuse,
} from "../../engines/range-check.js";
import {
  block,
  elementType,
  grid,
  i32,
  i64,
  input,
  kernel,
  loop,
  output,
  thread,
  u32,
  variable,
} from "../../kernel.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { Planner } from "../../runtime/plan/planner.js";
import { checkView, type View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { checkIndices } from "./checks.js";

const THREADS = 256;

/** The experts' matrices have the dtype of the tokens, or a narrower float. */
export function checkMatrices(name: string, value: unknown, dtype: DType, sizes: readonly (number | string)[]): View {
  const view = checkView(name, value);
  if (view.dtype === dtype || (isFloat(view.dtype) && sizeOf(view.dtype) < sizeOf(dtype)))
    return checkSizes(name, view, sizes);
  return fail(
    "INVALID_ARGUMENT",
    `${name} is ${view.dtype}, and must be ${dtype} or a narrower float; convert it with copy`,
  );
}

const clearKernel = memoize((dtype: DType, isChecked: boolean) => {
  const params = {
    ends: input(i32),
    endStride: i64,
    groups: u32,
    rows: output(elementType(dtype)),
    strides: strideParams(2),
    m: u32,
    n: u32,
    flags: isChecked ? [FLAG_PARAMS, FLAG_PARAMS] : undefined,
  };
  return kernel({ name: "clearUngrouped", threads: THREADS, params }, (p) => {
    const last = variable(i32.of(0));
    loop(p.groups, (group) => {
      const end = p.ends.load(offsetOf([group], [p.endStride]));
      if (p.flags) {
        refuse(p.flags[0], end.to(u32).gt(p.m), end);
        refuse(p.flags[1], end.lt(last.get()), end);
      }
      last.update((before) => before.max(end));
    });
    loop({ from: last.get().to(u32).add(block.x), to: p.m, step: grid.x }, (row) =>
      loop({ from: thread.x, to: p.n, step: THREADS }, (column) => p.rows.store(offsetOf([row, column], p.strides), 0)),
    );
  });
});

/** Zeroes the rows past the last group, which a grouped product leaves alone. */
export function planClearing(planner: Planner, rows: View, ends: View, flags?: FlagArguments[]): void {
  const { host, target } = planner.hardware;
  const [m, n] = rows.shape;
  const blocks = rows.count === 0 ? 0 : Math.min(m, host ? 1 : 4 * target.multiprocessors);
  const args = { ends, endStride: ends.strides[0], groups: ends.count, rows, strides: rows.strides, m, n };
  planner.launch(clearKernel(rows.dtype, flags !== undefined), blocks, { ...args, flags });
}

/** `weights` is `[groups, n, k]`. */
export function planGrouped(
  planner: Planner,
  a: View,
  weights: View,
  groups: View,
  result: View,
  allowTf32: boolean,
): void {
  planGemm(planner, { a: denseOperand(a, 0), b: denseOperand(weights, 1), output: result, groups, allowTf32 });
}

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

const run = operator(
  "groupedMatmul",
  ["a", "b", "ends"],
  (planner, a: View, b: View, ends: View, options: Planned<GroupedMatmulOptions>) => {
    const { out } = checkOptions("the options", options, ["precision", "out"]);
    const [m, k] = checkSizes("a", checkReal("a", a), ["m", "k"]).shape;
    const [groups, , n] = checkMatrices("b", b, a.dtype, ["groups", k, "n"]).shape;
    checkSizes("ends", checkIndices("ends", ends), [groups]);
    const allowTf32 = checkAllowsTf32(options);
    const result = planner.result({ shape: [m, n], dtype: a.dtype }, checkOptionalReal("out", out));
    const flags = checkEnds(planner, ends, result);
    if (groups > 0) planGrouped(planner, a, b.transpose(), ends, result, allowTf32);
    planner.algorithm = "clear";
    planClearing(planner, result, ends, flags);
    return result;
  },
);

/**
 * Multiplies the rows of `a` from `ends[g − 1]` up to `ends[g]` by `b[g]`. `a` is `[m, k]`, `b` is `[groups, k, n]`, and
 * `ends` is i32 `[groups]` and stays on the device. Groups may be uneven or empty; rows past the last give zeros.
 *
 * @example
 * const projected = groupedMatmul(rows, weights.permute([0, 2, 1]), ends); // weights are [experts, out, in]
 */
export function groupedMatmul(a: Tensor, b: Tensor, ends: Tensor, options: GroupedMatmulOptions = {}): Tensor {
  return run(a, b, ends, options);
}
