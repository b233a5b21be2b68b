// The tensor memory accelerator. A copy's data moves when it is issued, but until it has been waited for, any
// access that could tell is a fault.
import { remember } from "../../../core/collections.js";
import { range } from "../../../core/integers.js";
import { TENSOR_MAP_ALIGNMENT, TENSOR_MAP_BYTES } from "../../../core/tensor-map.js";
import { AsyncReader } from "../checks/async-reader.js";
import type { CheckedMemory } from "../checks/checked-memory.js";
import { actor, type Region } from "../checks/region.js";
import { WINDOW_BYTES } from "../checks/spaces.js";
import { RANK_SHIFT } from "../cluster.js";
import type { Mbarriers } from "../mbarriers.js";
import { Fault, PLAIN, type Space, SYNCHRONISING, WINDOWS } from "../memory.js";
import type { Threads } from "../threads.js";
import { type Box, CHUNK_BYTES, swizzled } from "./boxes.js";
import { decodeTensorMap, type TensorMap } from "./tensor-map.js";

const CHUNK_WORDS = CHUNK_BYTES / 4;

/** One thread's stores. A group is known by the time of its commit. */
interface Stores {
  readonly commits: number[];
  /** The latest store, until a wait has covered its reading. */
  unread?: { readonly time: number; readonly site: number };
}

export class BulkCopies {
  private readonly maps = new Map<number, TensorMap>();
  private readonly stores = new Map<number, Stores>();
  /** For each warp, the agents of its stores' two halves. */
  private readonly agents = new Map<number, { readonly reads: number; readonly writes: number }>();

  constructor(
    private readonly memory: CheckedMemory,
    private readonly threads: Threads,
    private readonly mbarriers: Mbarriers,
  ) {}

  /** The map at a generic address. */
  mapAt(low: number, high: number, thread: number): TensorMap {
    const { spaces, site } = this.memory;
    const read = (): TensorMap => {
      const region = spaces.find("generic", low, high, TENSOR_MAP_BYTES, TENSOR_MAP_ALIGNMENT, thread, "read");
      const { offset } = spaces;
      region.noteRead(offset, TENSOR_MAP_ALIGNMENT, actor(thread, site, PLAIN));
      const visible = high !== WINDOWS.shared && high !== WINDOWS.local;
      const map = visible && decodeTensorMap(region.u8.subarray(offset));
      if (map) return map;
      throw new Fault("uninitialized", thread, `byte ${offset} of ${region.name} holds no tensor map`);
    };
    return high === WINDOWS.param ? remember(this.maps, low, read) : read();
  }

  /** Loads a box to `to` and signals `barrier`; with a mask, at the same places in each block that it names. */
  load(box: Box, to: number, barrier: number, mask: number | undefined, thread: number, moves = true): void {
    const { memory, threads, mbarriers } = this;
    const ownRank = to >>> RANK_SHIFT;
    if (mask === undefined && barrier >>> RANK_SHIFT !== ownRank)
      throw new Fault("out-of-bounds", thread, "a copy and its mbarrier must lie in one block");
    if (mask !== undefined && (mask === 0 || mask >> threads.blocks !== 0)) {
      const message = `the multicast mask 0b${mask.toString(2)} does not fit a cluster of ${threads.blocks}`;
      throw new Fault("out-of-bounds", thread, message);
    }
    const words = moves ? this.gather(box, thread) : undefined;
    for (const rank of mask === undefined ? [ownRank] : range(threads.blocks).filter((i) => (mask >> i) & 1)) {
      const [start, key] = [to, barrier].map((address) => (address & ((1 << RANK_SHIFT) - 1)) | (rank << RANK_SHIFT));
      const barrierRegion = memory.spaces.find("cluster", key, 0, 8, 8, thread, "read");
      barrierRegion.noteRead(memory.spaces.offset, 8, actor(thread, memory.site, SYNCHRONISING));
      const agent = mbarriers.agentOf(key, thread);
      if (rank !== threads.rankOf(thread)) memory.spaces.visit(rank, agent, thread);
      const [region, base] = this.sharedRange(box, "cluster", start, thread, "TMA write");
      for (let chunk = 0; words && chunk < box.inside.length; chunk++) {
        const offset = swizzled(start + chunk * CHUNK_BYTES, box.swizzle) - base;
        this.write(region, offset, CHUNK_BYTES, agent, thread, true);
        for (let i = 0; i < CHUNK_WORDS; i++) region.i32[(offset >> 2) + i] = words[chunk * CHUNK_WORDS + i];
      }
      mbarriers.completeBytes(key, box.inside.length * CHUNK_BYTES, thread);
    }
  }

