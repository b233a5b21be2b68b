// Tensors live in the shared Wasm heap, which every kernel can reach. Where kernels are native code, large tensors
// that would crowd its 4 GiB get pages of their own.
import { WarpsmithError } from "../../core/errors.js";
import type { Allocation } from "../backend.js";
import { addressOf, nativeMemory } from "../ffi.js";
import { listLargest } from "../largest.js";
import { type Heap, memoryLimit, sharedHeap } from "./heap.js";
import { pages } from "./pages.js";

/**
 * The device address of the heap's first byte. Wasm uses only an address's lower word. Pages outside the heap keep
 * their distance from it, and this address is large enough that their addresses stay positive.
 */
export const HEAP_ADDRESS = 2 ** 48;
/** Smaller tensors are mostly activations, which come and go too often to be worth a system call and fresh pages. */
const LARGE_BYTES = 4 * 2 ** 20;

/**
 * Streaming weights from small pages misses the TLB every 4 KiB. Past this much the heap asks for huge ones, so a small
 * program stays small.
 */
const SMALL_PAGED_BYTES = 16 * 2 ** 20;

export const heapOffsetOf = ({ address }: Allocation): number => address - HEAP_ADDRESS;

/** Half of the heap is kept for small tensors, and for the copies that emulated kernels work on. */
function crowdsHeap({ used, arena: { capacity } }: Heap, bytes: number): boolean {
  return used + bytes > (bytes >= LARGE_BYTES && used > capacity / 4 ? 1 / 2 : 7 / 8) * capacity;
}

/** What one CPU device has allocated. */
export class CpuMemory {
  readonly heap = sharedHeap();
  /** The native address of the heap, where kernels are native code. */
  readonly base: number;
  /** A device address plus this is the native address. */
  readonly bias: number;
  readonly outsideHeap = new Set<Allocation>();
  private readonly insideHeap = new Set<Allocation>();

  constructor(private readonly isNative: boolean) {
    this.base = isNative ? addressOf(this.heap.view(0, 1)) : 0;
    this.bias = isNative ? this.base - HEAP_ADDRESS : 0;
    if (isNative) pages().preferHuge(this.base + SMALL_PAGED_BYTES, this.heap.arena.capacity - SMALL_PAGED_BYTES);
  }

  get limitBytes(): number {
    return Math.min(memoryLimit(), this.isNative ? Infinity : this.heap.arena.capacity);
  }

  allocate(bytes: number): Allocation {
    try {
      if (!this.isNative || bytes === 0 || !crowdsHeap(this.heap, bytes)) return this.allocateInHeap(bytes);
      const allocation = { address: this.heap.map(bytes) - this.bias, bytes };
      this.outsideHeap.add(allocation);
      return allocation;
    } catch (error) {
      if (error instanceof WarpsmithError) error.message += listLargest([...this.insideHeap, ...this.outsideHeap]);
      throw error;
    }
  }

  allocateInHeap(bytes: number): Allocation {
    const allocation = { address: HEAP_ADDRESS + this.heap.allocate(bytes), bytes };
    this.insideHeap.add(allocation);
    return allocation;
  }

  free(allocation: Allocation): void {
    if (this.insideHeap.delete(allocation)) this.heap.free(heapOffsetOf(allocation), allocation.bytes);
    else if (this.outsideHeap.delete(allocation)) this.heap.unmap(allocation.address + this.bias, allocation.bytes);
  }

  write(to: Allocation, offset: number, bytes: Uint8Array): void {
    if (this.outsideHeap.has(to)) nativeMemory().copy(to.address + this.bias + offset, bytes, bytes.length);
    else this.heap.view(heapOffsetOf(to) + offset, bytes.length).set(bytes);
  }

  read(from: Allocation, offset: number, into: Uint8Array): Uint8Array {
    if (this.outsideHeap.has(from)) nativeMemory().copy(into, from.address + this.bias + offset, into.length);
    else into.set(this.heap.view(heapOffsetOf(from) + offset, into.length));
    return into;
  }

  zero(allocation: Allocation): void {
    if (this.outsideHeap.has(allocation)) nativeMemory().zero(allocation.address + this.bias, allocation.bytes);
    else this.heap.view(heapOffsetOf(allocation), allocation.bytes).fill(0);
  }

  copy(to: number, from: number, bytes: number): void {
    if (this.isNative) nativeMemory().copy(to + this.bias, from + this.bias, bytes);
    else this.heap.view(to - HEAP_ADDRESS, bytes).set(this.heap.view(from - HEAP_ADDRESS, bytes));
  }

  dispose(): void {
    for (const allocation of [...this.insideHeap, ...this.outsideHeap]) this.free(allocation);
    this.heap.shrinkPool();
  }
}
