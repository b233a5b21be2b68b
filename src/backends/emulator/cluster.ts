// Blocks that run together and reach each other's shared memory. A kernel that declares none has clusters of one.

import type { Dim3, Entry } from "../../compiler/ptx/model.js";
import { fail, show } from "../../core/errors.js";
import { product } from "../../core/integers.js";
import type { Clocks, Signal } from "./checks/clocks.js";
import { Fault } from "./memory.js";
import type { Threads } from "./threads.js";

/** As on the hardware, a shared address holds its block's rank from this bit up, even one of the thread's own block. */
export const RANK_SHIFT = 24;
/** Larger clusters are not portable, and a kernel has to opt into them. */
const MAX_BLOCKS = 8;

export function clusterShapeOf({ name, directives }: Entry): Dim3 {
  const [x = 1, y = 1, z = 1] = directives.reqnctapercluster ?? [];
  if (directives.explicitcluster && !directives.reqnctapercluster)
    fail("UNSUPPORTED", `${name} leaves the size of its clusters to the launch; declare it with .reqnctapercluster`);
  if (Math.min(x, y, z) < 1 || x * y * z > MAX_BLOCKS)
    fail("UNSUPPORTED", `a cluster has 1 to ${MAX_BLOCKS} blocks, but ${name} asks for ${show([x, y, z])}`);
  return [x, y, z];
}

/** The grid, counted in clusters. */
export function clustersIn(grid: Dim3, cluster: Dim3): Dim3 {
  if (product(cluster) > 1 && grid.some((size, axis) => size % cluster[axis] !== 0))
    fail("INVALID_ARGUMENT", `grid must be a multiple of the kernel's cluster of ${show(cluster)}, got ${show(grid)}`);
  return [grid[0] / cluster[0], grid[1] / cluster[1], grid[2] / cluster[2]];
}

/** `barrier.cluster`. It counts warps, and one that has exited counts as having arrived. */
export class ClusterBarrier {
  /** For each warp, how often it has arrived, and how often it has waited. */
  private readonly arrivals: Int32Array;
  private readonly waits: Int32Array;
  /** Indexed by the parity of the phase, since no warp can be two phases ahead. */
  private readonly signals: (Signal | undefined)[] = [];
  /** For each warp, what its last fence covered. */
  private readonly fenced: (Signal | undefined)[] = [];

  constructor(
    private readonly threads: Threads,
    private readonly ordering: Clocks | undefined,
  ) {
    this.arrivals = new Int32Array(threads.warps);
    this.waits = new Int32Array(threads.warps);
  }

  reset(): void {
    this.arrivals.fill(0);
    this.waits.fill(0);
    this.signals.length = this.fenced.length = 0;
  }

  fence(thread: number): void {
    this.fenced[thread >> 5] = this.ordering?.release(this.fenced[thread >> 5], thread >> 5, 1 << (thread & 31));
  }

  /** A relaxed arrival publishes only what a fence before it has covered. */
  arrive(warp: number, lanes: number, relaxed: boolean): void {
    if (this.arrivals[warp] > this.waits[warp])
      throw new Fault(
        "deadlock",
        this.threads.firstOf(warp, lanes),
        "the thread arrives at the cluster's barrier twice without a wait",
      );
    const parity = this.arrivals[warp] & 1;
    const fenced = this.fenced[warp];
    if (!relaxed) this.leave(warp, lanes);
    else if (fenced) this.signals[parity] = joined(fenced, this.signals[parity]);
    this.arrivals[warp]++;
  }

  /** Publishes what some lanes have done to those that wait for the warp's next arrival. */
  leave(warp: number, lanes: number): void {
    const parity = this.arrivals[warp] & 1;
    this.signals[parity] = this.ordering?.release(this.signals[parity], warp, lanes);
  }

  isComplete(warp: number): boolean {
    return this.arrivals.every((count, other) => count > this.waits[warp] || this.threads.live[other] === 0);
  }

  wait(warp: number): void {
    const parity = this.waits[warp]++ & 1;
    this.ordering?.acquire(this.signals[parity], warp);
  }
}

function joined(a: Signal, b: Signal = a): Signal {
  return Int32Array.from(a.length > b.length ? a : b, (_, i) => Math.max(a[i] ?? 0, b[i] ?? 0));
}
