// Hands the sessions that transformers.js creates to Warpsmith, and leaves everyone else's to onnxruntime.
import { fail } from "../core/errors.js";
import { InferenceSession } from "../onnx/session.js";
import type { TensorConstructor } from "../onnx/tensor.js";
import { isCalledByTransformers } from "./callers.js";
import { type SessionOptions, translateOptions } from "./devices.js";

/** What is used of onnxruntime. transformers.js gives the session of each model a `config`. */
interface Runtime {
  readonly Tensor: TensorConstructor;
  readonly InferenceSession: {
    create(...args: unknown[]): Promise<unknown>;
    readonly prototype: { readonly config?: unknown; run(...args: unknown[]): Promise<unknown> };
  };
}

async function createSession({ Tensor }: Runtime, model: unknown, options: unknown): Promise<InferenceSession> {
  const session = await InferenceSession.create(model as string, translateOptions(options as SessionOptions));
  const run = session.run.bind(session);
  return Object.assign(session, {
    // transformers.js knows a result by its class.
    async run(...args: Parameters<typeof run>): Promise<InferenceSession.ReturnType> {
      const results = Object.entries(await run(...args));
      return Object.fromEntries(results.map(([name, it]) => [name, new Tensor(it.type, it.data, it.dims)]));
    },
    // Version 3 releases a session through this.
    handler: { dispose: (): Promise<void> => session.release() },
  });
}

const redirected = new WeakSet<object>();

/** transformers.js looks `create` up at each call, so this works before and after it is loaded. */
export function redirect(exports: unknown): void {
  const runtime = exports as Runtime | undefined;
  const Session = runtime?.InferenceSession;
  if (!runtime || !Session || redirected.has(Session)) return;
  redirected.add(Session);

  const { create } = Session;
  Session.create = function redirectedCreate(...args): Promise<unknown> {
    if (!isCalledByTransformers(redirectedCreate)) return create.apply(this, args);
    return createSession(runtime, args[0], args[1]);
  };

  const { run } = Session.prototype;
  Session.prototype.run = async function guardedRun(...args): Promise<unknown> {
    if (this.config && isCalledByTransformers(guardedRun))
      fail(
        "UNSUPPORTED",
        "this model was loaded before warpsmith/transformers was imported, so onnxruntime has it. " +
          "Import warpsmith/transformers first, or load the model again",
      );
    return run.apply(this, args);
  };
}
