// Batch, group and instance norm differ only in which elements share their statistics.

import { type Precision, precisionOf } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { product, range } from "../../core/integers.js";
import { type Shape, showShape } from "../../core/shapes.js";
import { checkReal } from "../../engines/checks.js";
import { COPY, planMap } from "../../engines/map/index.js";
import { planReduce } from "../../engines/reduce/index.js";
import { pick, splitAxis } from "../../engines/split.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import type { Affine, GradientViews } from "./affine.js";
import {
  CORRECTIONS,
  groupStatistics,
  inputGradient,
  normalise,
  partialGradients,
  SUM_PAIRS,
} from "./channel-formulas.js";

/** Checks that x is `[N, C, ...spatial]`, and returns C. */
export function checkChannels(x: View): number {
  if (checkReal("x", x).rank >= 2) return x.shape[1];
  return fail("INVALID_SHAPE", `x must be [N, C, ...spatial], got ${showShape(x.shape)}`);
}

/** Shows every tensor as `[N, groups, C / groups, ...spatial]`, or in a shape that broadcasts to that. */
export class Grouping {
  readonly x: View;
  /** How many elements share their statistics. */
  readonly count: number;
  private readonly precision: Precision;
  private readonly images: number;

  constructor(
    private readonly planner: Planner,
    x: View,
    private readonly groups: number,
    scope: "image" | "batch",
  ) {
    this.x = this.split(x);
    this.count = product(this.x.shape.slice(2)) * (scope === "batch" ? x.shape[0] : 1);
    this.precision = precisionOf(x.dtype);
    this.images = scope === "batch" ? 1 : x.shape[0];
  }

  /** Splits the channels of a tensor that is shaped like x into groups. */
  split(view: View): View {
    return splitAxis(view, 1, this.groups);
  }

  /** Reshapes a tensor `[C]` so that it broadcasts against x. */
  perChannel(view: View): View {
    const ones = this.x.shape.slice(3).map(() => 1);
    return this.split(view.restride([1, view.shape[0], ...ones], [0, view.strides[0], ...ones]));
  }

  /** Room for `count` statistics of each group, stacked along a new first axis. */
  statistics(count: number, dtype: Precision = this.precision): View {
    return this.scratch(count, 1, dtype);
  }

  /** Finds the statistics of x. With a `gate` of zero, it leaves them as they are. */
  measure(statistics: readonly View[], eps: number, gate?: View): void {
    const tensors = { inputs: [this.x], outputs: statistics, scalars: [1 / this.count, Math.sqrt(eps)], gate };
    planReduce(this.planner, groupStatistics(eps, statistics[0].dtype), tensors);
  }

  normalise(output: View, statistics: readonly View[], { spec, views }: Affine): void {
    const parameters = views.map((view) => this.perChannel(view));
    planMap(this.planner, normalise(spec), this.split(output), [this.x, ...statistics, ...parameters]);
  }

  /** `isFixed` says that the statistics do not depend on x. */
  differentiate(
    { gradInput, ...parameterGradients }: GradientViews,
    gradOutput: View,
    statistics: readonly View[],
    { spec, views }: Affine,
    isFixed = false,
  ): void {
    const { planner } = this;
    const inputs = [this.split(gradOutput), this.x, ...statistics];
    const parameters = views.map((it) => this.perChannel(it));
    const partials = unstack(this.scratch(5, this.x.shape[2]));
    planReduce(planner, partialGradients(spec), {
      inputs: [...inputs, ...parameters],
      outputs: partials,
      scalars: [-0.5 / this.count],
    });
    const outputs = Object.values(parameterGradients).map((view) => this.perChannel(view));
    planReduce(planner, SUM_PAIRS, { inputs: partials.slice(0, 3), areStates: true, outputs });
    const corrections = this.statistics(2);
    if (!isFixed) {
      const weighted = [...partials.slice(3), ...parameters.slice(0, Number(spec.hasWeight))];
      planReduce(planner, CORRECTIONS, { inputs: weighted, outputs: unstack(corrections) });
    }
    const all = [...inputs, ...(isFixed ? [] : this.spread(corrections)), ...parameters];
    planMap(planner, inputGradient({ ...spec, isFixed }), this.split(gradInput), all);
  }

  /** Unstacks statistics. With channels last each channel gets a copy, so that a vector can span groups. */
  spread(statistics: View): View[] {
    if (this.x.shape[2] === 1 || this.x.strides[2] !== 1) return unstack(statistics);
    const copies = this.scratch(statistics.shape[0], this.x.shape[2]);
    planMap(this.planner, COPY, copies, [statistics]);
    return unstack(copies);
  }

  private scratch(count: number, perGroup: number, dtype: Precision = this.precision): View {
    const shape: Shape = [count, this.images, this.groups, perGroup, ...this.x.shape.slice(3).map(() => 1)];
    return this.planner.scratch({ shape, dtype });
  }
}

export const unstack = (stacked: View): View[] => range(stacked.shape[0]).map((i) => pick(stacked, i));
