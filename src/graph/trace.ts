import { within } from "../core/errors.js";
import { bind } from "./bind.js";
import { Executor } from "./executor.js";
import type { Dataflow } from "./ir.js";
import { printGraph } from "./print.js";
import { traceFunction } from "./tracer.js";

/** What a function computes, from `trace`. It owns no device memory. */
export class TracedGraph<Inputs extends unknown[] = unknown[], Result = unknown> {
  readonly #executor: Executor;

  /** @internal */
  constructor(
    /** @internal */
    readonly dataflow: Dataflow,
  ) {
    this.#executor = new Executor(dataflow.nodes, dataflow.result);
  }

  /**
   * Gives what the function would, bit for bit. The inputs must have the dtypes, shapes and plain data of those that
   * were traced. Each temporary is freed after its last use.
   */
  run(...inputs: Inputs): Result {
    return this.#executor.run(within("run", () => bind(this.dataflow, inputs))) as Result;
  }

  /** A listing, with one line for each call. */
  toString(): string {
    return printGraph(this.dataflow, this.dataflow.constants.keys());
  }

  [Symbol.for("nodejs.util.inspect.custom")](): string {
    return this.toString();
  }
}

/**
 * Calls `fn` once, on placeholders with the dtypes and shapes of `inputs`, and records its calls as a dataflow graph.
 * Nothing is planned, allocated or run.
 *
 * @example
 * const graph = trace((x) => softmax(linear(x, weight)), x);
 * console.log(graph);
 * const y = graph.run(x);
 */
export function trace<Inputs extends unknown[], Result>(
  fn: (...inputs: Inputs) => Result,
  ...inputs: Inputs
): TracedGraph<Inputs, Result> {
  return new TracedGraph(traceFunction("trace", fn as (...inputs: unknown[]) => unknown, inputs));
}
