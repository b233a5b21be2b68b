// Copies between host and device go through pinned memory, the only kind that the GPU copies without blocking.
import { ceilPowerOfTwo, range, roundUp } from "../../core/integers.js";
import { nativeMemory } from "../ffi.js";
import { readBuffer } from "../system.js";
import type { Context } from "./context.js";
import { handleFrom } from "./driver.js";
import type { Stream } from "./stream.js";

/** Pinning is slow, so small transfers share a block. */
const SMALLEST_BLOCK = 2 ** 20;
const LARGEST_BLOCK = 16 * 2 ** 20;
/** Pinned memory cannot be swapped out. Past this much a transfer waits for a block, unless reads hold them all. */
const BUDGET = 64 * 2 ** 20;

interface Block {
  readonly address: number;
  readonly size: number;
  used: number;
  /** The reads whose data is still to be copied out of this block. */
  readers: number;
  /** Once it is full: the event after the last copy that uses it. */
  event?: number;
}

const piecesOf = (length: number): [start: number, end: number][] =>
  range(Math.ceil(length / LARGEST_BLOCK)).map((i) => [i * LARGEST_BLOCK, Math.min((i + 1) * LARGEST_BLOCK, length)]);

export class Transfers {
  /** The blocks, oldest first. The last is being filled. */
  private blocks: Block[] = [];
  /** For each read in flight, what copies its result out of pinned memory. */
  private readonly reads = new Set<() => void>();

  constructor(
    private readonly context: Context,
    private readonly stream: Stream,
  ) {}

  write(address: number, bytes: Uint8Array): void {
    for (const [start, end] of piecesOf(bytes.length)) {
      const { block, offset } = this.reserve(end - start);
      nativeMemory().copy(block.address + offset, bytes.subarray(start, end), end - start);
      this.context
        .enter()
        .call.cuMemcpyHtoDAsync_v2(address + start, block.address + offset, end - start, this.stream.handle);
    }
  }

  readSync(address: number, length: number): Uint8Array {
    const result = readBuffer(length);
    // Piece by piece, so that the budget serves a read of any size.
    for (const [start, end] of piecesOf(length)) {
      const collect = this.startRead(address + start, result.subarray(start, end));
      this.stream.drain();
      collect();
    }
    return result;
  }

  async read(address: number, length: number): Promise<Uint8Array> {
    const result = readBuffer(length);
    const collectors = piecesOf(length).map(([start, end]) =>
      this.startRead(address + start, result.subarray(start, end)),
    );
    await this.stream.drained();
    for (const collect of collectors) collect();
    return result;
  }

  /** The stream must be idle. Reads that are still pending get their data. */
  dispose(): void {
    for (const collect of this.reads) collect();
    for (const { address } of this.blocks.splice(0)) this.context.enter().raw.cuMemFreeHost(address);
  }

  private startRead(address: number, into: Uint8Array): () => void {
    const { block, offset } = this.reserve(into.length);
    this.context.enter().call.cuMemcpyDtoHAsync_v2(block.address + offset, address, into.length, this.stream.handle);
    block.readers++;
    const collect = (): void => {
      if (!this.reads.delete(collect)) return;
      nativeMemory().copy(into, block.address + offset, into.length);
      block.readers--;
    };
    this.reads.add(collect);
    return collect;
  }

  private reserve(length: number): { block: Block; offset: number } {
    let block = this.blocks.at(-1);
    if (!block || block.event !== undefined || block.used + length > block.size) {
      if (block) block.event ??= this.stream.mark();
      const size = Math.max(ceilPowerOfTwo(length), SMALLEST_BLOCK);
      block = this.reclaim(size) ?? this.pin(size);
      this.blocks.push(block);
    }
    const offset = block.used;
    block.used = roundUp(offset + length, 16);
    return { block, offset };
  }

  /** The oldest idle block of this size. Over the budget it waits for one, and frees other sizes on the way. */
  private reclaim(size: number): Block | undefined {
    for (const block of this.blocks.filter(({ readers }) => readers === 0)) {
      const event = block.event as number;
      const isOverBudget = this.blocks.reduce((sum, other) => sum + other.size, size) > BUDGET;
      if (isOverBudget) this.context.enter().call.cuEventSynchronize(event);
      else if (block.size !== size || !this.stream.hasReached(event)) continue;
      this.blocks = this.blocks.filter((other) => other !== block);
      this.stream.release(event);
      if (block.size === size) return { ...block, used: 0, event: undefined };
      this.context.enter().call.cuMemFreeHost(block.address);
    }
    return undefined;
  }

  private pin(size: number): Block {
    const address = handleFrom((out) => this.context.enter().call.cuMemAllocHost_v2(out, size));
    return { address, size, used: 0, readers: 0 };
  }
}
