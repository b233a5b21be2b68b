import { remember } from "../../core/collections.js";
import { ceilPowerOfTwo, formatBytes, roundUp } from "../../core/integers.js";
import type { Allocation, MemoryStatistics } from "../backend.js";
import { listLargest } from "../largest.js";
import { Usage } from "../usage.js";
import type { Context } from "./context.js";
import { RESULT } from "./driver.js";

/** Sizes are rounded up by at most an eighth, so that blocks can serve requests of a similar size. */
const sizeClass = (bytes: number): number => roundUp(Math.max(bytes, 1), Math.max(512, ceilPowerOfTwo(bytes) / 16));

/**
 * Keeps freed device memory, since `cuMemFree` waits for the whole GPU. Every plan joins its side streams to the
 * main one, so a freed block can be reused at once: whatever uses it next comes after whatever used it last.
 */
export class MemoryPool {
  private readonly idle = new Map<number, number[]>();
  private idleBytes = 0;
  private reservedBytes = 0;
  private readonly live = new Set<Allocation>();
  private readonly usage = new Usage();

  constructor(private readonly context: Context) {}

  allocate(bytes: number): Allocation {
    const size = sizeClass(bytes);
    const reused = this.idle.get(size)?.pop();
    if (reused !== undefined) this.idleBytes -= size;
    const allocation = { address: reused ?? this.obtain(size), bytes };
    this.live.add(allocation);
    return this.usage.add(allocation);
  }

  free(allocation: Allocation): void {
    if (!this.live.delete(allocation)) return;
    this.usage.remove(allocation);
    const size = sizeClass(allocation.bytes);
    remember(this.idle, size, () => []).push(allocation.address);
    this.idleBytes += size;
  }

  statistics(): MemoryStatistics {
    return this.usage.statistics(this.reservedBytes, this.context.details.memoryBytes);
  }

  dispose(): void {
    for (const allocation of this.live) this.free(allocation);
    this.trim();
  }

  private obtain(size: number): number {
    const driver = this.context.enter();
    // Other programs on the GPU cannot ask for what lies idle here.
    if (this.idleBytes > this.context.details.memoryBytes / 4) this.trim();
    const address = new BigUint64Array(1);
    let result = driver.raw.cuMemAlloc_v2(address, size);
    if (result === RESULT.outOfMemory && this.idleBytes > 0) {
      this.trim();
      result = driver.raw.cuMemAlloc_v2(address, size);
    }
    if (result !== RESULT.success) {
      const held = formatBytes(this.statistics().liveBytes);
      const total = formatBytes(this.context.details.memoryBytes);
      driver.check(
        "cuMemAlloc_v2",
        result,
        `${formatBytes(size)} was asked for; this device holds ${held} of the GPU's ${total}${listLargest(this.live)}`,
      );
    }
    this.reservedBytes += size;
    return Number(address[0]);
  }

  /** Gives idle blocks back. After a fault this fails too, which the next checked call reports. */
  private trim(): void {
    const { raw } = this.context.enter();
    raw.cuCtxSynchronize();
    for (const address of [...this.idle.values()].flat()) raw.cuMemFree_v2(address);
    this.idle.clear();
    this.reservedBytes -= this.idleBytes;
    this.idleBytes = 0;
  }
}