  store(box: Box, from: number, thread: number): void {
    const { spaces, ordering: clocks, site } = this.memory;
    const { reads, writes } = this.agentsOf(thread);
    const reader = new AsyncReader(clocks, "a TMA store", reads, site, thread, 1);
    const [source, base] = this.sharedRange(box, "shared", from, thread, "TMA read");
    for (let chunk = 0; chunk < box.inside.length; chunk++) {
      const bytes = box.inside[chunk];
      const at = swizzled(from + chunk * CHUNK_BYTES, box.swizzle) - base;
      if (bytes === 0) continue;
      reader.read(source, at, bytes);
      const region = this.findGlobal(box.addresses[chunk], bytes, thread, "TMA write");
      const { offset } = spaces;
      let changed = 0;
      for (let i = 0; i < bytes; i++) {
        changed |= region.u8[offset + i] ^ source.u8[at + i];
        region.u8[offset + i] = source.u8[at + i];
      }
      for (let i = 0, piece = bytes & -bytes; i < bytes; i += piece)
        this.write(region, offset + i, piece, writes, thread, changed !== 0);
    }
    remember(this.stores, thread, (): Stores => ({ commits: [] })).unread = { time: clocks.now, site };
  }

  commit(thread: number): void {
    this.stores.get(thread)?.commits.push(++this.memory.ordering.now);
  }

  /** Waits until at most `pending` groups are unfinished; with `readsOnly`, until no more still read their source. */
  wait(thread: number, pending: number, readsOnly: boolean): void {
    const stores = this.stores.get(thread);
    const time = stores?.commits.at(-1 - pending);
    if (!stores || time === undefined) return;
    const { reads, writes } = this.agentsOf(thread);
    for (const agent of readsOnly ? [reads] : [reads, writes]) this.memory.ordering.learn(thread >> 5, agent, 1, time);
    if (stores.unread && stores.unread.time < time) stores.unread = undefined;
  }

  endBlock(rank: number): void {
    for (const [thread, { unread }] of this.stores) {
      if (!unread || this.threads.rankOf(thread) !== rank) continue;
      const message =
        "the block exits while a TMA store may still read its shared memory: cp.async.bulk.wait_group is missing";
      throw new Fault("race", thread, message, { thread, site: unread.site });
    }
  }

  private gather({ addresses, inside }: Box, thread: number): Int32Array {
    const { spaces, site } = this.memory;
    const words = new Int32Array(inside.length * CHUNK_WORDS);
    const who = actor(thread, site, PLAIN);
    for (let chunk = 0; chunk < inside.length; chunk++) {
      const bytes = inside[chunk];
      if (bytes === 0) continue;
      const region = this.findGlobal(addresses[chunk], bytes, thread, "TMA read");
      const { offset } = spaces;
      for (let i = 0, piece = bytes & -bytes; i < bytes; i += piece) region.noteRead(offset + i, piece, who);
      if (bytes < CHUNK_BYTES)
        new Uint8Array(words.buffer).set(region.u8.subarray(offset, offset + bytes), chunk * CHUNK_BYTES);
      else for (let i = 0; i < CHUNK_WORDS; i++) words[chunk * CHUNK_WORDS + i] = region.i32[(offset >>> 2) + i];
    }
    return words;
  }

  /** Checks a write as one by the thread that issues it, and then attributes it to the agent. */
  private write(region: Region, offset: number, bytes: number, agent: number, thread: number, changes: boolean): void {
    const { site } = this.memory;
    region.noteWrite(offset, bytes, actor(thread, site, PLAIN), changes, "TMA write");
    region.noteCopy(offset, bytes, actor(agent, site, PLAIN), true);
  }

  /** The array that holds a box, and the address of the array's start. */
  private sharedRange(box: Box, space: Space, start: number, thread: number, access: string): [Region, number] {
    const { spaces } = this.memory;
    const region = spaces.find(space, start, 0, box.inside.length * CHUNK_BYTES, box.alignment, thread, access);
    return [region, start - spaces.offset];
  }

  private findGlobal(address: number, bytes: number, thread: number, access: string): Region {
    const high = Math.floor(address / WINDOW_BYTES);
    return this.memory.spaces.find("global", address >>> 0, high, bytes, CHUNK_BYTES, thread, access);
  }

  private agentsOf(thread: number): { readonly reads: number; readonly writes: number } {
    const clocks = this.memory.ordering;
    return remember(this.agents, thread >> 5, () => ({
      reads: clocks.addAgent(
        "a TMA store that may still read there, with no cp.async.bulk.wait_group.read between them",
      ),
      writes: clocks.addAgent("a TMA store, with no cp.async.bulk.wait_group between them"),
    }));
  }
}
