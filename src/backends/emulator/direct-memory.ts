import { HEADER, LOCAL_MEMORY_OFFSET, type Views } from "./frame.js";
import { type Memory, resolveSpace, type Space } from "./memory.js";
import type { Threads } from "./threads.js";

/**
 * Memory without checks, all inside the frames' Wasm memory. Compiled code makes plain loads and stores itself;
 * atomics, copies and generic addresses come here.
 */
export class DirectMemory implements Memory {
  site = 0;

  constructor(
    private readonly views: Views,
    private readonly threads: Threads,
  ) {}

  load(space: Space, address: number, bytes: number, data: number, thread: number): void {
    this.copy(4 * data, this.locate(space, address, thread), bytes);
  }

  store(space: Space, address: number, bytes: number, data: number, thread: number): void {
    this.copy(this.locate(space, address, thread), 4 * data, bytes);
  }

  startCopy(to: number, from: number, bytes: number, bytesRead: number, thread: number): undefined {
    const destination = this.locate("shared", to, thread);
    this.copy(destination, this.locate("global", from, thread), bytesRead);
    for (let i = bytesRead; i < bytes; i++) this.views.u8[destination + i] = 0;
  }

  private locate(space: Space, address: number, thread: number): number {
    const { i32 } = this.views;
    const offset = i32[address] >>> 0;
    const resolved = resolveSpace(space, i32[address + 1]);
    if (resolved === "global") return offset;
    const frame = this.threads.frameOf(thread);
    if (resolved === "local") return offset + 4 * frame + LOCAL_MEMORY_OFFSET;
    return offset + (i32[frame + (resolved === "param" ? HEADER.params : HEADER.shared)] >>> 0);
  }

  private copy(to: number, from: number, bytes: number): void {
    const { u8, i32 } = this.views;
    if (((to | from | bytes) & 3) !== 0) for (let i = 0; i < bytes; i++) u8[to + i] = u8[from + i];
    else for (let i = 0; i < bytes >> 2; i++) i32[(to >>> 2) + i] = i32[(from >>> 2) + i];
  }
}
