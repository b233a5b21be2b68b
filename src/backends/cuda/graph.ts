import type { Bundle } from "../backend.js";
import type { Context } from "./context.js";
import { handleFrom } from "./driver.js";
import type { Stream } from "./stream.js";

/** In this capture mode, other threads and their CUDA libraries carry on undisturbed. */
const CAPTURE_THREAD_LOCAL = 1;

/** What `enqueue` puts on the stream, as a `CUgraph`. The stream leaves capture mode whatever happens. */
function captureStream(context: Context, stream: Stream, enqueue: () => void): number {
  const { call, raw } = context.enter();
  call.cuStreamBeginCapture_v2(stream.handle, CAPTURE_THREAD_LOCAL);
  try {
    enqueue();
  } catch (error) {
    const partial = handleFrom((out) => raw.cuStreamEndCapture(stream.handle, out));
    if (partial !== 0) raw.cuGraphDestroy(partial);
    throw error;
  }
  return handleFrom((out) => call.cuStreamEndCapture(stream.handle, out));
}

/**
 * A CUDA graph. Its kernels, memory, side streams and events all exist beforehand, so none of the calls that would
 * invalidate a capture can come between its launches.
 */
export class CudaGraph implements Bundle {
  private readonly handle: number;

  /** `live` holds the graph until it is disposed. */
  constructor(
    private readonly context: Context,
    private readonly stream: Stream,
    private readonly live: Set<Bundle>,
    enqueue: () => void,
  ) {
    const graph = captureStream(context, stream, enqueue);
    const { call, raw } = context.enter();
    try {
      this.handle = handleFrom((out) => call.cuGraphInstantiateWithFlags(out, graph, 0));
    } finally {
      raw.cuGraphDestroy(graph);
    }
    live.add(this);
  }

  run(): void {
    const driver = this.context.enter();
    driver.check("cuGraphLaunch", driver.raw.cuGraphLaunch(this.handle, this.stream.handle));
  }

  /** The driver lets replays that are in flight finish. */
  dispose(): void {
    if (this.live.delete(this)) this.context.enter().raw.cuGraphExecDestroy(this.handle);
  }
}
