import { checkAxis, checkBoolean, checkInteger, checkOptions } from "../../core/check.js";
import { isDense, layoutOf } from "../../core/shapes.js";
import { checkIndices } from "../../engines/indices.js";
import { COPY, planMap } from "../../engines/map/index.js";
import { rowsAlong } from "../../engines/row-reader.js";
import { planArgsort } from "../../engines/sort/index.js";
import {
  defineOperator,
  type Planned,
  type Planner,
  type Results,
  type Tensor,
  type View,
} from "../../runtime/operator/index.js";
import { checkNumeric, checkOut } from "../numeric.js";
import { planGather } from "../shaping/gather-kernels.js";

export interface Sorted {
  readonly values: Tensor;
  /** Where each value lay along the axis: i32, unless `out.indices` is i64. */
  readonly indices: Tensor;
}

export interface SortOptions {
  /** Default −1, the last. */
  readonly axis?: number;
  /** Default false. */
  readonly descending?: boolean;
  readonly out?: Partial<Sorted>;
}

export interface TopKOptions extends Omit<SortOptions, "descending"> {
  readonly k: number;
  /** False gives the smallest, in rising order. Default true. */
  readonly largest?: boolean;
}

interface Problem {
  readonly result: Planned<Sorted>;
  readonly x: View;
  readonly along: number;
  readonly descending: boolean;
}

/** `kept` says how many of a row's elements the result has. */
function inferSorted(
  results: Results,
  x: View,
  { axis = -1, out = {} }: Planned<SortOptions>,
  kept: (length: number) => number,
): Omit<Problem, "descending"> {
  const along = checkAxis("axis", axis, Math.max(checkNumeric("x", x).rank, 1));
  const k = kept(x.shape[along] ?? 1);
  const like = { shape: x.shape.map((size, i) => (i === along ? k : size)), layout: layoutOf(x) };
  const { values, indices } = checkOptions("out", out, ["values", "indices"]);
  const outValues = checkOut("out.values", values, x.dtype);
  const outIndices = indices === undefined ? undefined : checkIndices("out.indices", indices);
  const result = {
    values: results.add({ ...like, dtype: x.dtype }, outValues, { name: "out.values" }),
    indices: results.add({ ...like, dtype: "i32" }, outIndices, { name: "out.indices" }),
  };
  return { result, x, along };
}

function planSorted(planner: Planner, { result, x, along, descending }: Problem): void {
  const [rows, values, indices] = [x, result.values, result.indices].map((view) => rowsAlong(view, along));
  const isDirect = indices.dtype === "i32" && isDense(indices);
  const order = isDirect ? indices : planner.scratch({ shape: indices.shape, dtype: "i32" });
  planArgsort(planner, { x: rows, order, descending });
  // Keys forget the sign of zero and the bits of a NaN, so the values come from `x`.
  planGather(planner, { result: values, x: rows, indices: order, along: rows.rank - 1 });
  if (!isDirect) planMap(planner, COPY, indices, [order]);
}

/**
 * Sorts along one axis. Equal elements keep their order, and NaN counts as larger than any number.
 *
 * @example
 * const { values, indices } = sort(scores, { descending: true });
 */
export const sort: (x: Tensor, options?: SortOptions) => Sorted = defineOperator({
  name: "sort",
  parameters: ["x"],
  options: ["axis", "descending", "out"],
  infer: (results, x, options) => ({
    ...inferSorted(results, x, options, (length) => length),
    descending: checkBoolean("descending", options.descending ?? false),
  }),
  plan: planSorted,
  examples: ["5x37", "1100:i32:-999..999 descending=true", "9x7:i64:-3..3 axis=0"],
  workloads: [{ call: "32x50257" }],
});

/**
 * The `k` largest elements along one axis, largest first. Ties go to the lower index, and NaN counts as larger than any
 * number.
 *
 * @example
 * const { values, indices } = topK(logits, { k: 50 });
 */
export const topK: (x: Tensor, options: TopKOptions) => Sorted = defineOperator({
  name: "topK",
  parameters: ["x"],
  options: ["k", "axis", "largest", "out"],
  infer: (results, x, options) => ({
    ...inferSorted(results, x, options, (length) => checkInteger("k", options.k, 0, length)),
    descending: checkBoolean("largest", options.largest ?? true),
  }),
  plan: planSorted,
  examples: ["2x1300 k=5", "37x9 k=3 axis=0 largest=false"],
  workloads: [{ call: "1x151936 k=50" }, { call: "32x50257 k=2000" }],
});
