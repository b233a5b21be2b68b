// Work that runs while the event loop stays free.
import { setImmediate } from "node:timers/promises";
import { type BackgroundRun, type Footprint, withoutInterruption } from "../backends/backend.js";
import { remember } from "../core/collections.js";
import type { Device } from "./device.js";
import type { Storage } from "./memory/storage.js";

export interface BackgroundOptions {
  /** The memory that the work reads and that its caller can reach, and likewise what it writes. */
  readonly reads: readonly Storage[];
  readonly writes: readonly Storage[];
  readonly signal?: AbortSignal;
}

/** A call of `inBackground` whose `work` has not returned yet. */
interface Enclosing {
  readonly run: BackgroundRun | undefined;
  readonly done: Promise<void>;
}

const enclosing = new WeakMap<Device, Enclosing>();
/** Node warns of a signal with more than ten listeners, so the runs that share one share a listener. */
const abortHandlers = new WeakMap<AbortSignal, Set<() => void>>();

function listenTo(signal: AbortSignal): Set<() => void> {
  const handlers = new Set<() => void>();
  signal.addEventListener("abort", () => {
    for (const handler of handlers) handler();
  });
  return handlers;
}

/** It need not wait for the device: whatever touches or frees the run's memory later is ordered after the run. */
function abortable(done: Promise<void>, signal: AbortSignal | undefined, run?: BackgroundRun): Promise<void> {
  if (!signal) return done;
  return new Promise((resolve, reject) => {
    const handlers = remember(abortHandlers, signal, listenTo);
    const abort = (): void => {
      run?.cancel();
      reject(signal.reason);
    };
    if (signal.aborted) abort();
    handlers.add(abort);
    done.finally(() => handlers.delete(abort)).then(resolve, reject);
  });
}

function footprintOf({ reads, writes }: BackgroundOptions): Footprint {
  return { reads: reads.map(({ allocation }) => allocation), writes: writes.map(({ allocation }) => allocation) };
}

/**
 * Calls `work`, whose launches are enqueued in order with all others. `done` settles when they have run, or rejects as
 * soon as `signal` aborts. If `work` throws, what it has launched still runs. A call inside `work` is part of that run.
 */
export function inBackground<T>(
  device: Device,
  work: () => T,
  options: BackgroundOptions,
): { result: T; done: Promise<void> } {
  device.checkOpen();
  const { backend, kernels, rangeFlag } = device;
  const outer = enclosing.get(device);
  if (outer || kernels.capture) {
    if (outer?.run) backend.background?.include(footprintOf(options));
    return { result: work(), done: abortable(outer?.done ?? Promise.resolve(), options.signal) };
  }

  // A profile times each launch on the calling thread.
  const run = kernels.profile
    ? undefined
    : backend.background?.begin(footprintOf(options), () => rangeFlag.throwIfRaised());
  let settle!: (outcome: Promise<void>) => void;
  const outcome = new Promise<void>((resolve) => {
    settle = resolve;
  });
  const done = abortable(outcome, options.signal, run);
  // If `work` throws, nobody gets to see `done`.
  done.catch(() => {});
  const finish = async (verdict?: () => Promise<void>): Promise<void> => {
    // The event loop turns even where the work was done at once.
    await Promise.all([run?.done ?? backend.synchronize(), verdict?.(), setImmediate()]);
  };

  let verdict: (() => Promise<void>) | undefined;
  enclosing.set(device, { run, done });
  try {
    verdict = rangeFlag.isolate();
    return { result: work(), done };
  } finally {
    enclosing.delete(device);
    settle(finish(verdict));
    run?.submit();
  }
}

/**
 * Launches that an abort or a failed range check must not skip, since later runs count on what they write. On the CPU a
 * range check among them waits for the device and throws, as it does in an eager call.
 */
export function uninterrupted<T>(device: Device, work: () => T): T {
  return withoutInterruption(device.backend, work);
}

/** Starts the thread that `inBackground` needs on the CPU, so that the first run does not wait for it. */
export function prepareBackground(device: Device): void {
  device.backend.background?.start();
}
