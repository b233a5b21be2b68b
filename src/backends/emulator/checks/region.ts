import { roundUp } from "../../../core/integers.js";
import { Fault, STRONG, type Strength, SYNCHRONISING } from "../memory.js";
import { ACTOR_BITS, type Clocks, IN_FLIGHT } from "./clocks.js";
import { CELL, PAGE_BYTES, Shadow } from "./shadow.js";

// Who made an access, in one word: the actor, three flags, and the site of the instruction.
export const ACTOR = (1 << ACTOR_BITS) - 1;
const IS_STRONG = 1 << ACTOR_BITS;
/** Several threads stored this same value without synchronising, which is no race. */
export const IS_SHARED_WRITE = IS_STRONG << 1;
export const IS_COPY = IS_STRONG << 2;
export const SITE_SHIFT = ACTOR_BITS + 3;
/** Agents read 16 bytes at a time. */
const CHUNK_SHIFT = 4;

export function actor(thread: number, site: number, strength: Strength): number {
  return thread | (strength === STRONG || strength === SYNCHRONISING ? IS_STRONG : 0) | (site << SITE_SHIFT);
}

/** One allocation or array: its bytes, and the checks on each access to them. */
export class Region {
  readonly u8: Uint8Array;
  readonly i32: Int32Array;
  readonly shadow: Shadow;
  /** For each agent that has read here, the stamp of its last read of each chunk. */
  private readonly agentReads: { readonly agent: number; readonly stamps: Int32Array }[] = [];

  constructor(
    readonly name: string,
    readonly size: number,
    private readonly clocks: Clocks,
  ) {
    this.u8 = new Uint8Array(roundUp(size, 4));
    this.i32 = new Int32Array(this.u8.buffer);
    this.shadow = new Shadow(size);
  }

  /** Back to never written. */
  clear(): void {
    this.shadow.clear();
    this.agentReads.length = 0;
  }

  noteAgentRead(offset: number, agent: number, site: number): void {
    const { agentReads } = this;
    let i = 0;
    while (i < agentReads.length && agentReads[i].agent !== agent) i++;
    agentReads[i] ??= { agent, stamps: new Int32Array(2 * ((this.size >> CHUNK_SHIFT) + 1)) };
    agentReads[i].stamps[2 * (offset >> CHUNK_SHIFT)] = this.clocks.now;
    agentReads[i].stamps[2 * (offset >> CHUNK_SHIFT) + 1] = agent | (site << SITE_SHIFT);
  }

  noteRead(offset: number, bytes: number, who: number): void {
    const { clocks } = this;
    const { cells, shift } = this.shadow.page(offset, bytes);
    const thread = who & ACTOR;
    let at = ((offset & (PAGE_BYTES - 1)) >> shift) * CELL.words;
    for (const end = at + (bytes >> shift) * CELL.words; at < end; at += CELL.words) {
      if (cells[at + CELL.write] === 0) {
        throw new Fault(
          "uninitialized",
          thread,
          `${this.describe("read", offset, bytes)} finds bytes that nothing wrote`,
        );
      }
      if (this.conflicts(cells, at + CELL.write, who) && (cells[at + CELL.write + 1] & IS_SHARED_WRITE) === 0) {
        this.race(this.describe("read", offset, bytes), thread, "write", cells, at + CELL.write);
      }
      // Two readers are enough: a writer differs from one of them. Keep the one that is furthest from this.
      const time = cells[at + CELL.read];
      const last = cells[at + CELL.read + 1];
      if (!clocks.ordered(time, last & ACTOR, thread)) {
        const other = at + CELL.otherRead;
        if (this.distance(time, last, thread) >= this.distance(cells[other], cells[other + 1], thread)) {
          cells[other] = time;
          cells[other + 1] = last;
        }
      }
      cells[at + CELL.read] = clocks.now;
      cells[at + CELL.read + 1] = who;
    }
  }

