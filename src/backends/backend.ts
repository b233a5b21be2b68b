// What the runtime needs from a device. Three back ends provide it: CUDA, the emulator and the CPU.

import type { HostKernel } from "../compiler/host/kernel.js";
import type { HostTarget } from "../compiler/host/targets.js";
import type { Dim3 } from "../compiler/ptx/model.js";
import type { Target } from "../compiler/ptx/targets.js";
import type { TensorMapLayout } from "../core/tensor-map.js";

/** Every allocation starts at a multiple of this, as one from `cuMemAlloc` does. */
export const ALLOCATION_ALIGNMENT = 256;

export interface Allocation {
  /** As a PTX kernel sees it. Device addresses stay below 2⁵³. */
  readonly address: number;
  readonly bytes: number;
  /** The tensor that it was made for, if any, so that running out of memory can name it. */
  holds?: { readonly dtype: string; readonly shape: readonly number[] };
}

export interface MemoryStatistics {
  /** The bytes of the device's tensors, buffers, workspaces and repacked weights. */
  readonly liveBytes: number;
  /** The most that `liveBytes` has been since the device was opened. */
  readonly peakBytes: number;
  /** How many allocations make up `liveBytes`. */
  readonly liveAllocations: number;
  /** What is held from the system, with the pool. The CPU devices of a thread share their pool, and this figure. */
  readonly reservedBytes: number;
  /** The most that `reservedBytes` can come to, where that is known. */
  readonly limitBytes?: number;
}

export interface LaunchShape {
  readonly grid: Dim3;
  readonly block: Dim3;
  /** Dynamic shared memory. */
  readonly sharedBytes: number;
}

/** Streams are numbered. Transfers, fills and all work that names no stream go to this one. */
export const MAIN_STREAM = 0;

/** Starts a kernel. `params` may be reused as soon as it returns. */
export type Launcher = (shape: LaunchShape, params: Uint8Array, stream?: number) => void;

/** Work that the device can repeat as one. */
export interface Bundle {
  run(): void;
  /** It is safe to call twice, or after the back end is disposed. */
  dispose(): void;
}

/** The memory that some work reads and writes, as far as the host can reach it meanwhile. */
export interface Footprint {
  readonly reads: readonly Allocation[];
  readonly writes: readonly Allocation[];
}

export interface BackgroundRun {
  readonly done: Promise<void>;
  /** Ends the run's list of steps, and enqueues it. */
  submit(): void;
  /** Skips the steps that have not run yet, except the uninterrupted ones. */
  cancel(): void;
}

/** Lets a back end whose launches block enqueue them instead, as a GPU does. */
export interface Background {
  /** Starts its thread ahead of the first run. */
  start(): void;
  /**
   * Until `submit`, launches, copies and fills go to a list. Whatever needs their results before then runs them, and
   * calls `onStop` if a guard has stopped them.
   */
  begin(footprint: Footprint, onStop: () => void): BackgroundRun;
  /** Adds to the footprint of the run that has begun. */
  include(footprint: Footprint): void;
  /** What `work` adds to a list is never skipped. */
  uninterrupted<T>(work: () => T): T;
  /** Has the list stop here unless the first word of `flag` is zero. Gives false if there is none that may stop. */
  guard(flag: Allocation): boolean;
  /** Blocks until all work so far is done. */
  drain(): void;
}

/** Maps a line of PTX to the source line that emitted it. */
export type SourceLookup = (line: number) => string | undefined;

/** What algorithms are chosen for. */
export interface Hardware {
  readonly target: Target;
  /** Present on the CPU, which runs host kernels as well as PTX. */
  readonly host?: HostTarget & { readonly threads: number };
}

export interface Backend {
  readonly kind: "cuda" | "cpu" | "emulator";
  readonly name: string;
  readonly hardware: Hardware;
  /** Facts for `device.info`. */
  readonly details: Readonly<Record<string, string | number | boolean>>;
  readonly background?: Background;

  allocate(bytes: number): Allocation;
  /** Launches that are already enqueued may still use the memory. */
  free(allocation: Allocation): void;
  memory(): MemoryStatistics;
  write(to: Allocation, offset: number, bytes: Uint8Array): void;
  zero(allocation: Allocation): void;
  /** What the memory holds once all earlier work is done, whatever happens to it later. */
  read(from: Allocation, offset: number, length: number): Promise<Uint8Array>;
  readSync(from: Allocation, offset: number, length: number): Uint8Array;
  /** Copies between two device addresses. The ranges must not overlap. */
  copy(to: number, from: number, bytes: number, stream: number): void;
  /**
   * Gives a function that makes later work on `stream` wait for all earlier work on the stream `on`. Only that function
   * may be called within `bundle`. A side stream's work lies between a fork, in which it waits for a stream of a lower
   * number, and a join, in which that stream waits for it. No transfer, fill or free may come between the two.
   */
  prepareWait(stream: number, on: number): () => void;

  /**
   * Writes the 128 bytes that a kernel takes as a parameter. The layout has been checked, and the address is aligned.
   */
  encodeTensorMap(layout: TensorMapLayout, address: number, into: Uint8Array): void;

  /**
   * Compiles a module, and gives a way to look up its entries. `inputs` are the offsets, among an entry's parameters,
   * of the pointers that it is known only to read through.
   */
  load(ptx: string, sourceOf?: SourceLookup): (entry: string, inputs?: readonly number[]) => Launcher;
  /** The launcher runs `grid[0]` chunks. */
  loadHost?(kernel: HostKernel): Launcher;
  /** Captures the work of `enqueue` without running it. Absent where that would save nothing. */
  bundle?(enqueue: () => void): Bundle;

  /** How many milliseconds the device spends on what `work` launches. What `work` throws is thrown at once. */
  time(work: () => void): Promise<number>;
  synchronize(): Promise<void>;
  dispose(): void;
}

export function withoutInterruption<T>({ background }: Backend, work: () => T): T {
  return background ? background.uninterrupted(work) : work();
}

/** The part of a back end that is the same wherever a launch returns only when it is done. */
export abstract class SynchronousBackend {
  abstract readSync(from: Allocation, offset: number, length: number): Uint8Array;

  async read(from: Allocation, offset: number, length: number): Promise<Uint8Array> {
    return this.readSync(from, offset, length);
  }

  prepareWait(_stream: number, _on: number): () => void {
    return () => {};
  }

  time(work: () => void): Promise<number> {
    const start = performance.now();
    work();
    return Promise.resolve(performance.now() - start);
  }

  async synchronize(): Promise<void> {}
}
