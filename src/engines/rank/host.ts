// On the CPU one thread goes through the assignments in order, so an assignment's rank is its expert's count so far.

import { type HostInt, type HostParamsOf, type HostPointer, loop, when } from "../../compiler/host/index.js";
import { lastOf } from "../../core/collections.js";
import { range } from "../../core/integers.js";
import { u32 } from "../../kernel.js";
import { dot, strideParams } from "../axes.js";
import { assignmentParams, COUNT_PARAMS, capacityParams, type RankSpec } from "./problem.js";

export const hostRankParams = (spec: RankSpec) => ({
  ...assignmentParams(spec.axes),
  ...COUNT_PARAMS,
  ...capacityParams(spec),
  shape: range(spec.axes).map(() => u32),
  markStrides: strideParams(spec.axes),
});

type Params = HostParamsOf<ReturnType<typeof hostRankParams>>;

export const hostCapacityOf = (p: Params, expert: HostInt): HostInt =>
  p.capacities?.at(expert.mul(p.capacityStride)).loadInt() ?? p.capacity;

/** What a kernel does with each assignment. `markOffset` is its place in `marks`, and `index` counts in row-major order. */
interface Outcomes {
  keep(markOffset: HostInt, assignment: { index: HostInt; expert: HostInt; rank: HostInt }): void;
  drop(markOffset: HostInt): void;
}

function forEachPlace(shape: readonly HostInt[], body: (coordinates: readonly HostInt[]) => void): void {
  if (shape.length === 0) body([]);
  else forEachPlace(shape.slice(0, -1), (outer) => loop(lastOf(shape), (index) => body([...outer, index])));
}

/** Fills `counts`, and calls one of `outcomes` for each assignment. */
export function rankInOrder(p: Params, { isDense }: RankSpec, outcomes?: Outcomes): void {
  const counterOf = (expert: HostInt): HostPointer => p.counts.at(isDense ? expert : expert.mul(p.countStride));
  loop(p.experts, (expert) => counterOf(expert).storeInt(0));
  forEachPlace(p.shape, (coordinates) => {
    const index = coordinates.reduce((outer, inner, axis) => outer.mul(p.shape[axis]).add(inner));
    const expert = p.ids.at(isDense ? index : dot(coordinates, p.idStrides)).loadInt();
    const markOffset = isDense ? index : dot(coordinates, p.markStrides);
    const drop = outcomes && (() => outcomes.drop(markOffset));
    const count = (): void => {
      const counter = counterOf(expert);
      const rank = counter.loadInt();
      counter.storeInt(rank.add(1));
      if (outcomes)
        when(rank.lt(hostCapacityOf(p, expert)), () => outcomes.keep(markOffset, { index, expert, rank }), drop);
    };
    when(
      expert.lt(0),
      () => drop?.(),
      () => when(expert.lt(p.experts), count, drop),
    );
  });
}
