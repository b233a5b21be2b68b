import { fail } from "../../../core/errors.js";
import { ceilDiv, commonAlignment, formatBytes, range } from "../../../core/integers.js";
import type { Allocation } from "../../backend.js";
import { addressSpaceAdvice } from "../../system.js";
import { discard } from "../discard.js";
import { Views } from "../frame.js";
import { Fault, type Memory, PLAIN, type Space, STRONG, type Strength, UNUSED, WINDOWS } from "../memory.js";
import type { Symbols } from "../symbols.js";
import type { Threads } from "../threads.js";
import { Clocks } from "./clocks.js";
import { actor, Region } from "./region.js";
import { Spaces, WINDOW_BYTES } from "./spaces.js";

/**
 * An allocation takes whole windows, and the next is left empty, so no overrun reaches a neighbour. Four are enough
 * for offsets past 2³² narrow elements. Pages that are never touched cost nothing.
 */
const MAX_WINDOWS = 4;
const LAST_WINDOW = 2 ** 21 - 2 * MAX_WINDOWS;
/** What the host reads where nothing was written: NaN in every float format. */
const POISON = 0xff;

/** Smaller allocations are left to the collector. */
const DISCARDED_BYTES = 2 ** 18;

const windowsFor = (bytes: number): number => Math.max(ceilDiv(bytes, WINDOW_BYTES), 1);

/** Memory on which every access is checked for bounds, alignment, initialisation and races. */
export class CheckedMemory implements Memory {
  readonly ordering = new Clocks();
  site = 0;
  private readonly allocations = new Map<number, Region>();
  private nextWindow: number = WINDOWS.firstGlobal;
  private views = new Views(new ArrayBuffer(0));
  readonly spaces: Spaces = new Spaces(this.allocations, this.ordering, this);

  allocate(bytes: number): Allocation {
    const count = windowsFor(bytes);
    if (count > MAX_WINDOWS) {
      const limit = formatBytes(MAX_WINDOWS * WINDOW_BYTES);
      fail("OUT_OF_MEMORY", `cannot allocate ${formatBytes(bytes)}: the emulator's limit is ${limit} each`);
    }
    // Windows are reused as late as possible, so that a dangling pointer faults.
    do this.nextWindow = this.nextWindow >= LAST_WINDOW ? WINDOWS.firstGlobal : this.nextWindow + 2;
    while (range(count + 2).some((i) => this.allocations.has(this.nextWindow + i - 1)));
    const allocation = { address: this.nextWindow * WINDOW_BYTES, bytes };
    try {
      for (const i of range(count)) {
        const name = `${i > 0 ? `the part from ${4 * i} GiB on of ` : ""}a global buffer of ${bytes} bytes`;
        const size = Math.min(bytes - i * WINDOW_BYTES, WINDOW_BYTES);
        this.allocations.set(this.nextWindow + i, new Region(name, size, this.ordering));
      }
    } catch (cause) {
      this.free(allocation);
      fail("OUT_OF_MEMORY", `cannot allocate ${formatBytes(bytes)}: the system refused${addressSpaceAdvice()}`, {
        cause,
      });
    }
    return allocation;
  }

  free({ address }: Allocation): void {
    for (let window = address / WINDOW_BYTES; this.allocations.has(window); window++) this.drop(window);
  }

  freeAll(): void {
    for (const window of this.allocations.keys()) this.drop(window);
  }

  /** Makes a range count as written by the host, and gives its parts. */
  markWritten(allocation: Allocation, offset: number, length: number) {
    const parts = this.partsOf(allocation, offset, length);
    for (const { region, from, to } of parts) region.shadow.noteHostWrite(from, to - from);
    return parts;
  }

  write(allocation: Allocation, offset: number, bytes: Uint8Array): void {
    for (const { region, from, to, done } of this.markWritten(allocation, offset, bytes.length))
      region.u8.set(bytes.subarray(done, done + to - from), from);
  }

  copyOut(allocation: Allocation, offset: number, length: number): Uint8Array {
    const bytes = new Uint8Array(length);
    for (const { region, from, to, done } of this.partsOf(allocation, offset, length)) {
      bytes.set(region.u8.subarray(from, to), done);
      const shift = done - from;
      region.shadow.forEachUnwritten(from, to - from, (start, end) => bytes.fill(POISON, start + shift, end + shift));
    }
    return bytes;
  }

  /** A device-to-device copy, whose accesses are checked like a kernel's. */
  copy(to: number, from: number, bytes: number): void {
    const width = commonAlignment(16, [to % 16, from % 16, bytes]);
    const who = actor(0, 0, PLAIN);
    const regionAt = (address: number, access: string): Region => {
      const region = this.allocations.get(Math.floor(address / WINDOW_BYTES));
      if (region && (address % WINDOW_BYTES) + width <= region.size) return region;
      throw new Fault("out-of-bounds", 0, `its ${access} of ${bytes} bytes does not lie within a buffer`);
    };
    if (Math.abs(to - from) < bytes) throw new Fault("race", 0, "its source and destination overlap");
    this.ordering.beginCopy();
    for (let done = 0; done < bytes; done += width) {
      const source = regionAt(from + done, "source");
      const target = regionAt(to + done, "destination");
      const sourceOffset = (from + done) % WINDOW_BYTES;
      const targetOffset = (to + done) % WINDOW_BYTES;
      source.noteRead(sourceOffset, width, who);
      target.noteWrite(targetOffset, width, who, true);
      for (let i = 0; i < width; i++) target.u8[targetOffset + i] = source.u8[sourceOffset + i];
    }
  }

