import { checkAxis, checkBoolean, checkChoice, checkNumber } from "../../core/check.js";
import { type DType, isReal } from "../../core/dtypes.js";
import { fail, show } from "../../core/errors.js";
import { product, range } from "../../core/integers.js";
import { layoutOf, showShape } from "../../core/shapes.js";
import type { OutOption } from "../../engines/checks.js";
import { planReduce } from "../../engines/reduce/index.js";
import { precisionOfAll } from "../../engines/views.js";
import { defineOperator, type Planner, type Tensor, type View } from "../../runtime/operator/index.js";
import { planTotals } from "../integer-sums.js";
import { accumulatorOf, areWideIntegers, checkNumeric, checkOut, summedDTypeOf } from "../numeric.js";
import { FORMULAS, integerFormula } from "./formulas.js";

export type Reduction = keyof typeof FORMULAS;

export interface ReduceOptions extends OutOption {
  /** One axis or several. Default: all. An empty list reduces over none. */
  readonly axes?: number | readonly number[];
  /** Leaves the reduced axes in the result, with a size of one. Default false. */
  readonly keepAxes?: boolean;
  /** For `"variance"` and `"std"`: what is subtracted from the count before dividing by it. Default 1. */
  readonly correction?: number;
}

function dtypeOf(reduction: Reduction, dtype: DType): DType {
  if (reduction === "any" || reduction === "all") return "bool";
  if (reduction === "max" || reduction === "min" || isReal(dtype)) return dtype;
  return reduction === "sum" || reduction === "prod" ? summedDTypeOf(dtype) : "f32";
}

function checkAxes(axes: unknown, rank: number): number[] {
  if (axes === undefined) return range(rank);
  // As in PyTorch, a scalar has an axis 0 to reduce over.
  const check = (name: string, axis: unknown): number => checkAxis(name, axis, Math.max(rank, 1));
  const listed = Array.isArray(axes) ? Array.from(axes, (axis, i) => check(`axes[${i}]`, axis)) : [check("axes", axes)];
  if (new Set(listed).size < listed.length) fail("INVALID_ARGUMENT", `axes names an axis twice, got ${show(axes)}`);
  return listed.filter((axis) => axis < rank).sort((a, b) => a - b);
}

function planReduction(planner: Planner, reduction: Reduction, x: View, output: View, divisor: number): void {
  const isTest = reduction === "any" || reduction === "all";
  const usual = isTest ? precisionOfAll([x, output]) : accumulatorOf(x, output);
  // In f32 large integers lose their low bits, which are all that is left where the rest cancels.
  const accumulator = ["mean", "variance", "std"].includes(reduction) && areWideIntegers([x]) ? "f64" : usual;
  const tensors = { inputs: [x], outputs: [output], accumulator };
  if (accumulator === "f32" || accumulator === "f64")
    planReduce(planner, FORMULAS[reduction], { ...tensors, scalars: [divisor] });
  else planReduce(planner, integerFormula(reduction), tensors);
}

/**
 * Combines the elements along some axes, or all. The order of the terms is fixed, so every run gives the same bits.
 *
 * @example
 * const gradBias = reduce(gradY, "sum", { axes: [0, 2, 3] });
 */
export const reduce: (x: Tensor, reduction: Reduction, options?: ReduceOptions) => Tensor = defineOperator({
  name: "reduce",
  parameters: ["x", "reduction"],
  options: ["axes", "keepAxes", "correction", "out"],
  infer(results, x, reduction, options) {
    const { keepAxes = false, correction, out } = options;
    checkChoice("reduction", reduction, Object.keys(FORMULAS));
    const axes = checkAxes(options.axes, checkNumeric("x", x).rank);
    const count = product(axes.map((axis) => x.shape[axis]));
    if (count === 0 && (reduction === "max" || reduction === "min"))
      fail("INVALID_SHAPE", `x is ${showShape(x.shape)}, and the ${reduction} of no elements has no value`);
    if (correction !== undefined && reduction !== "variance" && reduction !== "std")
      fail("INVALID_ARGUMENT", `correction is for "variance" and "std", got "${reduction}"`);

    const dtype = dtypeOf(reduction, x.dtype);
    const spec = checkBoolean("keepAxes", keepAxes)
      ? { shape: x.shape.map((size, axis) => (axes.includes(axis) ? 1 : size)), dtype, layout: layoutOf(x) }
      : { shape: x.shape.filter((_, axis) => !axes.includes(axis)), dtype };
    const result = results.add(spec, checkOut("out", out, dtype));
    const output = keepAxes ? result : axes.reduce((view, axis) => view.unsqueeze(axis), result);
    const divisor = reduction === "mean" ? count : Math.max(count - checkNumber("correction", correction ?? 1), 0);
    return { result, x, reduction, output, count, divisor };
  },
  plan(planner, { x, reduction, output, count, divisor }) {
    const plan = (into: View): void => planReduction(planner, reduction, x, into, divisor);
    if (reduction === "sum" || reduction === "prod")
      planTotals(planner, x, output, reduction === "sum" ? count : Infinity, plan);
    else plan(output);
  },
  examples: [
    "37x200:0..1 sum axes=0",
    "37x200 max axes=1 keepAxes=true",
    "3x5x7x9 variance axes=0,2,3 correction=0",
    "40003:0..1 mean",
    "5x9:0.5..2 prod axes=1",
    "37x9 logSumExp axes=1",
    "37x9:i32:-999..999 sum axes=0",
    "37x3:bool any axes=1",
  ],
  workloads: [
    { call: "16384x4096 sum axes=0" },
    { call: "512x4096 sum axes=0", demo: { title: "reduce, column sums", small: "16x64 sum axes=0" } },
  ],
});
