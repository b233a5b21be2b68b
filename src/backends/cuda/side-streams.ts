import { MAIN_STREAM } from "../backend.js";
import type { Context } from "./context.js";
import { handleFrom } from "./driver.js";
import { NON_BLOCKING } from "./stream.js";

const DISABLE_TIMING = 2;

/** The streams that plans fork from the main one, and the events that order them. Each is created at its first use. */
export class SideStreams {
  /** By the stream's number, the main stream included. */
  readonly handles: number[];
  /** One event for each stream is enough, since a wait refers to the event's latest record at the time of the call. */
  private readonly events: number[] = [];

  constructor(
    private readonly context: Context,
    main: number,
  ) {
    this.handles = [main];
  }

  /** Within a stream capture, a wait for the capturing stream draws the waiting one into the same graph. */
  prepareWait(stream: number, on: number): () => void {
    const { context, handles, events } = this;
    while (handles.length <= Math.max(stream, on))
      handles.push(handleFrom((out) => context.enter().call.cuStreamCreate(out, NON_BLOCKING)));
    while (events.length <= on)
      events.push(handleFrom((out) => context.enter().call.cuEventCreate(out, DISABLE_TIMING)));
    return () => {
      const { call } = context.enter();
      call.cuEventRecord(events[on], handles[on]);
      call.cuStreamWaitEvent(handles[stream], events[on], 0);
    };
  }

  dispose(): void {
    const { raw } = this.context.enter();
    for (const event of this.events) raw.cuEventDestroy_v2(event);
    for (const handle of this.handles.slice(MAIN_STREAM + 1)) raw.cuStreamDestroy_v2(handle);
  }
}
