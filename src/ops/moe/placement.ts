// Sorts assignments by expert, keeping their order within each: a counting sort on the rank engine.

import { type HostTarget, hostKernel, IntVariable, loop as loopOnHost, loopWhile } from "../../compiler/host/index.js";
import { WARP_SIZE } from "../../compiler/ptx/targets.js";
import { memoize } from "../../core/collections.js";
import { offsetOf } from "../../engines/gpu.js";
import { narrowTarget } from "../../engines/host.js";
import { capacityOf, planGpuRanks, rankedParams, rankOfThread, THREADS } from "../../engines/rank/gpu.js";
import { hostCapacityOf, hostRankParams, rankInOrder } from "../../engines/rank/host.js";
import { capacityParams, describeRanking, type RankSpec } from "../../engines/rank/problem.js";
import { divisor, i32, i64, input, kernel, loop, output, thread, u32, variable, warp } from "../../kernel.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";

/** −1, as the GPU kernel's unsigned integers hold it. */
const NOWHERE = 2 ** 32 - 1;
const PLACE_PARAMS = { ends: output(u32), endStride: i64, slots: output(u32), sources: output(u32), topK: divisor };

const endsKernel = memoize((spec: RankSpec) => {
  const params = { ...capacityParams(spec), counts: input(i32), ends: output(i32), endStride: i64, experts: u32 };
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

const placeKernel = memoize((spec: RankSpec) => {
  const params = { ...rankedParams(spec), ...PLACE_PARAMS, ends: input(u32) };
  return kernel({ name: "placeAssignments", threads: THREADS, params }, (p) => {
    const { index, markOffset, expert, rank, isKept } = rankOfThread(p);
    const filled = p.ends.load(offsetOf([p.experts.sub(1)], [p.endStride]));
    const slot = p.ends.load(offsetOf([expert.sub(1)], [p.endStride]), { mask: isKept.and(expert.gt(0)) }).add(rank);
    p.slots.store(markOffset, isKept.select(slot, NOWHERE));
    p.sources.store(slot, index.div(p.topK), { mask: isKept });
    // There are as many rows as assignments, so each thread also clears one row if no expert fills it.
    p.sources.store(index, NOWHERE, { mask: index.ge(filled) });
  });
});

/** The first pass counts, and the second places. */
const hostPlaceKernel = memoize((spec: RankSpec, target: HostTarget) => {
  const params = { ...hostRankParams(spec), ...PLACE_PARAMS, starts: output(u32) };
  return hostKernel({ name: "placeAssignments", target, precision: "f32", params }, (p) => {
    rankInOrder(p, spec);
    const filled = new IntVariable(0);
    loopOnHost(p.experts, (expert) => {
      p.starts.at(expert).storeInt(filled);
      filled.set(filled.add(p.counts.at(expert).loadInt().min(hostCapacityOf(p, expert)).max(0)));
      p.ends.at(expert.mul(p.endStride)).storeInt(filled);
    });
    loopOnHost({ from: filled, to: p.shape.reduce((a, b) => a.mul(b)) }, (row) => p.sources.at(row).storeInt(-1));
    // Counting the tokens off saves a division for each assignment.
    const token = new IntVariable(0);
    const tokenEnd = new IntVariable(p.topK);
    const nextToken = (): void => {
      token.set(token.add(1));
      tokenEnd.set(tokenEnd.add(p.topK));
    };
    rankInOrder(p, spec, {
      keep(offset, { index, expert, rank }) {
        loopWhile(() => tokenEnd.le(index), nextToken);
        const slot = p.starts.at(expert).loadInt().add(rank);
        p.slots.at(offset).storeInt(slot);
        p.sources.at(slot).storeInt(token);
      },
      drop: (offset) => p.slots.at(offset).storeInt(-1),
    });
  });
});

interface Placement {
  /** The expert of each assignment, `[tokens, topK]`. */
  readonly assignments: View;
  readonly capacity: number | View;
  /** Receives the row of each assignment, or −1 for one that is dropped. */
  readonly slots: View;
  /** Receives where each expert's rows end. */
  readonly ends: View;
}

/** Gives the token of each row, with −1 for the rows past the last expert's. */
export function planPlacement(planner: Planner, { assignments, capacity, slots, ends }: Placement): View {
  const scratchLike = ({ count }: View): View => planner.scratch({ shape: [count], dtype: "i32" });
  const ranking = { assignments, counts: scratchLike(ends), capacity, marks: slots };
  const sources = scratchLike(assignments);
  const places = { ends, endStride: ends.strides[0], slots, sources, topK: Math.max(assignments.shape[1], 1) };
  if (planner.hardware.host) {
    const { spec, args } = describeRanking(planner, ranking);
    const starts = scratchLike(ends);
    planner.launchHost(hostPlaceKernel(spec, narrowTarget(planner.hardware)), 1, { ...args, ...places, starts });
  } else {
    const { spec, args, blocks } = planGpuRanks(planner, ranking);
    planner.launch(endsKernel(spec), 1, { ...args, ...places });
    planner.launch(placeKernel(spec), blocks, { ...args, ...places });
  }
  return sources;
}
