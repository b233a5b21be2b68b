// An assignment is dropped if its rank, the number of earlier ones to the same expert, reaches the capacity. Ranks
// come from a prefix sum in three steps, without atomics, so the order in which blocks run has no say.

import type { WARP_SIZE } from "../../compiler/ptx/targets.js";
import { memoize } from "../../core/collections.js";
import {
  block,
  divisor,
  exit,
  type I32,
  type I64,
  i32,
  i64,
  input,
  kernel,
  loop,
  output,
  type ParamsOf,
  type Pred,
  thread,
  type U32,
  u32,
  unravel,
  variable,
  warp,
} from "../../kernel.js";
import { sizeParams, strideParams } from "../axes.js";
import { itemAndRank, offsetOf } from "../gpu.js";

export const THREADS = 128;

/** How many threads share one piece of serial work. */
export type Team = 1 | typeof WARP_SIZE;

/** Ids are read as u32, which makes the negative ones too large like the rest that name no expert. */
const assignmentParams = (axes: number) => ({
  ids: input(u32),
  idStrides: strideParams(axes),
  sizes: sizeParams(axes),
  count: u32,
  experts: u32,
});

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

/** Step 1: a team walks one segment in order. It ranks within the segment, and leaves the segment's tallies. */
export const rankKernel = memoize((axes: number, team: Team) => {
  const params = {
    ...assignmentParams(axes),
    ranks: output(u32),
    tallies: output(u32),
    segments: u32,
    segmentLength: u32,
    idBits: u32,
  };
  return kernel({ name: "rankAssignments", threads: THREADS, params }, (p) => {
    const [segment, lane] = itemAndRank(team, THREADS);
    const meet = team === 1 ? () => {} : warp.sync;
    exit(segment.ge(p.segments));
    const tallies = p.tallies.at(offsetOf([segment], [p.experts.to(i64)]));
    loop({ from: lane, to: p.experts, step: team }, (expert) => tallies.store(expert, 0));

    const from = segment.mul(p.segmentLength);
    loop({ from, to: from.add(p.segmentLength).min(p.count), step: team }, (first) => {
      const index = first.add(lane);
      const inside = index.lt(p.count);
      const id = p.ids.load(offsetOf(unravel(index, p.sizes), p.idStrides), { mask: inside });
      const valid = inside.and(id.lt(p.experts));
      const same = team === 1 ? u32.of(1) : lanesWithSame(id, valid, p.idBits);
      const ahead = team === 1 ? u32.of(0) : same.and(u32.of(1).shl(lane).sub(1)).countOnes();
      meet();
      const rank = tallies.load(id, { mask: valid }).add(ahead);
      meet();
      const isLast = same.shr(lane).eq(1);
      tallies.store(id, rank.add(1), { mask: valid.and(isLast) });
      p.ranks.store(index, rank, { mask: inside });
    });
  });
});

/** Step 2: a team replaces one expert's tallies by the sums of those before them. */
export const offsetKernel = memoize((team: Team) => {
  const params = { tallies: output(u32), counts: output(u32), countStride: i64, experts: u32, segments: u32 };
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

export const capacityParams = (perExpert: boolean) => ({
  capacities: perExpert ? input(i32) : undefined,
  capacityStride: i64,
  capacity: i32,
});

export function capacityOf(p: ParamsOf<ReturnType<typeof capacityParams>>, expert: U32, mask: Pred): I32 {
  return p.capacities?.load(offsetOf([expert], [p.capacityStride]), { mask }) ?? p.capacity;
}

export const rankedParams = (axes: number, perExpert: boolean) => ({
  ...assignmentParams(axes),
  ...capacityParams(perExpert),
  ranks: input(u32),
  offsets: input(u32),
  segmentLength: divisor,
  markStrides: strideParams(axes),
  perBlock: u32,
});

export interface Ranked {
  /** In row-major order. */
  readonly index: U32;
  /** Of its place in the tensor that the kernel fills. */
  readonly markOffset: I64;
  readonly expert: U32;
  readonly rank: U32;
  readonly isKept: Pred;
}

/** Step 3: each block settles `perBlock` assignments. */
export function forEachRanked(p: ParamsOf<ReturnType<typeof rankedParams>>, settle: (it: Ranked) => void): void {
  const first = block.x.mul(p.perBlock);
  loop({ from: first.add(thread.x), to: first.add(p.perBlock).min(p.count), step: THREADS }, (index) => {
    const coordinates = unravel(index, p.sizes);
    const expert = p.ids.load(offsetOf(coordinates, p.idStrides));
    const mask = expert.lt(p.experts);
    const offset = p.offsets.load(offsetOf([index.div(p.segmentLength), expert], [p.experts.to(i64), 1]), { mask });
    const rank = offset.add(p.ranks.load(index));
    const isKept = mask.and(rank.bitcast(i32).lt(capacityOf(p, expert, mask)));
    settle({ index, markOffset: offsetOf(coordinates, p.markStrides), expert, rank, isKept });
  });
}
