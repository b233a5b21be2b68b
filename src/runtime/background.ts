// Work that runs while the event loop stays free.
import type { Device } from "./device.js";
import type { Storage } from "./memory/storage.js";

export interface BackgroundOptions {
  /** The memory that the work reads and that its caller can reach, and likewise what it writes. */
  readonly reads: readonly Storage[];
  readonly writes: readonly Storage[];
  readonly signal?: AbortSignal;
}

/** Calls `work`, whose launches are enqueued in order with all others. `done` settles when they have run. */
export function inBackground<T>(
  device: Device,
  work: () => T,
  _options: BackgroundOptions,
): { result: T; done: Promise<void> } {
  return { result: work(), done: device.synchronize() };
}

/** Launches that an abort or a failed range check must not skip, since later runs count on what they write. */
export function uninterrupted<T>(_device: Device, work: () => T): T {
  return work();
}
