// The protocol by which threads share a launch. The caller and the workers run the same loop.
import type { MessagePort } from "node:worker_threads";
import type { Caller } from "./executable.js";

/** Words of the control block. The counters that threads fight over each have a cache line to themselves. */
export const CONTROL = {
  epoch: 0,
  unclaimed: 16,
  unfinished: 32,
  kernel: 48,
  chunks: 49,
  params: 50,
  scratch: 51,
  scratchStride: 52,
  failed: 53,
  /** How many messages each worker has been sent. */
  posted: 54,
  /** Set once the leader takes lists. */
  leading: 55,
} as const;

/** The index of the word that is set while a worker may hold a chunk. These words come last, a cache line apart. */
export const busyWord = (thread: number): number => 64 + 16 * thread;

/** A kernel as it travels to a worker: the address of machine code, or a Wasm module. */
export type PortableKernel = number | WebAssembly.Module;

/** Sends a worker a new kernel. A message without a kernel retires its number. */
export type KernelMessage = readonly [id: number, kernel?: PortableKernel];

/** The leader also gets the words of each list. */
export type Message = KernelMessage | Int32Array;

export interface Job {
  readonly kernel: number;
  readonly chunks: number;
  readonly params: number;
  /** Thread t works at `scratch + t × scratchStride`. */
  readonly scratch: number;
  readonly scratchStride: number;
}

/** The place of thread 0, which starts each job and waits for its end. The caller and the leader take turns in it. */
export interface Seat {
  readonly control: Int32Array;
  kernelOf(id: number): BoundKernel;
  /** Clears the busy words of workers that have ended. The leader cannot, and counts on their owner. */
  rollCall?(): void;
}

export const FAILURE = { none: 0, trap: 1, lostChunk: 2 } as const;

/** How often a thread that waits for others checks that they are still alive. */
export const ROLL_CALL_MILLISECONDS = 200;

/** Takes addresses in the heap. */
export type BoundKernel = (params: number, scratch: number, chunk: number) => void;

export type Binder = (kernel: PortableKernel) => BoundKernel;

/** What a thread needs to run kernels: the Wasm memory, or the native addresses of the heap and of the jump. */
export type Setting = WebAssembly.Memory | { readonly base: number; readonly jump: number };

export interface WorkerData {
  readonly control: Int32Array;
  readonly setting: Setting;
  /** Delivers each `Message`, and closes when the worker ends. */
  readonly kernels: MessagePort;
  readonly thread: number;
  /** Only the leader has it: the part of the heap where kernels find their parameters. */
  readonly params?: Int32Array;
}

export function binderFor(setting: Setting, callerAt: (jump: number) => Caller): Binder {
  if (setting instanceof WebAssembly.Memory)
    return (kernel) => new WebAssembly.Instance(kernel, { env: { memory: setting } }).exports.main as BoundKernel;
  const { base, jump } = setting;
  const call = callerAt(jump);
  return (kernel) => (params, scratch, chunk) => call(base + params, base + scratch, chunk, kernel as number);
}

/** Gives up the chunks that no thread has claimed. */
export function dropChunks(control: Int32Array): void {
  const left = Atomics.exchange(control, CONTROL.unclaimed, 0);
  if (left > 0) Atomics.sub(control, CONTROL.unfinished, left);
}

/** Claims and runs chunks until none is left. */
export function runChunks(
  control: Int32Array,
  thread: number,
  kernelOf: (id: number) => BoundKernel,
  isCancelled?: () => boolean,
): void {
  for (;;) {
    if (isCancelled?.()) dropChunks(control);
    const left = Atomics.sub(control, CONTROL.unclaimed, 1);
    if (left <= 0) return;
    // The job is read after the claim: it cannot end, or be replaced, while this chunk is unfinished.
    try {
      const scratch = (control[CONTROL.scratch] >>> 0) + thread * control[CONTROL.scratchStride];
      kernelOf(control[CONTROL.kernel])(control[CONTROL.params] >>> 0, scratch, control[CONTROL.chunks] - left);
    } catch {
      control[CONTROL.failed] = 1;
    }
    if (Atomics.sub(control, CONTROL.unfinished, 1) === 1) Atomics.notify(control, CONTROL.unfinished);
  }
}

/** Returns when no thread works on the job any more, with one of `FAILURE`. */
export function leadJob(seat: Seat, job: Job, isCancelled?: () => boolean): number {
  const { control } = seat;
  control[CONTROL.kernel] = job.kernel;
  control[CONTROL.chunks] = job.chunks;
  control[CONTROL.params] = job.params;
  control[CONTROL.scratch] = job.scratch;
  control[CONTROL.scratchStride] = job.scratchStride;
  control[CONTROL.failed] = 0;
  Atomics.store(control, CONTROL.unfinished, job.chunks);
  Atomics.store(control, CONTROL.unclaimed, job.chunks);
  if (job.chunks > 1 && control.length > busyWord(1)) {
    Atomics.add(control, CONTROL.epoch, 1);
    Atomics.notify(control, CONTROL.epoch, job.chunks - 1);
  }
  runChunks(control, 0, seat.kernelOf, isCancelled);
  return joinJob(seat);
}

/** Every chunk has been claimed by the time of this call, so one that no busy worker holds is lost. */
export function joinJob(seat: Seat): number {
  const { control } = seat;
  for (;;) {
    const left = Atomics.load(control, CONTROL.unfinished);
    if (left <= 0) return control[CONTROL.failed] === 0 ? FAILURE.none : FAILURE.trap;
    if (awaitChange(control, CONTROL.unfinished, left, ROLL_CALL_MILLISECONDS)) continue;
    seat.rollCall?.();
    if (!isAnyBusy(control) && Atomics.load(control, CONTROL.unfinished) > 0) return FAILURE.lostChunk;
  }
}

function isAnyBusy(control: Int32Array): boolean {
  for (let thread = 1; busyWord(thread) < control.length; thread++)
    if (Atomics.load(control, busyWord(thread)) === 1) return true;
  return false;
}

/** Waking from a wait costs over 10 µs, but spinning for long starves a thread that shares the core. */
const SPIN_MILLISECONDS = 0.05;

/** Waits until a word of the control block no longer holds `value`. Gives false if the time ran out first. */
export function awaitChange(control: Int32Array, word: number, value: number, milliseconds = Infinity): boolean {
  for (const until = performance.now() + SPIN_MILLISECONDS; performance.now() < until; ) {
    for (let i = 0; i < 64; i++) if (Atomics.load(control, word) !== value) return true;
  }
  return Atomics.wait(control, word, value, milliseconds) !== "timed-out";
}
