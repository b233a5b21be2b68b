import { totalmem } from "node:os";
import { lazy } from "../../core/collections.js";
import { fail } from "../../core/errors.js";
import { formatBytes, roundUp } from "../../core/integers.js";
import { ALLOCATION_ALIGNMENT } from "../backend.js";
import { addressOf } from "../ffi.js";
import { addressSpaceAdvice, addressSpaceLeft } from "../system.js";
import { reserveArena } from "./arena.js";
import { pages } from "./pages.js";
import { Residency } from "./residency.js";

/** What stays in the pool when a device is disposed, so that a small program makes no system call for it. */
const REMNANT_BYTES = 8 * 2 ** 20;
/**
 * The address space that tensors must leave free under `ulimit -v`. V8 and koffi abort the process when they find no
 * address space.
 */
const SPARE_ADDRESS_BYTES = 128 * 2 ** 20;

interface Gap {
  start: number;
  end: number;
}

const footprint = (bytes: number): number => roundUp(Math.max(bytes, 1), ALLOCATION_ALIGNMENT);
const containerLimit = (): number => process.constrainedMemory() || Infinity;

export const memoryLimit = (): number => Math.min(totalmem(), containerLimit());

/** All the memory of a thread's CPU devices: an arena that is handed out best fit first, and pages outside it. */
export class Heap {
  readonly arena = reserveArena();
  /** The free ranges, in ascending order. The last reaches the arena's end, and nothing is ever put at address zero. */
  private readonly gaps: Gap[] = [{ start: ALLOCATION_ALIGNMENT, end: this.arena.capacity }];
  private readonly residency = new Residency(this.arena.capacity, (start, bytes) => this.discard(start, bytes));
  private outsideBytes = 0;

  /** How many bytes of the arena are handed out. */
  used = 0;

  get reservedBytes(): number {
    return this.residency.bytes + this.outsideBytes;
  }

  allocate(bytes: number): number {
    const size = footprint(bytes);
    let best: Gap | undefined;
    for (const gap of this.gaps) {
      if (gap.end - gap.start >= size && (!best || gap.end - gap.start < best.end - best.start)) best = gap;
    }
    if (!best) {
      const { purpose, capacity } = this.arena;
      const room = `${purpose} ${formatBytes(capacity)}, of which ${formatBytes(capacity - this.used)} is free`;
      fail("OUT_OF_MEMORY", `cannot allocate ${formatBytes(bytes)}: ${room}`);
    }
    const { start } = best;
    const addedBytes = this.residency.claim(start, start + size);
    try {
      if (addedBytes > 0) this.checkLimit(bytes, addedBytes);
      this.arena.commit(start + size);
    } catch (error) {
      this.residency.release(start, start + size);
      this.residency.reset(0);
      throw error;
    }
    this.used += size;
    best.start += size;
    if (best.start === best.end) this.gaps.splice(this.gaps.indexOf(best), 1);
    return start;
  }

  free(start: number, bytes: number): void {
    const { gaps } = this;
    this.used -= footprint(bytes);
    const freed = { start, end: start + footprint(bytes) };
    this.residency.release(start, freed.end);
    let index = gaps.findLastIndex((gap) => gap.start < start) + 1;
    if (gaps[index]?.start === freed.end) freed.end = gaps.splice(index, 1)[0].end;
    if (index > 0 && gaps[index - 1].end === start) freed.start = gaps.splice(--index, 1)[0].start;
    gaps.splice(index, 0, freed);
  }

  /** The native address of new pages outside the arena. */
  map(bytes: number): number {
    this.outsideBytes += bytes;
    try {
      this.checkLimit(bytes, bytes);
      const address = bytes + SPARE_ADDRESS_BYTES > addressSpaceLeft() ? 0 : pages().map(bytes);
      if (address <= 0)
        fail("OUT_OF_MEMORY", `cannot allocate ${formatBytes(bytes)}: the system refused${addressSpaceAdvice()}`);
      pages().preferHuge(address, bytes);
      return address;
    } catch (error) {
      this.outsideBytes -= bytes;
      throw error;
    }
  }

  unmap(address: number, bytes: number): void {
    pages().unmap(address, bytes);
    this.outsideBytes -= bytes;
  }

  view(offset: number, length: number): Uint8Array {
    return new Uint8Array(this.arena.buffer(), offset, length);
  }

  shrinkPool(): void {
    this.residency.reset(REMNANT_BYTES);
  }

  /** Checks the limit here, because the system overcommits and would kill the process once the pages were written. */
  private checkLimit(askedBytes: number, addedBytes: number): void {
    const container = containerLimit();
    const limit = Math.min(totalmem(), container);
    // A container also counts other threads' devices and the program's own data, as far as they are written.
    const needed = (): number =>
      Math.max(this.reservedBytes, limit === container ? process.memoryUsage.rss() + addedBytes : 0);
    if (needed() <= limit) return;
    this.residency.reset(0);
    if (needed() <= limit) return;
    const whole = `the ${limit === container ? "container" : "machine"}'s ${formatBytes(limit)}`;
    const held = formatBytes(needed() - addedBytes);
    fail("OUT_OF_MEMORY", `cannot allocate ${formatBytes(askedBytes)}: ${held} of ${whole} is in use`);
  }

  private discard(start: number, bytes: number): boolean {
    try {
      return pages().discard(addressOf(this.view(0, 1)) + start, bytes);
    } catch {
      // Without koffi the pages stay in the pool, and in `reservedBytes`.
      return false;
    }
  }
}

/** One for each thread: the garbage collector is slow to free a shared memory, so its pages are reused instead. */
export const sharedHeap: () => Heap = lazy(() => new Heap());
