// Happens-before. Time ticks at each synchronisation, and an access is stamped with its time and its actor: a thread,
// or an agent such as a warpgroup's tensor cores, which works on while the threads that started it do.

import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { fail } from "../../../core/errors.js";
import { roundUp } from "../../../core/integers.js";
import type { Threads } from "../threads.js";
import { Streams } from "./streams.js";

/** The time of everything that the host wrote. Zero means never. */
export const BEFORE_ANY_LAUNCH = 1;
export const ACTOR_BITS = 14;
/** The stamp of a `cp.async` that nobody has waited for: it comes before nothing. */
export const IN_FLIGHT = { time: 2 ** 31 - 1, thread: 2 ** ACTOR_BITS - 1 } as const;
const MAX_AGENTS = 2048;
const AGENTS_AT_A_TIME = 64;

/** A set of threads' past accesses, which a barrier hands from those that arrive to those that wait. */
export type Signal = Int32Array;

export class Clocks {
  now = BEFORE_ANY_LAUNCH;
  /** Accesses older than this belong to other clusters. Most kernels' clusters are single blocks. */
  blockStart = 0;
  private threads!: Threads;
  readonly streams = new Streams();
  launchStart = 0;
  /** Other clusters' accesses older than this come before the present. */
  private gridFloor = 0;
  /** Accesses older than this come before the present in every thread. It serves one block without agents. */
  private blockFloor = 0;
  private usesFloor = true;
  /**
   * A vector clock per warp. From `firstActor` on it says, for each actor, up to when its accesses come before the
   * present. In front of that it says the same of each thread's writes as the async proxy sees them.
   */
  private seen = new Int32Array(0);
  private rowWords = 0;
  private firstActor = 0;
  /** For each warp, whether it has learnt anything since its last proxy fence. */
  private learnt = new Uint8Array(0);
  /**
   * For each warp, a signal that holds all that it knows. Successive lanes that release into that signal skip the
   * merge.
   */
  private told: (Signal | undefined)[] = [];
  private readonly agents: string[] = [];
  /** What fences have published, in this cluster and in earlier ones. */
  private fenced: Signal | undefined;
  private earlierBlockFenced = false;

  /** Whether the access that `actor` made at `time` happens before what `thread` does now. */
  ordered(time: number, actor: number, thread: number): boolean {
    if (time < this.blockStart) return time < this.gridFloor && !this.streams.isConcurrent(time);
    return (
      time < this.blockFloor || actor === thread || time < this.seen[this.rowOf(thread >> 5) + this.firstActor + actor]
    );
  }

  /** Whether a proxy fence lies between a thread's write and the present of a warp. */
  crossedProxies(time: number, writer: number, warp: number): boolean {
    return time < this.seen[this.rowOf(warp) + writer];
  }

  /** Starts time afresh. Every stamp must be forgotten with it. */
  rewind(): void {
    this.now = BEFORE_ANY_LAUNCH;
    this.seen.fill(0);
    this.streams.reset();
  }

  beginLaunch(threads: Threads, hasAgents: boolean): void {
    this.threads = threads;
    this.usesFloor = !hasAgents && threads.blocks === 1;
    this.firstActor = hasAgents ? threads.count : 0;
    this.rowWords = this.firstActor + threads.count + (hasAgents ? MAX_AGENTS : 0);
    // What earlier launches left in the rows is older than anything that they will be asked about.
    const words = this.rowOf(threads.warps) + 2 ** ACTOR_BITS;
    if (this.seen.length < words) this.seen = new Int32Array(words);
    this.learnt = new Uint8Array(threads.warps);
    this.told = new Array(threads.warps).fill(undefined);
    this.launchStart = ++this.now;
    this.fenced = undefined;
    this.earlierBlockFenced = false;
  }

  /** A device-to-device copy is a launch of one actor. */
  beginCopy(): void {
    this.launchStart = this.gridFloor = this.blockStart = ++this.now;
  }

  beginBlock(): void {
    this.blockStart = this.blockFloor = ++this.now;
    this.gridFloor = this.launchStart;
    this.earlierBlockFenced ||= this.fenced !== undefined;
    this.fenced = undefined;
    this.agents.length = 0;
  }

