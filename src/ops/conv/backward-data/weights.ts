// A phase convolves with some of the weight's taps, and with its channel axes swapped: [groups × C, K, ...taps].

import { range } from "../../../core/integers.js";
import { layoutOf } from "../../../core/shapes.js";
import { COPY, planMap } from "../../../engines/map/index.js";
import { splitAxis } from "../../../engines/split.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import type { View } from "../../../runtime/plan/view.js";
import type { DataGradientProblem } from "../problem.js";

/** Whether a product would have to gather these taps an element at a time, again and again. */
function readsSlowly({ geometry, gradOutput }: DataGradientProblem, taps: View, { hardware }: Planner): boolean {
  if (geometry.groups > 1 && geometry.inputChannels === 1) return false;
  const hasAdjacentChannels = taps.strides[0] === 1 || taps.strides[1] === 1;
  // The host packs the weight of a channels-last product once, whatever its strides.
  if (layoutOf(gradOutput) === "channels-last") return !hardware.host && !hasAdjacentChannels;
  return !hasAdjacentChannels || taps.shape.slice(2).some((size) => size > 1);
}

/** The taps with their channel axes swapped: a view if possible, else a copy that lasts until the weight is written. */
export function swappedTaps(taps: View, problem: DataGradientProblem, planner: Planner): View {
  const { groups, inputChannels, outputChannels } = problem.geometry;
  const grouped = splitAxis(taps, 0, groups).permute([0, 2, 1, ...range(taps.rank + 1).slice(3)]);
  const shape = [groups * inputChannels, outputChannels, ...taps.shape.slice(2)];
  if ((groups === 1 || inputChannels === 1) && !readsSlowly(problem, taps, planner)) {
    return taps.restride(shape, grouped.strides.toSpliced(groups === 1 ? 0 : 1, 1));
  }
  const spec = { shape, dtype: taps.dtype, layout: layoutOf(problem.gradOutput) };
  return planner.derived(taps, `swapped in ${groups} groups, ${spec.layout}`, spec, (into) =>
    planMap(planner, COPY, splitAxis(into, 0, groups), [grouped]),
  );
}
