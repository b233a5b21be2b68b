// Runs one cluster: each warp runs until its lanes reach a collective instruction (a "meeting"), such as a barrier,
// a shuffle or an `mma`. The instruction is carried out once all its threads have arrived.

import { WARP_SIZE } from "../../compiler/ptx/targets.js";
import { range } from "../../core/integers.js";
import { Barriers } from "./barriers.js";
import { deadlockOf } from "./deadlock.js";
import { HEADER, MAILBOX, STATE } from "./frame.js";
import { Fault } from "./memory.js";
import type { Context, Meeting, Site, WarpAction } from "./sites.js";
import { ALL_LANES, type Threads, WARPGROUP_SIZE } from "./threads.js";

/** Instructions after which a busy warp lets the next one run. */
const WARP_TIME_SLICE = 1 << 20;
/** Rounds of nothing but failed waits that count as a deadlock. A loop that gives up sooner is not one. */
const MAX_IDLE_ROUNDS = 1000;
/** A warp that only polls sleeps until a phase completes, nothing else moves, or this many rounds have passed. */
const MAX_SLEEP = 64;
const NO_SITE = -1;

/** The compiled driver: runs `lanes` threads from a frame's byte address, and returns the instructions run. */
export type RunLanes = (frame: number, lanes: number) => number;

export class Scheduler {
  /** Thread-instructions run by the current cluster. */
  steps = 0;
  /** The barriers of each block. */
  private readonly barriers: Barriers[];
  private readonly liveWarps: Int32Array;
  private readonly threads: Threads;
  /** For each warp whose last turn held nothing but failed waits: how many phases had completed by then. */
  private readonly asleepAt: Int32Array;
  /** Whether, in this turn, something other than polling has happened; and whether, in this round, polling has. */
  private moved = false;
  private polled = false;

  constructor(
    private readonly sites: readonly Site[],
    private readonly context: Context,
    private readonly runLanes: RunLanes,
    private readonly stepLimit: number,
    private readonly endBlock: (rank: number) => void,
  ) {
    const { threads } = context;
    this.threads = threads;
    this.barriers = range(threads.blocks).map((rank) => new Barriers(threads, context.memory.ordering, rank));
    this.liveWarps = new Int32Array(threads.blocks);
    this.asleepAt = new Int32Array(threads.warps);
  }

  runCluster(): void {
    const { threads, liveWarps, asleepAt } = this;
    const { mbarriers } = this.context;
    this.steps = 0;
    for (const barriers of this.barriers) barriers.reset();
    liveWarps.fill(threads.warpsPerBlock);
    for (let warp = 0; warp < threads.warps; warp++) threads.live[warp] = threads.lanesOf(warp);
    for (let round = 0, idleRounds = 0; liveWarps.some((count) => count > 0); round++) {
      const { events } = mbarriers;
      if (idleRounds > 0 || round % MAX_SLEEP === 0) asleepAt.fill(-1);
      let moved = false;
      this.polled = false;
      for (let warp = 0; warp < threads.warps; warp++) {
        if (threads.live[warp] === 0) continue;
        if (asleepAt[warp] === mbarriers.completions) this.polled = true;
        else moved = this.takeTurn(warp) || moved;
      }
      idleRounds = moved || mbarriers.events !== events ? 0 : idleRounds + 1;
      if (idleRounds > (this.polled ? MAX_IDLE_ROUNDS : 0)) throw deadlockOf(this.context, this.sites);
    }
  }

  /** Says whether anything but polling happened. */
  private takeTurn(warp: number): boolean {
    const { threads, liveWarps, context } = this;
    const rank = threads.rankOf(warp * WARP_SIZE);
    const { completions } = context.mbarriers;
    this.moved = false;
    this.runWarp(warp);
    if (!this.moved && threads.lanesWith(warp, STATE.running) === threads.live[warp]) this.asleepAt[warp] = completions;
    if (threads.live[warp] === 0 && --liveWarps[rank] === 0) {
      context.memory.site = NO_SITE;
      this.endBlock(rank);
    }
    return this.barriers[rank].release(liveWarps[rank]) || this.moved;
  }

  private runWarp(warp: number): void {
    const { threads } = this;
    const frame = 4 * threads.frameOf(warp * WARP_SIZE);
    const sliceEnd = this.steps + WARP_TIME_SLICE;
    do {
      this.steps += this.runLanes(frame, threads.sizeOf(warp));
      if (this.steps > this.stepLimit) {
        const message = `the block has run more than ${this.stepLimit} instructions, its step limit, and may never end`;
        this.context.memory.site = NO_SITE;
        throw new Fault("deadlock", threads.firstOf(warp, threads.live[warp]), message);
      }
    } while (this.settle(warp) && this.steps < sliceEnd);
  }

