// The emulator runs a warp's threads one after another. Each leaves a trace, from which the warp is put together again.
import type { Context } from "../../backends/emulator/sites.js";
import { WARP_SIZE } from "../../compiler/ptx/targets.js";
import { lastOf } from "../../core/collections.js";
import { fail } from "../../core/errors.js";

/** A quarter of a gibibyte, for all the threads of a block. */
const MAX_WORDS = 2 ** 26;

/**
 * An access takes four words: its number, the halves of its address, its bytes. A basic block takes one: its index,
 * inverted.
 */
export const ACCESS_WORDS = 4;

export class Trace {
  words = new Int32Array(256);
  length = 0;
  /** The polling loop that the thread is in, and where its first iteration began. */
  polling = -1;
  pollStart = 0;

  constructor(
    /** The thread's index in its block. */
    readonly thread: number,
    private readonly budget: { words: number },
  ) {}

  /** Makes room for some words, and gives the place of the first. */
  extend(count: number): number {
    if (this.length + count > this.words.length) {
      this.budget.words -= this.words.length;
      if (this.budget.words < 0)
        fail("UNSUPPORTED", "one block makes too many accesses and branches to count; try a smaller problem");
      const words = new Int32Array(2 * this.words.length);
      words.set(this.words);
      this.words = words;
    }
    this.length += count;
    return this.length - count;
  }
}

/** The traces of the threads that are resident: one block's, or one cluster's. */
export class Traces {
  private readonly budget = { words: MAX_WORDS };
  private readonly byThread: (Trace | undefined)[] = [];

  /** `thread` counts through the cluster, in which each block starts a new warp. */
  of({ threads }: Context, thread: number): Trace {
    this.byThread[thread] ??= new Trace(thread % (threads.warpsPerBlock * WARP_SIZE), this.budget);
    return this.byThread[thread];
  }

  /** For each block, its warps; and for each warp, its lanes. */
  blocks(): Trace[][][] {
    const blocks: Trace[][][] = [];
    for (const trace of this.byThread) {
      if (!trace) continue;
      if (trace.thread === 0) blocks.push([]);
      const warps = lastOf(blocks);
      if (trace.thread % WARP_SIZE === 0) warps.push([]);
      lastOf(warps).push(trace);
    }
    return blocks;
  }

  clear(): void {
    for (const trace of this.byThread) {
      if (!trace) continue;
      trace.length = 0;
      trace.polling = -1;
    }
  }
}
