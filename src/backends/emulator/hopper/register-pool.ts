// `setmaxnreg`: the warps of a block hand registers to each other through a pool, which starts out empty.

import { instructionsOf } from "../../../compiler/ptx/analysis.js";
import type { Entry } from "../../../compiler/ptx/model.js";
import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { product, roundUp } from "../../../core/integers.js";
import { Fault } from "../memory.js";
import { type Threads, WARPGROUP_SIZE } from "../threads.js";

const REGISTERS_PER_MULTIPROCESSOR = 65536;
/** Counts of registers per thread are multiples of this. */
export const REGISTER_STEP = 8;

/**
 * How many registers ptxas gives each thread at the start: what the directives allow, but no more than any warp asks
 * for. Without `.maxnreg`, or `.minnctapersm` and a block size, it ignores `setmaxnreg`.
 */
function registersAtEntry({ directives, body }: Entry): number | undefined {
  const { maxnreg, minnctapersm, reqntid, maxntid = reqntid } = directives;
  const threads = minnctapersm && maxntid && minnctapersm[0] * roundUp(product(maxntid), WARPGROUP_SIZE);
  const allowed = maxnreg?.[0] ?? (threads && REGISTERS_PER_MULTIPROCESSOR / threads);
  const asked = instructionsOf(body).flatMap(({ opcode, operands: [count] }) =>
    opcode.startsWith("setmaxnreg") && count.kind === "integer" ? [Number(count.value)] : [],
  );
  return allowed && Math.min(allowed - (allowed % REGISTER_STEP), Math.max(...asked));
}

export class RegisterPool {
  private readonly atEntry: number | undefined;
  /** For each warp, the registers of one thread. */
  private readonly held: Int32Array;

  constructor(
    private readonly threads: Threads,
    entry: Entry,
  ) {
    this.atEntry = registersAtEntry(entry);
    this.held = new Int32Array(threads.warps).fill(this.atEntry ?? 0);
  }

  /** What a warp that asks for `count` has to wait for, if anything. */
  shortage(warp: number, count: number): string | undefined {
    const { atEntry, held, threads } = this;
    if (atEntry === undefined) return undefined;
    const first = warp - (warp % threads.warpsPerBlock);
    const free = held.subarray(first, first + threads.warpsPerBlock).reduce((sum, own) => sum + atEntry - own, 0);
    if (count - held[warp] <= free) return undefined;
    return `${count} registers, more than the block's other warps ever give up of the ${atEntry} that each thread starts with`;
  }

  resize(warp: number, count: number, grows: boolean): void {
    const own = this.held[warp];
    if (this.atEntry !== undefined && (grows ? count < own : count > own))
      throw new Fault(
        undefined,
        warp * WARP_SIZE,
        `setmaxnreg.${grows ? "inc" : "dec"} cannot go from ${own} registers to ${count}`,
      );
    this.held[warp] = count;
  }
}
