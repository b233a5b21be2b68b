// The public part of the graph. It is loaded when it is first called.

export { type Compiled, jit, type RunAsyncOptions } from "./jit.js";
export { type TracedGraph, trace } from "./trace.js";
