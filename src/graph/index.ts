// The public part of the graph. It is loaded when it is first called.
export { type TracedGraph, trace } from "./trace.js";
