// On a GPU, ranks come from a prefix sum in three launches. There are no atomics, so the order of the blocks has no
// effect.

import { WARP_SIZE } from "../../compiler/ptx/targets.js";
import { memoize } from "../../core/collections.js";
import { ceilDiv, roundUp } from "../../core/integers.js";
import {
  divisor,
  exit,
  type I32,
  i32,
  i64,
  input,
  kernel,
  loop,
  output,
  type ParamsOf,
  type Pred,
  type U32,
  u32,
  unravel,
  variable,
  warp,
} from "../../kernel.js";
import type { Planner } from "../../runtime/plan/planner.js";
import { sizeArguments, sizeParams, strideParams } from "../axes.js";
import { itemAndRank, offsetOf, threadItem } from "../gpu.js";
import {
  assignmentParams,
  COUNT_PARAMS,
  capacityParams,
  describeRanking,
  type Ranking,
  type RankSpec,
} from "./problem.js";

export const THREADS = 128;
const MIN_SEGMENT_LENGTH = 4 * WARP_SIZE;
/** More segments would shorten the first step, and lengthen the second. */
const MAX_SEGMENTS = 1024;
/** Each segment has a tally for each expert. This bounds their number, and with it the work and the workspace. */
const TALLIES_PER_ASSIGNMENT = 4;

/** Ids are read as u32, so a negative one is too large, like any other that names no expert. */
const idParams = (axes: number) => ({ ...assignmentParams(axes), sizes: sizeParams(axes), count: u32 });

/** A mask of the `valid` lanes that hold the same id as this one, found a bit at a time. */
function lanesWithSame(id: U32, valid: Pred, bits: U32): U32 {
  const same = variable(warp.ballot(valid));
  loop(bits, (bit) => {
    const isSet = id.shr(bit).and(1).eq(1);
    const votes = warp.ballot(isSet);
    same.update((lanes) => lanes.and(isSet.select(votes, votes.not())));
  });
  return same.get();
}

/** Step 1: a warp goes through one segment in order. It ranks within the segment, and stores the segment's tallies. */
const rankKernel = memoize((axes: number) => {
  const outputs = { ranks: output(u32), tallies: output(u32) };
  const params = { ...idParams(axes), ...outputs, segments: u32, segmentLength: u32, idBits: u32 };
  return kernel({ name: "rankAssignments", threads: THREADS, params }, (p) => {
    const [segment, lane] = itemAndRank(WARP_SIZE, THREADS);
    exit(segment.ge(p.segments));
    const tallies = p.tallies.at(offsetOf([segment], [p.experts.to(i64)]));
    loop({ from: lane, to: p.experts, step: WARP_SIZE }, (expert) => tallies.store(expert, 0));

    const from = segment.mul(p.segmentLength);
    loop({ from, to: from.add(p.segmentLength).min(p.count), step: WARP_SIZE }, (first) => {
      const index = first.add(lane);
      const inside = index.lt(p.count);
      const id = p.ids.load(offsetOf(unravel(index, p.sizes), p.idStrides), { mask: inside });
      const valid = inside.and(id.lt(p.experts));
      const same = lanesWithSame(id, valid, p.idBits);
      const ahead = same.and(u32.of(1).shl(lane).sub(1)).countOnes();
      warp.sync();
      const rank = tallies.load(id, { mask: valid }).add(ahead);
      warp.sync();
      const isLast = same.shr(lane).eq(1);
      tallies.store(id, rank.add(1), { mask: valid.and(isLast) });
      p.ranks.store(index, rank, { mask: inside });
    });
  });
});

/** Step 2: a team of one thread or one warp replaces an expert's tallies by their exclusive prefix sums. */
const offsetKernel = memoize((team: number) => {
  const params = { tallies: output(u32), ...COUNT_PARAMS, experts: u32, segments: u32 };
  return kernel({ name: "sumTallies", threads: THREADS, params }, (p) => {
    const [expert, lane] = itemAndRank(team, THREADS);
    exit(expert.ge(p.experts));
    const tallyOf = (segment: U32) => p.tallies.at(offsetOf([segment, expert], [p.experts.to(i64), 1]));
    const each = p.segments.add(team - 1).div(team);
    const run = { from: lane.mul(each), to: lane.add(1).mul(each).min(p.segments) };

    const sum = variable(u32.of(0));
    if (team > 1) {
      loop(run, (segment) => sum.update((before) => before.add(tallyOf(segment).load())));
      sum.update((own) => warp.scan(own, (a, b) => a.add(b)).sub(own));
    }
    loop(run, (segment) => {
      const tally = tallyOf(segment).load();
      tallyOf(segment).store(0, sum.get());
      sum.update((before) => before.add(tally));
    });
    p.counts.store(offsetOf([expert], [p.countStride]), sum.get(), { mask: lane.eq(team - 1) });
  });
});

export function capacityOf(p: ParamsOf<ReturnType<typeof capacityParams>>, expert: U32, mask: Pred): I32 {
  return p.capacities?.load(offsetOf([expert], [p.capacityStride]), { mask }) ?? p.capacity;
}

export const rankedParams = (spec: RankSpec) => ({
  ...idParams(spec.axes),
  ...capacityParams(spec),
  ranks: input(u32),
  tallies: input(u32),
  segmentLength: divisor,
  markStrides: strideParams(spec.axes),
});

/**
 * Step 3 is the caller's kernel, with a thread for each assignment. A thread that has none exits here. `index` counts
 * the assignments in row-major order, and `markOffset` is this one's place in `marks`.
 */
export function rankOfThread(p: ParamsOf<ReturnType<typeof rankedParams>>) {
  const index = threadItem(THREADS, p.count);
  const coordinates = unravel(index, p.sizes);
  const expert = p.ids.load(offsetOf(coordinates, p.idStrides));
  const mask = expert.lt(p.experts);
  const offset = p.tallies.load(offsetOf([index.div(p.segmentLength), expert], [p.experts.to(i64), 1]), { mask });
  const rank = offset.add(p.ranks.load(index));
  const isKept = mask.and(rank.bitcast(i32).lt(capacityOf(p, expert, mask)));
  return { index, markOffset: offsetOf(coordinates, p.markStrides), expert, rank, isKept };
}

/** Plans steps 1 and 2, which fill `counts`. Gives what is needed to launch a kernel that takes `rankedParams`. */
export function planGpuRanks(planner: Planner, ranking: Ranking) {
  const { spec, args: common, axes } = describeRanking(planner, ranking);
  const { experts } = common;
  const { count } = ranking.assignments;
  const wanted = Math.max(MIN_SEGMENT_LENGTH, count / MAX_SEGMENTS, experts / TALLIES_PER_ASSIGNMENT);
  const segmentLength = roundUp(wanted, WARP_SIZE);
  const segments = Math.max(ceilDiv(count, segmentLength), 1);
  const args = {
    ...common,
    sizes: sizeArguments(axes),
    count,
    segments,
    segmentLength,
    idBits: 32 - Math.clz32(experts - 1),
    tallies: planner.scratch({ shape: [segments, experts], dtype: "u32" }),
    ranks: planner.scratch({ shape: [count], dtype: "u32" }),
  };
  planner.launch(rankKernel(spec.axes), ceilDiv(segments * WARP_SIZE, THREADS), args);
  const team = segments > WARP_SIZE ? WARP_SIZE : 1;
  planner.launch(offsetKernel(team), ceilDiv(experts * team, THREADS), args);
  return { spec, args, blocks: ceilDiv(count, THREADS) };
}
