import type { Clocks, Signal } from "./checks/clocks.js";
import { Fault } from "./memory.js";

/** Counts of arrivals and of bytes have 20 bits. */
const MAX_COUNT = 2 ** 20 - 1;

interface Mbarrier {
  expected: number;
  missing: number;
  /** Bytes that have been announced and have not come; negative while they are ahead of their announcement. */
  missingBytes: number;
  announcer?: { readonly thread: number; readonly site: number };
  /** How many phases have completed. */
  phase: number;
  arrivals?: Signal;
  completed?: Signal;
  /** The warps that have seen the last phase complete, and need not be told again. */
  readonly informed: Set<number>;
  /** Stands for the copies that signal this barrier. */
  agent?: number;
  /** A time just before the last phase that had copies completed. */
  completedAt?: number;
}

/** The mbarrier objects of the running cluster, by shared address. */
export class Mbarriers {
  /** Counts everything but failed waits, so that the scheduler can tell polling from progress. */
  events = 0;
  /** Counts completed phases: until it changes, a failed wait would fail again. */
  completions = 0;
  private readonly barriers = new Map<number, Mbarrier>();

  constructor(private readonly ordering: Clocks | undefined) {}

  reset(): void {
    if (this.barriers.size > 0) this.barriers.clear();
  }

  init(address: number, count: number, thread: number): void {
    checkCount("arrivals", count, 1, thread);
    this.barriers.set(address, { expected: count, missing: count, missingBytes: 0, phase: 0, informed: new Set() });
  }

  invalidate(address: number): void {
    this.barriers.delete(address);
  }

  /** Gives the phase that the arrival counted toward. With `drop`, later phases do not wait for it. */
  arrive(address: number, count: number, thread: number, drop: boolean): number {
    const barrier = this.find(address, thread);
    const { phase, missing, missingBytes } = barrier;
    if (count > missing) {
      const cause = missingBytes > 0 ? `; it is held open by ${missingBytes} bytes that expect_tx announced` : "";
      throw new Fault("race", thread, `the mbarrier's phase gets more than its ${barrier.expected} arrivals${cause}`);
    }
    barrier.arrivals = this.ordering?.release(barrier.arrivals, thread >> 5, 1 << (thread & 31));
    barrier.missing -= count;
    if (drop) barrier.expected -= count;
    this.advance(barrier, thread);
    return phase;
  }

  expectBytes(address: number, bytes: number, thread: number, site: number): void {
    const barrier = this.find(address, thread);
    checkCount("bytes", bytes, 0, thread);
    barrier.missingBytes += bytes;
    barrier.announcer = { thread, site };
  }

  /** The agent that makes the writes of copies that signal a barrier. Its writes happen before the phase completes. */
  agentOf(address: number, thread: number): number {
    const barrier = this.find(address, thread);
    barrier.agent ??= this.ordering?.addAgent("a TMA load, with no wait on its mbarrier between them") ?? 0;
    return barrier.agent;
  }

  completeBytes(address: number, bytes: number, thread: number): void {
    const barrier = this.find(address, thread);
    const { ordering } = this;
    const { agent = 0, completedAt } = barrier;
    if (completedAt !== undefined && ordering && !ordering.ordered(completedAt, agent, thread)) {
      const message = `a copy of ${bytes} bytes signals an mbarrier whose phase completed without it, and that nobody is known to have waited for: expect_tx announces too few bytes, or the stage is reused too early`;
      throw new Fault("race", thread, message, barrier.announcer);
    }
    barrier.arrivals = ordering?.release(barrier.arrivals, thread >> 5, 1 << (thread & 31));
    barrier.missingBytes -= bytes;
    this.advance(barrier, thread);
  }

  /** Whether the latest phase of this parity is over. */
  test(address: number, parity: number, thread: number): boolean {
    const { phase, completed, informed } = this.find(address, thread);
    if (((phase ^ parity) & 1) === 0) return false;
    this.events++;
    if (!informed.has(thread >> 5)) this.ordering?.acquire(completed, thread >> 5);
    informed.add(thread >> 5);
    return true;
  }

  /** For the report of a deadlock: a barrier that lacks nothing but bytes. */
  starved(): { readonly thread: number; readonly site: number; readonly bytes: number } | undefined {
    for (const { missing, missingBytes, announcer } of this.barriers.values())
      if (missing === 0 && announcer) return { ...announcer, bytes: missingBytes };
    return undefined;
  }

  private advance(barrier: Mbarrier, thread: number): void {
    const { ordering } = this;
    this.events++;
    if (barrier.missing > 0 || barrier.missingBytes > 0) return;
    if (barrier.missingBytes < 0) {
      const message = `expect_tx announces too few bytes: the copies bring ${-barrier.missingBytes} more, so the mbarrier's phase may end before they have landed`;
      throw new Fault("race", thread, message, barrier.announcer);
    }
    if (ordering && barrier.agent !== undefined) {
      barrier.completedAt = ordering.now;
      barrier.arrivals = ordering.releaseAgent(barrier.arrivals, barrier.agent);
    }
    this.completions++;
    barrier.phase++;
    barrier.missing = barrier.expected;
    barrier.completed = barrier.arrivals?.slice();
    barrier.informed.clear();
  }

  private find(address: number, thread: number): Mbarrier {
    const barrier = this.barriers.get(address);
    if (!barrier) throw new Fault("uninitialized", thread, "the mbarrier has not been set up by mbarrier.init");
    return barrier;
  }
}

function checkCount(what: string, count: number, least: number, thread: number): void {
  if (count >= least && count <= MAX_COUNT) return;
  throw new Fault("out-of-bounds", thread, `an mbarrier counts ${least} to ${MAX_COUNT} ${what}, got ${count}`);
}
