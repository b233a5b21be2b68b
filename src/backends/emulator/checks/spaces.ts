// Which region an address falls in, and whether it may be used as it is.

import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { range } from "../../../core/integers.js";
import { RANK_SHIFT } from "../cluster.js";
import { Fault, resolveSpace, type Space } from "../memory.js";
import { SHARED_SPACING_BITS, type Symbols } from "../symbols.js";
import type { Threads } from "../threads.js";
import type { Clocks } from "./clocks.js";
import { Region } from "./region.js";

/** The addresses that share an upper word. */
export const WINDOW_BYTES = 2 ** 32;
const WITHIN_BLOCK = (1 << RANK_SHIFT) - 1;

/** One block's shared memory. */
interface Shared {
  /** The array that each kibibyte belongs to, or follows. */
  readonly map: { region: Region; start: number }[];
  /** The latest access of each actor from another block. */
  readonly visits: Map<number, { time: number; site: number }>;
  exited: boolean;
}

export class Spaces {
  /** The second result of `find`, kept here so that an access allocates nothing. */
  offset = 0;
  private threads!: Threads;
  private params!: Region;
  private local!: Region;
  private localBytes = 0;
  private shared: Shared[] = [];
  private perBlock: Region[] = [];

  /** `allocations` are the global ones, by upper word. */
  constructor(
    private readonly allocations: ReadonlyMap<number, Region>,
    private readonly clocks: Clocks,
    private readonly running: { readonly site: number },
  ) {}

  /** `sharedBytes` is the size of the dynamic shared array. */
  beginLaunch(symbols: Symbols, threads: Threads, sharedBytes: number, params: Uint8Array): void {
    const { clocks } = this;
    this.threads = threads;
    this.params = new Region("the parameters", params.length, clocks);
    this.params.u8.set(params);
    this.params.shadow.noteHostWrite(0, params.length);
    this.localBytes = symbols.localBytes;
    this.local = new Region("local memory", threads.count * symbols.localBytes, clocks);
    this.perBlock = [this.local];
    this.shared = range(threads.blocks).map((rank) => {
      const map: Shared["map"] = [];
      const owner: string = threads.blocks > 1 ? ` in the block of rank ${rank}` : "";
      for (const { name, start, bytes = sharedBytes } of symbols.sharedArrays) {
        const region = new Region(`the shared array ${name} of ${bytes} bytes${owner}`, bytes, clocks);
        this.perBlock.push(region);
        while (map.length <= ((start + bytes) >> SHARED_SPACING_BITS) + 1) map.push({ region, start });
      }
      return { map, visits: new Map(), exited: false };
    });
  }

  beginBlock(): void {
    for (const region of this.perBlock) region.clear();
    for (const block of this.shared) {
      block.exited = false;
      if (block.visits.size > 0) block.visits.clear();
    }
  }

  /** Notes that `actor`, which works for `thread`, touches the shared memory of another block. */
  visit(rank: number, actor: number, thread: number): void {
    const { exited, visits } = this.shared[rank];
    if (exited)
      throw new Fault("race", thread, `it touches the shared memory of the block of rank ${rank}, which has exited`);
    visits.set(actor, { time: this.clocks.now, site: this.running.site });
  }

  /** A block's shared memory goes when its last thread does, so some thread must have waited for each visitor. */
  endBlock(rank: number): void {
    const { clocks, threads } = this;
    this.shared[rank].exited = true;
    for (const [actor, { time, site }] of this.shared[rank].visits) {
      const leaders = range(threads.warpsPerBlock).map((i) => (rank * threads.warpsPerBlock + i) * WARP_SIZE);
      if (leaders.some((thread) => clocks.ordered(time, actor, thread))) continue;
      const other = { thread: clocks.describeAgent(actor) ? undefined : actor, site };
      throw new Fault("race", leaders[0], "the block may have exited when another touches its shared memory", other);
    }
  }

  /** The region that an access falls in. Its offset there is left in `this.offset`. `low` is unsigned. */
  find(space: Space, low: number, high: number, bytes: number, align: number, thread: number, access: string): Region {
    const resolved = resolveSpace(space, high);
    let region: Region | undefined;
    let offset = low;
    if (resolved === "global") {
      region = this.allocations.get(high);
      if (!region) {
        // Just below an allocation, the address has borrowed from the upper word.
        region = this.allocations.get(high + 1);
        offset -= WINDOW_BYTES;
      }
    } else if (space === "generic" || high === 0) {
      if (resolved === "local") region = this.local;
      else if (resolved === "param") region = access === "read" ? this.params : undefined;
      else {
        const array = this.shared[low >>> RANK_SHIFT]?.map[(low & WITHIN_BLOCK) >>> SHARED_SPACING_BITS];
        region = array?.region;
        offset = (low & WITHIN_BLOCK) - (array?.start ?? 0);
        if (region && this.shared.length > 1) this.checkOwner(space, low >>> RANK_SHIFT, thread);
      }
    }
    if (!region) {
      const shown = (BigInt(high >>> 0) * BigInt(WINDOW_BYTES) + BigInt(low)).toString(16);
      throw new Fault(
        "out-of-bounds",
        thread,
        `a ${bytes}-byte ${access} at 0x${shown} is in no ${resolved} allocation`,
      );
    }
    if (offset < 0 || offset + bytes > (resolved === "local" ? this.localBytes : region.size)) {
      throw new Fault("out-of-bounds", thread, `${region.describe(access, offset, bytes)} is outside it`);
    }
    if ((low & (align - 1)) !== 0) {
      throw new Fault("misaligned", thread, `${region.describe(access, offset, bytes)} is not aligned to ${align}`);
    }
    this.offset = resolved === "local" ? thread * this.localBytes + offset : offset;
    return region;
  }

  private checkOwner(space: Space, rank: number, thread: number): void {
    if (rank === this.threads.rankOf(thread)) return;
    if (space === "shared")
      throw new Fault(
        "out-of-bounds",
        thread,
        `the address lies in the block of rank ${rank}, which needs .shared::cluster`,
      );
    this.visit(rank, thread, thread);
  }
}
