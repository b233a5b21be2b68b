import { trace } from "./trace.js";

export class CompiledFunction<Inputs extends unknown[], Result> {
  constructor(private readonly fn: (...inputs: Inputs) => Result) {}

  async runAsync(inputs: Inputs, signal?: AbortSignal): Promise<Result> {
    signal?.throwIfAborted();
    return trace(this.fn, ...inputs).run(...inputs);
  }
}
