// The order of `wgmma`s: fences, groups and waits. A product is computed when it is issued, but until a wait covers
// it, touching its registers or overwriting its operands is a fault.

import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { remember } from "../../../core/collections.js";
import type { CheckedMemory } from "../checks/checked-memory.js";
import { HEADER, type Views } from "../frame.js";
import { Fault } from "../memory.js";
import { ALL_LANES, type Threads, WARPGROUP_SIZE } from "../threads.js";
import type { Fragment } from "./register-guard.js";
import { type WgmmaForm, WgmmaProduct } from "./wgmma-product.js";

interface Warpgroup {
  readonly first: number;
  readonly agent: number;
  readonly product: WgmmaProduct;
  /** When its last wgmma was issued. */
  issued: number;
}

interface Warp {
  /** For each group, when its last wgmma was issued. */
  readonly commits: number[];
  fence: "none" | "recent" | "before a commit";
}

export class Warpgroups {
  private readonly groups = new Map<number, Warpgroup>();
  private readonly warps = new Map<number, Warp>();

  constructor(
    private readonly memory: CheckedMemory,
    private readonly threads: Threads,
    private readonly views: Views,
  ) {}

  /** `fragments` are all of the kernel's. */
  fence(warp: number, fragments: readonly Fragment[]): void {
    this.stateOf(warp).fence = "recent";
    for (const { word, role } of fragments) if (role !== "copy") this.threads.setAll(warp, ALL_LANES, word + 1, 0);
  }

  /** Other compilers let writes of registers sink below the fence, and ptxas makes up for it; `strict` allows none. */
  multiply(firstWarp: number, form: WgmmaForm, fragments: readonly Fragment[], strict: boolean): void {
    const { threads } = this;
    const clocks = this.memory.ordering;
    const group = this.groupOf(firstWarp);
    const end = firstWarp + WARPGROUP_SIZE / WARP_SIZE;
    for (let warp = firstWarp; warp < end; warp++) {
      const { fence } = this.stateOf(warp);
      if (fence === "none") throw new Fault("race", warp * WARP_SIZE, "no wgmma.fence comes before the first wgmma");
      for (const { word, role } of fence === "recent" && !strict ? [] : fragments) {
        const touched = threads.lanesWith(warp, 1, word + 1);
        if (touched)
          throw new Fault(
            "race",
            threads.firstOf(warp, touched),
            `no wgmma.fence lies between this wgmma and the last use of its ${role}'s registers`,
          );
      }
      clocks.warpBarrier(warp, ALL_LANES);
    }
    group.issued = ++clocks.now;
    group.product.run(form);
    clocks.now++;
    for (let warp = firstWarp; warp < end; warp++)
      for (const { word } of fragments) threads.setAll(warp, ALL_LANES, word, group.issued);
  }

  commit(warp: number): void {
    const state = this.stateOf(warp);
    state.commits.push(this.groupOf(warp).issued);
    if (state.fence === "recent") state.fence = "before a commit";
  }

  /**
   * A wgmma is one operation of four warps, so a warp that sees it finish knows that all have issued it. That is why
   * one thread may release a stage for its warpgroup.
   */
  wait(warp: number, pending: number): void {
    const clocks = this.memory.ordering;
    const { commits } = this.stateOf(warp);
    const { first, agent } = this.groupOf(warp);
    clocks.warpBarrier(warp, ALL_LANES);
    const issued = commits.splice(0, commits.length - pending).pop();
    if (!issued) return;
    clocks.learn(warp, agent, 1, issued + 1);
    clocks.learn(warp, first, WARPGROUP_SIZE, issued);
    this.threads.setAll(warp, ALL_LANES, HEADER.wgmmaDone, issued);
  }

  private stateOf(warp: number): Warp {
    return remember(this.warps, warp, (): Warp => ({ commits: [], fence: "none" }));
  }

  private groupOf(warp: number): Warpgroup {
    const { memory, threads, views } = this;
    const first = threads.firstOfWarpgroup(warp) * WARP_SIZE;
    return remember(this.groups, first, () => {
      const agent = memory.ordering.addAgent(
        "a wgmma that may still read there, with no wgmma.wait_group between them",
      );
      return { first, agent, issued: 0, product: new WgmmaProduct(memory, threads, views, first, agent) };
    });
  }
}