  /** Adds an actor that is not a thread, such as the TMA. `description` completes "races with". */
  addAgent(description: string): number {
    if (this.agents.length === MAX_AGENTS) fail("UNSUPPORTED", `the emulator follows ${MAX_AGENTS} mbarriers at most`);
    return this.threads.count + this.agents.push(description) - 1;
  }

  /** Gives nothing for a thread. */
  describeAgent(actor: number): string | undefined {
    return actor < this.threads.count ? undefined : this.agents[actor - this.threads.count];
  }

  blockBarrier(rank: number): void {
    this.now++;
    if (this.usesFloor) {
      this.blockFloor = this.now;
      return;
    }
    const { threads } = this;
    const first = rank * threads.warpsPerBlock;
    const end = (rank + 1) * threads.warpsPerBlock;
    let joined: Signal | undefined;
    for (let warp = first; warp < end; warp++) joined = this.release(joined, warp, threads.lanesOf(warp));
    for (let warp = first; warp < end; warp++) this.acquire(joined, warp);
  }

  warpBarrier(warp: number, lanes: number): void {
    this.noteNews(warp);
    this.stamp(this.seen, this.rowOf(warp) + this.firstActor + warp * WARP_SIZE, lanes);
  }

  /** Adds what some lanes of a warp have done and seen to a signal. */
  release(signal: Signal | undefined, warp: number, lanes: number): Signal {
    const joined = this.widened(signal);
    const { seen } = this;
    const row = this.rowOf(warp);
    if (this.told[warp] !== joined)
      for (let i = 0; i < joined.length; i++) if (seen[row + i] > joined[i]) joined[i] = seen[row + i];
    this.told[warp] = joined;
    this.stamp(joined, this.firstActor + warp * WARP_SIZE, lanes);
    return joined;
  }

  releaseAgent(signal: Signal | undefined, agent: number): Signal {
    const joined = this.widened(signal);
    joined[this.firstActor + agent] = ++this.now;
    return joined;
  }

  acquire(signal: Signal | undefined, warp: number): void {
    if (!signal) return;
    const { seen } = this;
    const row = this.rowOf(warp);
    for (let i = 0; i < signal.length; i++) if (signal[i] > seen[row + i]) seen[row + i] = signal[i];
    this.noteNews(warp);
  }

  /** Tells a warp that what some actors did before `time` is done. */
  learn(warp: number, firstActor: number, actors: number, time: number): void {
    const { seen } = this;
    const first = this.rowOf(warp) + this.firstActor + firstActor;
    for (let i = first; i < first + actors; i++) if (time > seen[i]) seen[i] = time;
    this.noteNews(warp);
  }

  fence(thread: number): void {
    this.fenced = this.release(this.fenced, thread >> 5, 1 << (thread & 31));
  }

  /** Hands the async proxy every write that comes before the thread's present, its own or not. */
  proxyFence(thread: number): void {
    const { seen, firstActor } = this;
    const row = this.rowOf(thread >> 5);
    if (firstActor === 0) return;
    if (this.learnt[thread >> 5])
      for (let i = row; i < row + firstActor; i++) seen[i] = Math.max(seen[i], seen[i + firstActor]);
    this.learnt[thread >> 5] = 0;
    this.told[thread >> 5] = undefined;
    seen[row + thread] = ++this.now;
  }

  /** An atomic or volatile read sees whatever was fenced. Which location carried the news is not tracked. */
  observe(thread: number): void {
    this.acquire(this.fenced, thread >> 5);
    if (this.earlierBlockFenced) this.gridFloor = this.blockStart;
  }

  private noteNews(warp: number): void {
    this.learnt[warp] = 1;
    this.told[warp] = undefined;
  }

  private rowOf(warp: number): number {
    return warp * this.rowWords;
  }

  /** The signal, with room for the agents that have appeared since it was made. */
  private widened(signal: Signal | undefined): Signal {
    const words = this.firstActor + this.threads.count + roundUp(this.agents.length, AGENTS_AT_A_TIME);
    if (signal?.length === words) return signal;
    const wider = new Int32Array(words);
    if (signal) wider.set(signal);
    return wider;
  }

  private stamp(clock: Int32Array, first: number, lanes: number): void {
    this.now++;
    for (let lane = 0; lane < WARP_SIZE; lane++) if ((lanes >>> lane) & 1) clock[first + lane] = this.now;
  }
}
