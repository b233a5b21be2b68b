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
} as const;

/** The index of the word that is set while a worker may hold a chunk. These words come last, a cache line apart. */
export const busyWord = (thread: number): number => 64 + 16 * thread;

/** A kernel as it travels to a worker: the address of machine code, or a Wasm module. */
export type PortableKernel = number | WebAssembly.Module;

/** Sends a worker a new kernel. A message without a kernel retires its number. */
export type KernelMessage = readonly [id: number, kernel?: PortableKernel];

/** Takes addresses in the heap. */
export type BoundKernel = (params: number, scratch: number, chunk: number) => void;

export type Binder = (kernel: PortableKernel) => BoundKernel;

/** What a thread needs to run kernels: the Wasm memory, or the native addresses of the heap and of the jump. */
export type Setting = WebAssembly.Memory | { readonly base: number; readonly jump: number };

export interface WorkerData {
  readonly control: Int32Array;
  readonly setting: Setting;
  /** Delivers each `KernelMessage`, and closes when the worker ends. */
  readonly kernels: MessagePort;
  readonly thread: number;
}

export function binderFor(setting: Setting, callerAt: (jump: number) => Caller): Binder {
  if (setting instanceof WebAssembly.Memory)
    return (kernel) => new WebAssembly.Instance(kernel, { env: { memory: setting } }).exports.main as BoundKernel;
  const { base, jump } = setting;
  const call = callerAt(jump);
  return (kernel) => (params, scratch, chunk) => call(base + params, base + scratch, chunk, kernel as number);
}

/** Claims and runs chunks until none is left. */
export function runChunks(control: Int32Array, thread: number, kernelOf: (id: number) => BoundKernel): void {
  for (;;) {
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

/** Waking from a wait costs over 10 µs, but spinning for long starves a thread that shares the core. */
const SPIN_MILLISECONDS = 0.05;

/** Waits until a word of the control block no longer holds `value`. Gives false if the time ran out first. */
export function awaitChange(control: Int32Array, word: number, value: number, milliseconds = Infinity): boolean {
  for (const until = performance.now() + SPIN_MILLISECONDS; performance.now() < until; ) {
    for (let i = 0; i < 64; i++) if (Atomics.load(control, word) !== value) return true;
  }
  return Atomics.wait(control, word, value, milliseconds) !== "timed-out";
}
