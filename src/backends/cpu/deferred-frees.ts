import { remember } from "../../core/collections.js";
import type { Allocation } from "../backend.js";

/** Memory that has been freed, and that pending batches may still use. Only a later batch may have it before then. */
export class DeferredFrees {
  /** The last batch that may use each block. Both maps hold the oldest block first. */
  private readonly lastBatch = new Map<Allocation, number>();
  private readonly bySize = new Map<number, Allocation[]>();

  constructor(private readonly free: (allocation: Allocation) => void) {}

  get isEmpty(): boolean {
    return this.lastBatch.size === 0;
  }

  add(allocation: Allocation, lastBatch: number): void {
    this.lastBatch.set(allocation, lastBatch);
    remember(this.bySize, allocation.bytes, () => []).push(allocation);
  }

  /** The newest block of this size, which is the likeliest to be in a cache when its turn comes. */
  take(bytes: number): Allocation | undefined {
    const allocation = this.bySize.get(bytes)?.pop();
    if (allocation) this.forget(allocation);
    return allocation;
  }

  /** Frees what no batch after `finished` may use. */
  release(finished: number): void {
    for (const [allocation, lastBatch] of this.lastBatch) {
      if (lastBatch > finished) return;
      this.bySize.get(allocation.bytes)?.shift();
      this.forget(allocation);
      this.free(allocation);
    }
  }

  private forget(allocation: Allocation): void {
    this.lastBatch.delete(allocation);
    if (this.bySize.get(allocation.bytes)?.length === 0) this.bySize.delete(allocation.bytes);
  }
}
