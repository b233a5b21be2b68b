// The reduce engine: statistics over any axes, such as a batch norm's. Each launch reduces one axis into partial states,
// so a few long axes still fill the device, and no sum depends on the order in which blocks run.
import { MAX_INT32 } from "../../core/check.js";
import { minBy } from "../../core/collections.js";
import { fail } from "../../core/errors.js";
import { ceilDiv, product, range, roundUp } from "../../core/integers.js";
import { coalesce, jointAxes } from "../../core/shapes.js";
import { solve } from "../../runtime/plan/algorithm.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import { atLeastOneAxis, byFirstStride } from "../axes.js";
import { splitLarge } from "../split.js";
import { precisionOfAll } from "../views.js";
import { gpuPartLength, gpuReduce } from "./gpu.js";
import { hostPartLength, hostReduce } from "./host.js";
import type { Accumulator, ReduceFormula, Stage } from "./problem.js";
import { cellsOf } from "./rescaling.js";

export { type Combine, combining, MEAN, moments, NORM, SUM, sumsFormula, sumsInRange, TOTAL } from "./sums.js";
export type { Accumulator, ReduceFormula };

export interface ReduceTensors {
  /** The first gives the shape, and the others must broadcast to it. */
  readonly inputs: readonly View[];
  /** They have that shape, with a size of one along each axis that is reduced. */
  readonly outputs: readonly View[];
  /** What `finish` reads beside the state. They broadcast to the outputs, and may be outputs themselves. */
  readonly extras?: readonly View[];
  readonly scalars?: readonly number[];
  /** Default: f32, or f64 if any tensor is. */
  readonly accumulator?: Accumulator;
  /** One whole number, in the accumulator's dtype. If it is zero, the launches do nothing. */
  readonly gate?: View;
  /** Set if the inputs are not elements but states, from an earlier formula with the same `merge`. */
  readonly areStates?: boolean;
}

/** Parts start at multiples of this, which keeps them aligned. */
const PART_MULTIPLE = 32;
/** Reducing the innermost axis ends by merging lanes, so it is picked only if it is this much longer than the rest. */
const LANE_PENALTY = 8;

/** Along a shorter axis most lanes would be idle, so where there are rows enough each lane takes one. */
const MIN_ALONG = 16;
const MIN_ROWS = 64;
/** Kernels count their items in 32 bits. */
const MAX_SUMS = 2 ** 30;

/** What all the stages of a reduction have in common. `extras` is how many there are. */
type Common = Pick<Stage, "formula" | "precision" | "scalars" | "gate"> & { readonly extras: number };

/** `finals` are the extras and then the outputs, which only the last stage touches. */
function planStages(
  planner: Planner,
  common: Common,
  inputs: readonly View[],
  finals: readonly View[],
  isFirst: boolean,
): void {
  const { formula, precision, scalars, extras } = common;
  const views = [...inputs, ...finals];
  const joint = jointAxes(inputs[0].shape, views);
  const [kept, reduced] = [false, true].map((isReduced) =>
    coalesce(joint.filter(({ size }, axis) => (size !== finals[extras].shape[axis]) === isReduced).sort(byFirstStride)),
  );
  const innermost = [...kept, ...reduced].sort(byFirstStride).at(-1);
  const isEmpty = inputs[0].count === 0;
  const axis =
    isEmpty || reduced.length === 0
      ? { size: isEmpty ? 0 : 1, strides: views.map(() => 0) }
      : minBy(reduced, (it) => -it.size / (it === innermost ? LANE_PENALTY : 1));
  const later = isEmpty ? [] : reduced.filter((it) => it !== axis);
  const staying = [...kept, ...later].sort(byFirstStride);
  const count = product(staying.map(({ size }) => size));
  const across = axis !== innermost || (axis.size < MIN_ALONG && count >= MIN_ROWS);
  if (count > MAX_INT32) fail("UNSUPPORTED", `this takes ${count} separate sums, and the limit is 2^31 − 1`);

  const wanted = (planner.hardware.host ? hostPartLength : gpuPartLength)(axis.size, count, across, planner.hardware);
  const length = Math.min(roundUp(wanted, PART_MULTIPLE), axis.size);
  const parts = isEmpty ? 1 : ceilDiv(axis.size, length);
  const isLast = parts === 1 && later.length === 0;

  const shape = [parts, ...staying.map(({ size }) => size)];
  const stridesOf = (i: number): number[] => [length * axis.strides[i], ...staying.map(({ strides }) => strides[i])];
  const shown = views.map((view, i) => view.restride(shape, stridesOf(i)));
  const sources = shown.slice(0, inputs.length);
  const others = shown.slice(inputs.length);
  const states = isLast ? [] : range(cellsOf(formula)).map(() => planner.scratch({ shape, dtype: precision }));
  const used = [...sources, ...(isLast ? others : states)];
  const [first, ...rest] = jointAxes(shape, used);
  solve(
    [gpuReduce, hostReduce],
    {
      ...common,
      isFirst,
      isLast,
      sources,
      extras: isLast ? others.slice(0, extras) : [],
      outputs: isLast ? others.slice(extras) : states,
      scalars: isLast ? scalars : [],
      rows: [first, ...atLeastOneAxis(coalesce(rest), used.length)],
      along: { size: length, strides: range(used.length).map((i) => (i < inputs.length ? axis.strides[i] : 0)) },
      rest: axis.size - (parts - 1) * length,
      across,
    },
    planner,
  );
  if (isLast) return;
  const finalShape = [1, ...staying.map((it) => (later.includes(it) ? 1 : it.size))];
  const final = others.map((view) => view.restride(finalShape, view.strides));
  planStages(planner, common, states, final, false);
}

/** Reduces the axes along which the outputs have a size of one. */
export function planReduce(planner: Planner, formula: ReduceFormula, tensors: ReduceTensors): void {
  const { inputs, outputs, extras = [], scalars = [], gate, areStates } = tensors;
  if (outputs[0].count === 0) return;
  const precision = tensors.accumulator ?? precisionOfAll([...inputs, ...outputs, ...extras]);
  const common = { formula, precision, scalars, gate, extras: extras.length };
  const { shape, rank } = inputs[0];
  const kept = range(rank).filter((axis) => outputs[0].shape[axis] === shape[axis]);
  const whole = [...inputs, ...extras, ...outputs].map((view) => view.broadcast("an input", shape));
  for (const views of outputs[0].count > MAX_SUMS ? splitLarge(whole, kept) : [whole]) {
    const reduced = views[0].shape.map((size, axis) => (kept.includes(axis) ? size : 1));
    const finals = views.slice(inputs.length).map((view) => view.restride(reduced, view.strides));
    planner.reusingScratch(() => planStages(planner, common, views.slice(0, inputs.length), finals, !areStates));
  }
}
