import { messageOf } from "#internal/core";
import { loadOnnxRuntime, openSession, type Session, sessionOptions } from "./onnxruntime.js";
import type { Reply, Request } from "./onnxruntime-web.js";

const threads = Number(process.argv[2]);
const runtime = loadOnnxRuntime("onnxruntime-web");
if (runtime) runtime.env.wasm.numThreads = threads;
let session: Session | undefined;

async function serve(request: Request): Promise<unknown> {
  if (request === "result") return session?.result();
  if (request === "close") return session?.close();
  if ("time" in request) return session?.time(request.time);
  session =
    runtime && (await openSession(runtime, request.open, { ...sessionOptions(threads), executionProviders: ["wasm"] }));
  return undefined;
}

const send = (reply: Reply): unknown => process.send?.(reply);
process.on("message", (request: Request) =>
  serve(request).then(
    (value) => send({ value }),
    (error) => send({ error: messageOf(error) }),
  ),
);
send({ value: runtime?.env.versions.common });