  /** `changes` says whether the store alters any byte. */
  noteWrite(offset: number, bytes: number, who: number, changes: boolean, access = "write"): void {
    const { cells, shift } = this.shadow.page(offset, bytes);
    const thread = who & ACTOR;
    let at = ((offset & (PAGE_BYTES - 1)) >> shift) * CELL.words;
    for (const end = at + (bytes >> shift) * CELL.words; at < end; at += CELL.words) {
      if (this.conflicts(cells, at + CELL.write, who)) {
        if (changes || cells[at + CELL.write] === IN_FLIGHT.time)
          this.race(this.describe(access, offset, bytes), thread, "write", cells, at + CELL.write);
        cells[at + CELL.write + 1] |= IS_SHARED_WRITE;
        continue;
      }
      if (this.conflicts(cells, at + CELL.read, who))
        this.race(this.describe(access, offset, bytes), thread, "read", cells, at + CELL.read);
      if (this.conflicts(cells, at + CELL.otherRead, who))
        this.race(this.describe(access, offset, bytes), thread, "read", cells, at + CELL.otherRead);
      cells[at + CELL.write] = this.clocks.now;
      cells[at + CELL.write + 1] = who;
    }
    for (let i = 0, chunk = 2 * (offset >> CHUNK_SHIFT); i < this.agentReads.length; i++) {
      const { stamps } = this.agentReads[i];
      if (this.conflicts(stamps, chunk, who))
        this.race(this.describe(access, offset, bytes), thread, "read", stamps, chunk);
    }
  }

  /** Stamps the destination of an asynchronous copy: as in flight when it starts, as a plain write when it lands. */
  noteCopy(offset: number, bytes: number, who: number, landed: boolean): void {
    const { cells, shift } = this.shadow.page(offset, bytes);
    let at = ((offset & (PAGE_BYTES - 1)) >> shift) * CELL.words;
    for (const end = at + (bytes >> shift) * CELL.words; at < end; at += CELL.words) {
      cells[at + CELL.write] = landed ? this.clocks.now : IN_FLIGHT.time;
      cells[at + CELL.write + 1] = landed ? who | IS_COPY : who | IN_FLIGHT.thread;
    }
  }

  describe(access: string, offset: number, bytes: number): string {
    return `a ${bytes}-byte ${access} at byte ${offset} of ${this.name}`;
  }

  /** Reports that `access` is not ordered after the one whose stamp is at `at`. */
  race(access: string, thread: number, earlier: "read" | "write", stamps: Int32Array, at: number): never {
    const [time, who] = stamps.subarray(at);
    if (time < this.clocks.launchStart)
      throw new Fault(
        "race",
        thread,
        `${access} races with a ${earlier} on another stream that has not been waited for`,
      );
    const unnamed =
      time === IN_FLIGHT.time
        ? "a cp.async that has not been waited for"
        : time < this.clocks.blockStart
          ? `a ${earlier} by another block`
          : this.clocks.describeAgent(who & ACTOR);
    const other = { thread: unnamed ? undefined : who & ACTOR, site: who >>> SITE_SHIFT };
    throw new Fault("race", thread, `${access} races with ${unnamed ?? `a ${earlier}`}`, other);
  }

  private conflicts(cells: Int32Array, stamp: number, who: number): boolean {
    const other = cells[stamp + 1];
    return !this.clocks.ordered(cells[stamp], other & ACTOR, who & ACTOR) && (other & who & IS_STRONG) === 0;
  }

  /** How much it takes to order an access before `thread`: nothing, a warp's barrier, a block's, a grid's or a wait. */
  private distance(time: number, who: number, thread: number): number {
    if (this.clocks.ordered(time, who & ACTOR, thread)) return 0;
    if (time < this.clocks.launchStart) return 4;
    return time < this.clocks.blockStart ? 3 : (who & ACTOR) >> 5 === thread >> 5 ? 1 : 2;
  }
}
