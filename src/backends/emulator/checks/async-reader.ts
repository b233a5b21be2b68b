// Reads of shared memory through the async proxy: by `wgmma`, and by the TMA when it stores.
import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { Fault } from "../memory.js";
import type { Clocks } from "./clocks.js";
import { ACTOR, IS_COPY, IS_SHARED_WRITE, type Region, SITE_SHIFT } from "./region.js";
import { CELL, PAGE_BYTES } from "./shadow.js";

const BYTES = 16;

/** The reads of one instruction, each on behalf of the same warps. They last until `agent` has been waited for. */
export class AsyncReader {
  /** The last write that passed. A tile from one copy has one stamp all over. */
  private time = -1;
  private who = 0;

  constructor(
    private readonly clocks: Clocks,
    private readonly name: string,
    private readonly agent: number,
    private readonly site: number,
    private readonly thread: number,
    private readonly warps: number,
  ) {}

  /** Checks the first `bytes` of an aligned chunk of 16. */
  read(region: Region, offset: number, bytes: number = BYTES): void {
    const { cells, shift } = region.shadow.page(offset, bytes & -bytes);
    let at = ((offset & (PAGE_BYTES - 1)) >> shift) * CELL.words;
    for (const end = at + (bytes >> shift) * CELL.words; at < end; at += CELL.words) {
      if (cells[at + CELL.write] !== this.time || cells[at + CELL.write + 1] !== this.who)
        this.check(region, offset, cells, at + CELL.write);
    }
    region.noteAgentRead(offset, this.agent, this.site);
  }

  private check(region: Region, offset: number, cells: Int32Array, stamp: number): void {
    const { clocks } = this;
    const time = cells[stamp];
    const who = cells[stamp + 1];
    const writer = who & ACTOR;
    const access = (): string => region.describe(`read by ${this.name}`, offset, BYTES);
    if (time === 0)
      throw new Fault(
        "uninitialized",
        this.thread,
        `${access()} finds bytes that nothing wrote; if a TMA load is to bring them, its wait is missing or expect_tx announces too few bytes`,
      );
    const end = who & IS_SHARED_WRITE ? 0 : this.thread + this.warps * WARP_SIZE;
    for (let thread = this.thread; thread < end; thread += WARP_SIZE) {
      if (!clocks.ordered(time, writer, thread)) region.race(access(), thread, "write", cells, stamp);
      // Compilers put no proxy fence after `cp.async`, and the hardware needs none.
      if (who & IS_COPY || clocks.crossedProxies(time, writer, thread >> 5)) continue;
      const other = { thread: writer, site: who >>> SITE_SHIFT };
      throw new Fault(
        "race",
        thread,
        `${access()} may miss a write, since no fence.proxy.async lies between them`,
        other,
      );
    }
    this.time = time;
    this.who = who;
  }
}