  beginLaunch(views: Views, symbols: Symbols, threads: Threads, sharedBytes: number, params: Uint8Array): void {
    const clocks = this.ordering;
    if (clocks.now > 2 ** 30 && !clocks.streams.isForked) {
      clocks.rewind();
      for (const { shadow } of this.allocations.values()) shadow.forgetHistory();
    }
    clocks.beginLaunch(threads, symbols.usesAsyncProxy);
    this.views = views;
    this.spaces.beginLaunch(symbols, threads, sharedBytes, params);
  }

  /** Called once for all the blocks of a cluster. */
  beginBlock(): void {
    this.ordering.beginBlock();
    this.spaces.beginBlock();
  }

  load(space: Space, address: number, bytes: number, data: number, thread: number, strength: Strength): void {
    const region = this.find(space, address, bytes, bytes, thread, "read");
    const { offset } = this.spaces;
    const { views } = this;
    if (strength === STRONG) this.ordering.observe(thread);
    if (strength !== UNUSED) region.noteRead(offset, bytes, actor(thread, this.site, strength));
    if (bytes < 4) for (let i = 0; i < bytes; i++) views.u8[4 * data + i] = region.u8[offset + i];
    else for (let i = 0; i < bytes >> 2; i++) views.i32[data + i] = region.i32[(offset >>> 2) + i];
  }

  store(space: Space, address: number, bytes: number, data: number, thread: number, strength: Strength): void {
    const region = this.find(space, address, bytes, bytes, thread, "write");
    const { offset } = this.spaces;
    const { views } = this;
    let changed = 0;
    if (bytes < 4) {
      for (let i = 0; i < bytes; i++) {
        changed |= region.u8[offset + i] ^ views.u8[4 * data + i];
        region.u8[offset + i] = views.u8[4 * data + i];
      }
    } else {
      for (let i = 0, at = offset >>> 2; i < bytes >> 2; i++, at++) {
        changed |= region.i32[at] ^ views.i32[data + i];
        region.i32[at] = views.i32[data + i];
      }
    }
    region.noteWrite(offset, bytes, actor(thread, this.site, strength), changed !== 0);
  }

  startCopy(to: number, from: number, bytes: number, bytesRead: number, thread: number): () => void {
    const who = actor(thread, this.site, PLAIN);
    if (bytesRead > bytes)
      throw new Fault("out-of-bounds", thread, `a cp.async of ${bytes} bytes asks to read ${bytesRead}`);
    const source = bytesRead > 0 ? this.find("global", from, bytesRead, bytes, thread, "read") : undefined;
    const sourceOffset = this.spaces.offset;
    if (bytesRead === bytes) source?.noteRead(sourceOffset, bytes, who);
    else for (let i = 0; i < bytesRead; i++) source?.noteRead(sourceOffset + i, 1, who);
    const region = this.find("shared", to, bytes, bytes, thread, "write");
    const { offset } = this.spaces;
    region.noteWrite(offset, bytes, who, true);
    region.noteCopy(offset, bytes, who, false);
    // The data moves now, but until the copy has been waited for any access to it faults.
    for (let i = 0; i < bytes; i += 4) {
      const word = source && i < bytesRead ? source.i32[(sourceOffset + i) >>> 2] : 0;
      region.i32[(offset + i) >> 2] = bytesRead - i < 4 ? word & ((1 << (8 * (bytesRead - i))) - 1) : word;
    }
    return () => region.noteCopy(offset, bytes, who, true);
  }

  /** What each window holds of a range. `done` counts the range's bytes before it. */
  private partsOf({ address }: Allocation, offset: number, length: number) {
    return range(windowsFor(offset + length)).flatMap((i) => {
      const start = i * WINDOW_BYTES;
      const from = Math.max(offset - start, 0);
      const to = Math.min(offset + length - start, WINDOW_BYTES);
      return from < to ? [{ region: this.regionOf(address + start), from, to, done: start + from - offset }] : [];
    });
  }

  private drop(window: number): void {
    const { u8, shadow } = this.regionOf(window * WINDOW_BYTES);
    this.allocations.delete(window);
    if (u8.length >= DISCARDED_BYTES) discard([u8, ...shadow.arrays]);
  }

  private regionOf(address: number): Region {
    return this.allocations.get(address / WINDOW_BYTES) ?? fail("DISPOSED", "the memory has been freed");
  }

  private find(space: Space, address: number, bytes: number, align: number, thread: number, access: string): Region {
    const { i32 } = this.views;
    return this.spaces.find(space, i32[address] >>> 0, i32[address + 1], bytes, align, thread, access);
  }
}
