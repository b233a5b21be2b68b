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
 * invalidate a capture can come between its launches. `live` holds the graph until it is disposed.
 */
export function captureGraph(context: Context, stream: Stream, live: Set<Bundle>, enqueue: () => void): Bundle {
  const graph = captureStream(context, stream, enqueue);
  const driver = context.enter();
  let handle: number;
  try {
    handle = handleFrom((out) => driver.call.cuGraphInstantiateWithFlags(out, graph, 0));
  } finally {
    driver.raw.cuGraphDestroy(graph);
  }
  const bundle: Bundle = {
    run: () => driver.check("cuGraphLaunch", context.enter().raw.cuGraphLaunch(handle, stream.handle)),
    // The driver lets replays that are in flight finish.
    dispose() {
      if (live.delete(bundle)) context.enter().raw.cuGraphExecDestroy(handle);
    },
  };
  live.add(bundle);
  return bundle;
}
