// Replays the threads' traces warp by warp, in lockstep, and counts what a GPU's memory system would see.

import { type Box, CHUNK_BYTES } from "../../backends/emulator/hopper/boxes.js";
import { WINDOWS } from "../../backends/emulator/memory.js";
import type { Instruction } from "../../compiler/ptx/model.js";
import { WARP_SIZE } from "../../compiler/ptx/targets.js";
import { remember } from "../../core/collections.js";
import { flopsOf } from "../opcodes.js";
import { bankConflicts } from "./banks.js";
import { byteMask, countBits, Footprint, SECTOR_BYTES, UNCACHED } from "./footprint.js";
import type { Instrumented } from "./probes.js";
import { ACCESS_WORDS, type Trace, Traces } from "./traces.js";

const SECTORS_PER_WINDOW = 2 ** 32 / SECTOR_BYTES;
/** The emulator does about this many tensor-core operations in the time of one thread-instruction. */
const FLOPS_PER_STEP = 32;
const STEPS_PER_CHUNK = 4;

export class AccessTally {
  /** Requests by address space, which for a generic address is known only at run time. */
  readonly requests = { global: 0, shared: 0, local: 0 };
  usedBytes = 0;
  movedBytes = 0;
  bankConflicts = 0;
}

/** The counts of one launch. */
export class Tally {
  readonly traces = new Traces();
  readonly accesses: AccessTally[];
  /** For each basic block: runs by a warp, runs by a thread, and runs after which the warp went two ways. */
  readonly blocks: { warps: number; threads: number; divergent: number }[];
  /** The traffic of each 4 GiB window, by the upper word of its addresses. */
  readonly footprints = new Map<number, { readonly read: Footprint; readonly written: Footprint }>();
  /** TMA copies, by the line of their instruction. */
  readonly copies = new Map<number | undefined, AccessTally>();
  blocksRun = 0;
  /** A measure of the emulator's effort so far, in thread-instructions. */
  work = 0;
  /** For each basic block, the work of one thread's run of it. */
  readonly costs: readonly number[];
  private readonly cursors = new Int32Array(WARP_SIZE);
  private readonly addresses = new Int32Array(WARP_SIZE);
  private readonly sectors = new Float64Array(WARP_SIZE);
  private readonly masks = new Int32Array(WARP_SIZE);

  constructor(readonly program: Instrumented) {
    this.accesses = program.accesses.map(() => new AccessTally());
    this.blocks = program.flow.blocks.map(() => ({ warps: 0, threads: 0, divergent: 0 }));
    this.costs = program.flow.blocks.map(({ instructions }) =>
      instructions.reduce((sum, { opcode }) => sum + 1 + (flopsOf(opcode)?.[1] ?? 0) / FLOPS_PER_STEP, 0),
    );
  }

  /** Counts the block, or cluster, that has just ended. */
  collect(): void {
    for (const warps of this.traces.blocks()) {
      this.blocksRun++;
      for (const lanes of warps) this.replay(lanes);
    }
    this.traces.clear();
  }

  /**
   * A TMA copy is one request, and bypasses the L1 cache. A multicast reads its bytes once, however many blocks get
   * them.
   */
  bulkCopy({ line }: Instruction, { addresses, inside }: Box, stores: boolean): void {
    const tally = remember(this.copies, line, () => new AccessTally());
    tally.requests.global++;
    this.work += STEPS_PER_CHUNK * inside.length;
    // A sector has two chunks, and they come one after the other.
    for (let chunk = 0; chunk < inside.length; chunk++) {
      if (inside[chunk] === 0) continue;
      const sector = Math.floor(addresses[chunk] / SECTOR_BYTES);
      const first = addresses[chunk] - sector * SECTOR_BYTES;
      let mask = byteMask(first, inside[chunk]);
      if (first === 0 && inside[chunk + 1] > 0 && addresses[chunk + 1] === addresses[chunk] + CHUNK_BYTES)
        mask |= byteMask(CHUNK_BYTES, inside[++chunk]);
      this.touch(tally, sector, mask, stores, UNCACHED);
    }
  }

  /** Runs the earliest basic block that any lane is at, so lanes that went ahead wait where the paths reconverge. */
  private replay(traces: readonly Trace[]): void {
    const { cursors, program } = this;
    const { blocks } = program.flow;
    const nextOf = (lane: number): number =>
      cursors[lane] < traces[lane].length ? ~traces[lane].words[cursors[lane]] : -1;
    cursors.fill(0);
    for (;;) {
      let earliest = -1;
      let lanes = 0;
      for (let lane = 0; lane < traces.length; lane++) {
        const next = nextOf(lane);
        if (next < 0) continue;
        if (next === earliest) lanes |= 1 << lane;
        else if (earliest < 0 || blocks[next].order < blocks[earliest].order) {
          earliest = next;
          lanes = 1 << lane;
        }
      }
      if (earliest < 0) return;
      for (let lane = 0; lane < traces.length; lane++) cursors[lane] += (lanes >>> lane) & 1;
      for (const number of program.accessesIn[earliest]) this.request(traces, lanes, number);

      const way = nextOf(31 - Math.clz32(lanes));
      const counts = this.blocks[earliest];
      counts.warps++;
      counts.threads += countBits(lanes);
      if (traces.some((_, lane) => (lanes >>> lane) & 1 && nextOf(lane) !== way)) counts.divergent++;
      this.work += this.costs[earliest] * countBits(lanes);
    }
  }

  private request(traces: readonly Trace[], lanes: number, number: number): void {
    const { cursors, addresses, sectors, masks } = this;
    const tally = this.accesses[number];
    let shared = 0;
    let local = 0;
    let count = 0;
    for (let lane = 0; lane < traces.length; lane++) {
      const { words, length } = traces[lane];
      const at = cursors[lane];
      if (((lanes >>> lane) & 1) === 0 || at >= length || words[at] !== number) continue;
      cursors[lane] += ACCESS_WORDS;
      const low = words[at + 1];
      const high = words[at + 2];
      addresses[lane] = low;
      if (high === WINDOWS.shared) shared |= 1 << lane;
      else if (high === WINDOWS.local) local = 1;
      else if (high >= WINDOWS.firstGlobal) {
        const sector = high * SECTORS_PER_WINDOW + (low >>> 5);
        let slot = count - 1;
        while (slot >= 0 && sectors[slot] !== sector) slot--;
        if (slot < 0) {
          slot = count++;
          sectors[slot] = sector;
          masks[slot] = 0;
        }
        masks[slot] |= byteMask(low & 31, words[at + 3]);
      }
    }
    const { action, bytes, instruction } = this.program.accesses[number];
    tally.requests.local += local;
    if (shared !== 0) {
      tally.requests.shared++;
      tally.bankConflicts += bankConflicts(addresses, shared, bytes);
    }
    if (count > 0) tally.requests.global++;
    const block = count > 0 && instruction.opcode.includes(".cg") ? UNCACHED : this.blocksRun;
    for (let slot = 0; slot < count; slot++) this.touch(tally, sectors[slot], masks[slot], action !== "load", block);
  }

  private touch(tally: AccessTally, sector: number, mask: number, writes: boolean, block: number): void {
    const window = Math.floor(sector / SECTORS_PER_WINDOW);
    const { read, written } =
      this.footprints.get(window) ??
      remember(this.footprints, window, () => ({ read: new Footprint(), written: new Footprint() }));
    (writes ? written : read).add(sector - window * SECTORS_PER_WINDOW, mask, block);
    tally.usedBytes += countBits(mask);
    tally.movedBytes += SECTOR_BYTES;
  }
}
