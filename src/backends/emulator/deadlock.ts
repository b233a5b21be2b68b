// Explains a deadlock: finds the thread that is nearest its cause, and says what that thread waits for.
import { range } from "../../core/integers.js";
import { HEADER, STATE } from "./frame.js";
import { Fault } from "./memory.js";
import type { Context, Site } from "./sites.js";

/** What a thread waits for, the likelier cause first. One at a barrier is often only waiting for one of the others. */
const SUSPICION = ["resource", "warp", "warpgroup", "mbarrier", "barrier"] as const;

export function deadlockOf(context: Context, sites: readonly Site[]): Fault {
  const { threads, memory, mbarriers } = context;
  const starved = mbarriers.starved();
  if (starved) {
    memory.site = starved.site;
    const message = `expect_tx announces too many bytes: the mbarrier waits for ${starved.bytes} that no copy brings`;
    return new Fault("deadlock", starved.thread, message);
  }
  const waitOf = (thread: number): { cause: (typeof SUSPICION)[number]; awaited: string; site: number } => {
    const state = threads.get(thread, HEADER.state);
    if (state <= 0) {
      const cause = state === STATE.atBarrier ? "barrier" : "mbarrier";
      return { cause, awaited: "arrivals that never come", site: threads.get(thread, HEADER.stoppedAt) };
    }
    const site = state - 1;
    const { meeting, instruction } = sites[site];
    const awaited = meeting?.kind === "barrier" ? undefined : meeting?.awaits?.(context, thread >> 5);
    if (awaited) return { cause: instruction.opcode.startsWith("barrier") ? "barrier" : "resource", awaited, site };
    const cause = meeting?.kind === "warpgroup" ? "warpgroup" : "warp";
    return { cause, awaited: `other threads of its ${cause}, which have exited or wait elsewhere`, site };
  };
  const [{ thread, awaited, site }] = range(threads.warps)
    .flatMap((warp) => threads.membersOf(warp, threads.live[warp]))
    .map((thread) => ({ thread, ...waitOf(thread) }))
    .sort((a, b) => SUSPICION.indexOf(a.cause) - SUSPICION.indexOf(b.cause));
  memory.site = site;
  return new Fault("deadlock", thread, `the thread waits for ${awaited}`);
}
