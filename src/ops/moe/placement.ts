// Sorts assignments by expert, keeping their order within each: a counting sort on the capacity operators' ranks.

import { WARP_SIZE } from "../../compiler/ptx/targets.js";
import { memoize } from "../../core/collections.js";
import { offsetOf } from "../../engines/gpu.js";
import { capacityArguments, planRanks } from "../../engines/rank/index.js";
import { capacityOf, capacityParams, forEachRanked, rankedParams, THREADS } from "../../engines/rank/kernels.js";
import { divisor, i32, i64, input, kernel, loop, output, thread, u32, variable, warp } from "../../kernel.js";
import type { Planner } from "../../runtime/plan/planner.js";
import { View } from "../../runtime/plan/view.js";

const NOWHERE = 2 ** 32 - 1;

const endsKernel = memoize((perExpert: boolean) => {
  const params = { ...capacityParams(perExpert), counts: input(i32), ends: output(i32), endStride: i64, experts: u32 };
  return kernel({ name: "sumGroups", threads: WARP_SIZE, params }, (p) => {
    const before = variable(i32.of(0));
    loop({ to: p.experts, step: WARP_SIZE }, (first) => {
      const expert = first.add(thread.lane);
      const mask = expert.lt(p.experts);
      const kept = p.counts
        .load(expert, { mask })
        .min(capacityOf(p, expert, mask))
        .max(0);
      const end = warp.scan(kept, (a, b) => a.add(b)).add(before.get());
      p.ends.store(offsetOf([expert], [p.endStride]), end, { mask });
      before.set(warp.shuffle(end, WARP_SIZE - 1));
    });
  });
});

const placeKernel = memoize((axes: number, perExpert: boolean) => {
  const params = {
    ...rankedParams(axes, perExpert),
    ends: input(u32),
    endStride: i64,
    slots: output(u32),
    sources: output(u32),
    topK: divisor,
  };
  return kernel({ name: "placeAssignments", threads: THREADS, params }, (p) => {
    const filled = p.ends.load(offsetOf([p.experts.sub(1)], [p.endStride]));
    forEachRanked(p, ({ index, markOffset, expert, rank, isKept }) => {
      const slot = p.ends.load(offsetOf([expert.sub(1)], [p.endStride]), { mask: isKept.and(expert.gt(0)) }).add(rank);
      p.slots.store(markOffset, isKept.select(slot, NOWHERE));
      p.sources.store(slot, index.div(p.topK), { mask: isKept });
      // There are as many rows as assignments, so this one also stands for a row.
      p.sources.store(index, NOWHERE, { mask: index.ge(filled) });
    });
  });
});

export interface Placement {
  /** The expert of each assignment, `[tokens, topK]`. */
  readonly assignments: View;
  readonly capacity: number | View;
  /** Takes the row of each assignment, or −1 if that is dropped. */
  readonly slots: View;
  /** Takes where each expert's rows end. */
  readonly ends: View;
}

/** Gives the token of each row, with −1 for the rows past the last expert's. */
export function planPlacement(planner: Planner, { assignments, capacity, slots, ends }: Placement): View {
  const [counts, sources] = [ends, assignments].map(({ count }) => planner.scratch({ shape: [count], dtype: "i32" }));
  const { axes, blocks, args } = planRanks(planner, assignments, counts, slots);
  const common = { ...capacityArguments(planner, capacity), ends, endStride: ends.strides[0], experts: ends.count };
  const perExpert = capacity instanceof View;
  planner.launch(endsKernel(perExpert), 1, { ...common, counts });
  planner.launch(placeKernel(axes, perExpert), blocks, {
    ...args,
    ...common,
    slots,
    sources,
    topK: assignments.shape[1],
  });
  return sources;
}
