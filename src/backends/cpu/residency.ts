// Which parts of the heap may be resident, and when the unused ones go back to the system.

/** The size of a huge page. */
const GRANULE_BYTES = 2 * 2 ** 20;
/** This much freed memory is always kept for reuse. */
const POOL_BYTES = 128 * 2 ** 20;
/** A larger pool shrinks by what it did not hand out during one such period. */
const PERIOD_MILLISECONDS = 400;

const STATE = { untouched: 0, resident: 1, givenBack: 2 } as const;

/**
 * Freed memory past the pool's size is given back at once. A loop would then fault it in on every round, so the pool
 * grows by whatever is needed again, and shrinks once that lies unused.
 */
export class Residency {
  /** The bytes of the granules that are in use or in the pool. */
  bytes = 0;
  private idleBytes = 0;
  private poolBytes = POOL_BYTES;
  /** The fewest bytes that have been idle during the current period. */
  private lowWater = 0;
  private isTimerSet = false;
  private canDiscard = true;
  /** For each granule, how many allocations touch it. */
  private readonly users: Uint32Array;
  private readonly states: Uint8Array;

  /** `discard` gives false where pages cannot be given back. */
  constructor(
    capacity: number,
    private readonly discard: (start: number, bytes: number) => boolean,
  ) {
    this.users = new Uint32Array(capacity / GRANULE_BYTES);
    this.states = new Uint8Array(this.users.length);
  }

  /** Gives how many bytes of the range were not resident before. */
  claim(start: number, end: number): number {
    const { users, states, bytes } = this;
    for (let i = Math.floor(start / GRANULE_BYTES); i * GRANULE_BYTES < end; i++) {
      if (users[i]++ > 0) continue;
      if (states[i] === STATE.resident) this.idleBytes -= GRANULE_BYTES;
      else this.bytes += GRANULE_BYTES;
      if (states[i] === STATE.givenBack) this.poolBytes += GRANULE_BYTES;
      states[i] = STATE.resident;
    }
    if (this.idleBytes < this.lowWater) this.lowWater = this.idleBytes;
    return this.bytes - bytes;
  }

  release(start: number, end: number): void {
    for (let i = Math.floor(start / GRANULE_BYTES); i * GRANULE_BYTES < end; i++)
      if (--this.users[i] === 0) this.idleBytes += GRANULE_BYTES;
    if (this.idleBytes <= POOL_BYTES) return;
    this.trim(this.poolBytes);
    this.startPeriod();
  }

  /** Gives back all but `keptBytes` of the pool, and forgets what loops have needed. */
  reset(keptBytes: number): void {
    this.trim(keptBytes);
    this.poolBytes = POOL_BYTES;
    for (const [i, state] of this.states.entries()) if (state === STATE.givenBack) this.states[i] = STATE.untouched;
  }

  /** The highest granules go first, in runs. */
  private trim(keptBytes: number): void {
    const { users, states } = this;
    for (let end = users.length; this.canDiscard && end > 0 && this.idleBytes > keptBytes; end--) {
      const lowest = Math.max(end - (this.idleBytes - keptBytes) / GRANULE_BYTES, 0);
      let start = end;
      while (start > lowest && users[start - 1] === 0 && states[start - 1] === STATE.resident) start--;
      if (start === end) continue;
      const bytes = (end - start) * GRANULE_BYTES;
      this.canDiscard = this.discard(start * GRANULE_BYTES, bytes);
      if (!this.canDiscard) return;
      states.fill(STATE.givenBack, start, end);
      this.idleBytes -= bytes;
      this.bytes -= bytes;
    }
    this.lowWater = Math.min(this.lowWater, this.idleBytes);
  }

  private startPeriod(): void {
    if (this.isTimerSet || !this.canDiscard || this.idleBytes <= POOL_BYTES) return;
    this.isTimerSet = true;
    this.lowWater = this.idleBytes;
    setTimeout(() => this.endPeriod(), PERIOD_MILLISECONDS).unref();
  }

  private endPeriod(): void {
    this.isTimerSet = false;
    const excess = Math.max(Math.min(this.lowWater, this.idleBytes - POOL_BYTES), 0);
    this.poolBytes = Math.max(this.poolBytes - excess, POOL_BYTES);
    this.trim(this.idleBytes - excess);
    this.startPeriod();
  }
}
