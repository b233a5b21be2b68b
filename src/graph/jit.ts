import { publicFunction } from "../core/arity.js";
import { checkFunction, checkOptions } from "../core/check.js";
import { blame, fail, show, within } from "../core/errors.js";
import { formatBytes } from "../core/integers.js";
import { Compiler } from "./compiler.js";
import { printGraph } from "./print.js";

export interface RunAsyncOptions {
  /** Stops the run, which then rejects with the signal's reason. */
  readonly signal?: AbortSignal;
}

/** A function from `jit`. */
export interface Compiled<Inputs extends unknown[] = unknown[], Result = unknown> extends Disposable {
  (...inputs: Inputs): Result;
  /** The same call, while the event loop stays free. It takes its place among the device's other work at once. */
  runAsync(inputs: Inputs, options?: RunAsyncOptions): Promise<Result>;
  /** A listing of the optimised graph for these inputs, with the size of its arena. */
  explain(...inputs: Inputs): string;
  /** Frees the arena and the folded constants. Doing so twice is safe. */
  dispose(): void;
}

export function compileWith<Inputs extends unknown[], Result>(
  compiler: Compiler,
  fn: (...inputs: Inputs) => Result,
): Compiled<Inputs, Result> {
  const compiled = compiler.compile(checkFunction("fn", fn));
  const call = (...inputs: Inputs): Result => {
    try {
      return compiled.run(inputs);
    } catch (error) {
      return blame("jit", error);
    }
  };
  const runAsync = async (inputs: Inputs, options: RunAsyncOptions = {}): Promise<Result> => {
    if (!Array.isArray(inputs))
      fail("INVALID_ARGUMENT", `inputs must be an array of the function's arguments, got ${show(inputs)}`);
    const { signal } = checkOptions("the options", options, ["signal"]);
    if (signal !== undefined && !(signal instanceof AbortSignal))
      fail("INVALID_ARGUMENT", `signal must be an AbortSignal, got ${show(signal)}`);
    return compiled.runAsync(inputs, signal);
  };
  const explain = (...inputs: Inputs): string => {
    const explained = compiled.explain(inputs);
    if (!explained) return "no tensors";
    const { inputs: parameters, nodes, results, closedOver, folded } = explained.specialization.variant.graph;
    const used = new Set([...nodes.flatMap((node) => node.inputs), ...results]);
    const constants = [...closedOver.keys(), ...folded].filter((value) => used.has(value));
    return `${printGraph({ parameters, nodes, result: results }, constants)}\narena: ${formatBytes(explained.instance.memory.bytes)}`;
  };
  const dispose = (): void => compiler.dispose();
  return Object.assign(call, {
    runAsync: publicFunction("runAsync", 2, runAsync),
    explain: (...inputs: Inputs) => within("explain", () => explain(...inputs)),
    dispose,
    [Symbol.dispose]: dispose,
  });
}

/**
 * A function with the arguments and results of `fn`. It traces `fn` once for each shape of its inputs, optimises the
 * graph and replays it. A tensor that `fn` closes over counts as a constant until it is next written.
 *
 * @example
 * const layer = jit((x) => activate(add(matmul(x, weight), bias), "gelu"));
 * const y = layer(x);
 * const z = await layer.runAsync([x], { signal });
 */
export const jit = publicFunction("jit", 1, (fn: () => unknown) => compileWith(new Compiler(), fn)) as <
  Inputs extends unknown[],
  Result,
>(
  fn: (...inputs: Inputs) => Result,
) => Compiled<Inputs, Result>;
