// `#internal/graph`, for tests and benchmarks. To reach another name of `src/graph`, add it here and build.
export { planArena } from "../../src/graph/arena.js";
export { Compiler } from "../../src/graph/compiler.js";
export { Instance } from "../../src/graph/instance.js";
export { compileWith } from "../../src/graph/jit.js";
export { PASSES } from "../../src/graph/passes/index.js";
export { printNode } from "../../src/graph/print.js";
export { schedule } from "../../src/graph/schedule.js";
