// How emulated threads reach memory. There are two models: one checks everything, the other nothing.

import type { FaultKind } from "../../core/errors.js";
import type { Clocks } from "./checks/clocks.js";

/** `cluster` is the shared memory of any block in the cluster. Only a generic address leads to `param`. */
export type Space = "global" | "shared" | "cluster" | "local" | "param" | "generic";

/** The upper words of generic addresses. They differ, so that a pointer used in the wrong space faults. */
export const WINDOWS = { shared: 0x7f, local: 0x7e, param: 0x7d, firstGlobal: 0x100 } as const;

/** How an access takes part in races. */
export const PLAIN = 0;
/** Atomic or volatile: it races with plain accesses only. */
export const STRONG = 1;
/** Only its address is checked, since nothing uses what it reads. */
export const UNUSED = 2;
/** An access by an mbarrier instruction. It races as `STRONG` does, but acquires nothing from fences. */
export const SYNCHRONISING = 3;
export type Strength = typeof PLAIN | typeof STRONG | typeof UNUSED | typeof SYNCHRONISING;

/** What went wrong in one thread. The machine adds where. */
export class Fault extends Error {
  constructor(
    readonly kind: FaultKind | undefined,
    readonly thread: number,
    message: string,
    /** For a race: the other access. */
    readonly other?: { readonly thread: number | undefined; readonly site: number },
  ) {
    super(message);
  }
}

/** `address` is the index of two words in the frames' memory, low then high; `data` is a word index there too. */
export interface Memory {
  /** Tracks the synchronisation that threads perform, where races are checked. */
  readonly ordering?: Clocks;
  /** The instruction being run, for reports. */
  site: number;
  load(space: Space, address: number, bytes: number, data: number, thread: number, strength: Strength): void;
  store(space: Space, address: number, bytes: number, data: number, thread: number, strength: Strength): void;
  /** Starts a `cp.async`, which reads `bytesRead` and fills the rest with zeros. The result, if any, completes it. */
  startCopy(to: number, from: number, bytes: number, bytesRead: number, thread: number): (() => void) | undefined;
}

export function resolveSpace(space: Space, high: number): Space {
  if (space !== "generic") return space;
  if (high === WINDOWS.shared) return "shared";
  if (high === WINDOWS.local) return "local";
  return high === WINDOWS.param ? "param" : "global";
}
