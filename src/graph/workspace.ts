// What the functions of one compiler share on one device. Their runs are ordered, so one arena serves them all.
import type { Device } from "../runtime/device.js";
import { Storage } from "../runtime/memory/storage.js";
import { FoldedTensors } from "./folding.js";

/** An arena that has to grow again gets room to spare, since a decoder needs a little more at every step. */
const GROWTH = 1.25;

export class Workspace {
  readonly folded = new FoldedTensors();
  /** Whatever has a CUDA graph that holds the arena's addresses. */
  readonly replaying = new Set<{ dispose(): void }>();
  private storage: Storage | undefined;

  constructor(readonly device: Device) {}

  arena(bytes: number): Storage {
    const held = this.storage?.allocation.bytes;
    if (this.storage && bytes <= (held as number)) return this.storage;
    this.dispose();
    this.storage = new Storage(this.device.backend, Math.max(bytes, Math.ceil(GROWTH * (held ?? 0))));
    this.storage.keepsDerived = false;
    this.storage.retain();
    return this.storage;
  }

  dispose(): void {
    for (const holder of [...this.replaying]) holder.dispose();
    this.storage?.release();
    this.storage = undefined;
  }
}