  /** Deals with each group of lanes that stopped for one reason, and says whether any can go on at once. */
  private settle(warp: number): boolean {
    const { threads } = this;
    let met = false;
    // The usual case: the whole warp has stopped at one instruction.
    const common = threads.get(warp * WARP_SIZE, HEADER.state);
    if (
      common > 0 &&
      threads.lanesWith(warp, common) === ALL_LANES &&
      this.tryMeeting(warp, ALL_LANES, common - 1) === ALL_LANES
    ) {
      this.moved = true;
      return true;
    }
    // Exits come first, since a meeting does not wait for those that have left.
    const exited = threads.live[warp] & threads.lanesWith(warp, STATE.exited);
    threads.live[warp] &= ~exited;
    this.moved ||= exited !== 0;
    if (exited !== 0 && threads.blocks > 1) this.context.cluster.leave(warp, exited);
    for (let rest = threads.live[warp]; rest !== 0; ) {
      const state = threads.get(threads.firstOf(warp, rest), HEADER.state);
      const group = rest & threads.lanesWith(warp, state);
      let settled = group;
      if (state === STATE.running) this.moved = true;
      else if (state === STATE.polling) {
        this.polled = true;
        threads.setAll(warp, group, HEADER.state, STATE.running);
      } else if (state > 0) {
        const lanes = this.tryMeeting(warp, group, state - 1);
        met ||= lanes !== 0;
        settled = lanes || group & -group;
      }
      rest &= ~settled;
    }
    this.moved ||= met;
    return met;
  }

  /** Holds the meeting that the first of `group` waits for, if all have come. Gives the lanes that took part. */
  private tryMeeting(warp: number, group: number, site: number): number {
    const { threads, context } = this;
    const meeting = this.sites[site].meeting as Meeting;
    if (meeting.kind === "warpgroup") return group === ALL_LANES ? this.tryWarpgroup(warp, site, meeting.run) : 0;
    const leader = threads.firstOf(warp, group);
    const named = meeting.kind === "masked" ? threads.get(leader, MAILBOX) : ALL_LANES;
    const lanes = meeting.kind === "present" ? group : meeting.kind === "whole" ? named : named & threads.live[warp];
    context.memory.site = site;
    if ((lanes & group & -group) === 0) throw new Fault("deadlock", leader, "the thread is not in its own member mask");
    if ((lanes & ~group) !== 0 && !this.waitElsewhere(warp, lanes & ~group, leader, meeting)) return 0;
    if (meeting.kind === "barrier") this.barriers[threads.rankOf(leader)].arrive(warp, lanes, meeting);
    else if (meeting.awaits?.(context, warp)) return 0;
    else {
      meeting.run(context, threads.frameOf(warp * WARP_SIZE) + MAILBOX, warp, lanes);
      threads.setAll(warp, lanes, HEADER.state, STATE.running);
    }
    return lanes;
  }

  private tryWarpgroup(warp: number, site: number, run: WarpAction): number {
    const { threads, context } = this;
    const first = threads.firstOfWarpgroup(warp);
    const end = first + WARPGROUP_SIZE / WARP_SIZE;
    if ((first % threads.warpsPerBlock) + end - first > threads.warpsPerBlock) return 0;
    for (let other = end - 1; other >= first; other--)
      if (threads.get(other * WARP_SIZE, HEADER.state) !== site + 1) return 0;
    for (let other = first; other < end; other++) if (threads.lanesWith(other, site + 1) !== ALL_LANES) return 0;
    context.memory.site = site;
    run(context, threads.frameOf(first * WARP_SIZE) + MAILBOX, first, ALL_LANES);
    for (let other = first; other < end; other++) threads.setAll(other, ALL_LANES, HEADER.state, STATE.running);
    return ALL_LANES;
  }

  /** Whether lanes in other branches wait at an instruction with the same opcode. Since Volta such lanes converge. */
  private waitElsewhere(warp: number, lanes: number, leader: number, meeting: Meeting): boolean {
    if (meeting.kind === "whole" || (meeting.kind === "barrier" && meeting.aligned)) return false;
    const { threads } = this;
    const { opcode } = this.sites[threads.get(leader, HEADER.state) - 1].instruction;
    for (let rest = lanes; rest !== 0; rest &= rest - 1) {
      const thread = threads.firstOf(warp, rest);
      const state = threads.get(thread, HEADER.state);
      if (state <= 0 || this.sites[state - 1].instruction.opcode !== opcode) return false;
      if (threads.get(thread, MAILBOX) !== threads.get(leader, MAILBOX)) return false;
    }
    return true;
  }
}
