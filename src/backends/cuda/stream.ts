import { setImmediate } from "node:timers/promises";
import { lastOf } from "../../core/collections.js";
import { fail } from "../../core/errors.js";
import type { Context } from "./context.js";
import { handleFrom, RESULT } from "./driver.js";
import { Waiter } from "./waiter.js";

const NON_BLOCKING = 1;
/** With this flag, a thread that waits for the event sleeps instead of spinning. */
const BLOCKING_SYNC = 1;
const DISABLE_TIMING = 2;
/** How long to poll on every turn of the event loop, before going to sleep. */
const EAGER_MILLISECONDS = 2;

/** The main stream, the side streams that plans fork from it, and the events that order, await and time them. */
export class Stream {
  readonly handle: number;
  /** By the stream's number, the main stream included. Each side stream is created at its first use. */
  readonly handles: number[] = [];
  readonly waiter: Waiter;
  private readonly events: number[] = [];
  private readonly idleEvents: number[] = [];
  /** One event for each stream is enough, since a wait refers to the event's latest record at the time of the call. */
  private readonly waitEvents: number[] = [];
  /** Once the stream is finished: how its last work ended. */
  private ending: { readonly error?: unknown } | undefined;

  constructor(private readonly context: Context) {
    this.handle = this.addStream();
    this.waiter = new Waiter(context);
  }

  /** An event that happens once everything enqueued so far is done. Hand it back with `release`. */
  mark(): number {
    const event = this.idleEvents.pop() ?? this.addEvent(BLOCKING_SYNC);
    this.context.enter().call.cuEventRecord(event, this.handle);
    return event;
  }

  release(event: number): void {
    this.idleEvents.push(event);
  }

  hasReached(event: number): boolean {
    if (this.ending?.error) throw this.ending.error;
    if (this.ending) return true;
    const driver = this.context.enter();
    const result = driver.raw.cuEventQuery(event);
    if (result !== RESULT.notReady) driver.check("cuEventQuery", result);
    return result === RESULT.success;
  }

  async reach(event: number): Promise<void> {
    const start = performance.now();
    while (!this.hasReached(event))
      await (performance.now() - start < EAGER_MILLISECONDS ? setImmediate() : this.waiter.pause(event));
  }

  /** Resolves once everything enqueued so far is done. */
  async drained(): Promise<void> {
    const event = this.mark();
    await this.reach(event).finally(() => this.release(event));
  }

  drain(): void {
    this.context.enter().call.cuStreamSynchronize(this.handle);
  }

  /** Within a stream capture, a wait for the capturing stream draws the waiting one into the same graph. */
  prepareWait(stream: number, on: number): () => void {
    const { context, handles, waitEvents } = this;
    while (handles.length <= Math.max(stream, on)) this.addStream();
    while (waitEvents.length <= on) waitEvents.push(this.addEvent(DISABLE_TIMING));
    return () => {
      const { call } = context.enter();
      call.cuEventRecord(waitEvents[on], handles[on]);
      call.cuStreamWaitEvent(handles[stream], waitEvents[on], 0);
    };
  }

  /** Not `async`, so that a launch that is refused throws. Only a failure on the GPU is a rejection. */
  time(work: () => void): Promise<number> {
    const start = this.mark();
    try {
      work();
      const end = this.mark();
      return this.millisecondsBetween(start, end).finally(() => {
        this.release(start);
        this.release(end);
      });
    } catch (error) {
      this.release(start);
      throw error;
    }
  }

  private async millisecondsBetween(start: number, end: number): Promise<number> {
    await this.reach(end);
    if (this.ending) fail("DISPOSED", "the device was disposed while it was being timed");
    const elapsed = new Float32Array(1);
    this.context.enter().call.cuEventElapsedTime(elapsed, start, end);
    return elapsed[0];
  }

  /** Waits for all work, ahead of disposal. */
  finish(): void {
    try {
      this.drain();
      this.ending = {};
    } catch (error) {
      this.ending = { error };
    }
  }

  dispose(): void {
    this.waiter.dispose();
    const { raw } = this.context.enter();
    for (const event of this.events) raw.cuEventDestroy_v2(event);
    for (const handle of this.handles) raw.cuStreamDestroy_v2(handle);
  }

  private addStream(): number {
    this.handles.push(handleFrom((out) => this.context.enter().call.cuStreamCreate(out, NON_BLOCKING)));
    return lastOf(this.handles);
  }

  private addEvent(flags: number): number {
    this.events.push(handleFrom((out) => this.context.enter().call.cuEventCreate(out, flags)));
    return lastOf(this.events);
  }
}
