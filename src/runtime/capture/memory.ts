import type { Allocation } from "../../backends/backend.js";
import { remember } from "../../core/collections.js";
import type { Allocator } from "../memory/storage.js";

/**
 * The memory of a graph's results and workspaces. Every replay writes to it, so a block that is freed may serve a later
 * call of the same capture, but nobody else until the graph is disposed.
 */
export class GraphMemory implements Allocator {
  private readonly owned = new Set<Allocation>();
  private readonly idle = new Map<number, Allocation[]>();
  private isSealed = false;

  constructor(private readonly backend: Allocator) {}

  allocate(bytes: number): Allocation {
    if (this.isSealed) return this.backend.allocate(bytes);
    const allocation = this.idle.get(bytes)?.pop() ?? this.backend.allocate(bytes);
    this.owned.add(allocation);
    return allocation;
  }

  free(allocation: Allocation): void {
    if (this.owned.has(allocation)) remember(this.idle, allocation.bytes, () => []).push(allocation);
    else this.backend.free(allocation);
  }

  /** Ends the capture: later requests are the back end's. */
  seal(): void {
    this.isSealed = true;
  }

  /** Gives the idle blocks back. The others follow when their tensors are disposed. */
  release(): void {
    for (const blocks of this.idle.values()) for (const allocation of blocks) this.backend.free(allocation);
    this.idle.clear();
    this.owned.clear();
  }
}
