import { WARP_SIZE } from "../../compiler/ptx/targets.js";
import type { Clocks, Signal } from "./checks/clocks.js";
import { HEADER, MAILBOX, STATE } from "./frame.js";
import { Fault } from "./memory.js";
import type { Meeting } from "./sites.js";
import type { Threads } from "./threads.js";

const BARRIERS_PER_BLOCK = 16;

interface Barrier {
  /** How many threads it waits for; zero means all that have not exited. */
  readonly count: number;
  readonly reduce: Extract<Meeting, { kind: "barrier" }>["reduce"];
  arrivedWarps: number;
  readonly waiting: [warp: number, lanes: number][];
  signal?: Signal;
}

/** A block's numbered barriers. As on the hardware, they count whole warps, and not those that have exited. */
export class Barriers {
  private readonly open = new Map<number, Barrier>();

  constructor(
    private readonly threads: Threads,
    private readonly ordering: Clocks | undefined,
    private readonly rank: number,
  ) {}

  reset(): void {
    if (this.open.size > 0) this.open.clear();
  }

  arrive(warp: number, lanes: number, { waits, reduce }: Extract<Meeting, { kind: "barrier" }>): void {
    const { threads } = this;
    const leader = threads.firstOf(warp, lanes);
    const id = threads.get(leader, MAILBOX);
    const count = threads.get(leader, MAILBOX + 1);
    if (id >>> 0 >= BARRIERS_PER_BLOCK || count % WARP_SIZE !== 0) {
      throw new Fault("deadlock", leader, `there is no barrier ${id} for ${count} threads`);
    }
    const barrier = this.open.get(id) ?? { count, reduce, arrivedWarps: 0, waiting: [] };
    this.open.set(id, barrier);
    barrier.arrivedWarps++;
    if (count > 0) barrier.signal = this.ordering?.release(barrier.signal, warp, lanes);
    threads.set(leader, HEADER.stoppedAt, threads.get(leader, HEADER.state) - 1);
    threads.setAll(warp, lanes, HEADER.state, waits ? STATE.atBarrier : STATE.running);
    if (waits) barrier.waiting.push([warp, lanes]);
  }

  /** Lets go of the threads of each barrier that is complete, and says whether any was. */
  release(liveWarps: number): boolean {
    const before = this.open.size;
    for (const [id, barrier] of this.open) {
      if (barrier.arrivedWarps < (barrier.count === 0 ? liveWarps : barrier.count / WARP_SIZE)) continue;
      this.open.delete(id);
      if (barrier.count === 0) this.ordering?.blockBarrier(this.rank);
      if (barrier.reduce) this.reduce(barrier, barrier.reduce);
      for (const [warp, lanes] of barrier.waiting) {
        this.ordering?.acquire(barrier.signal, warp);
        this.threads.setAll(warp, lanes, HEADER.state, STATE.running);
      }
    }
    return this.open.size < before;
  }

  private reduce({ waiting }: Barrier, reduce: (trueCount: number, count: number) => number): void {
    const members = waiting.flatMap(([warp, lanes]) => this.threads.membersOf(warp, lanes));
    const ayes = members.filter((thread) => this.threads.get(thread, MAILBOX + 2) !== 0);
    const result = reduce(ayes.length, members.length);
    for (const thread of members) this.threads.set(thread, MAILBOX, result);
  }
}
