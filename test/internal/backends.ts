// `#internal/backends`, for tests and benchmarks. To reach another name of `src/backends`, add it here and build.
export type { Allocation, Backend } from "../../src/backends/backend.js";
export { nativeTargets } from "../../src/backends/cpu/detect.js";
export { install } from "../../src/backends/cpu/executable.js";
export { Heap, sharedHeap } from "../../src/backends/cpu/heap.js";
export { heapOffsetOf } from "../../src/backends/cpu/memory.js";
export { Pool } from "../../src/backends/cpu/pool.js";
export { Residency } from "../../src/backends/cpu/residency.js";
export { libraryNames } from "../../src/backends/cuda/symbols.js";
export { EmulatorBackend } from "../../src/backends/emulator/backend.js";
export { addressOf, koffi } from "../../src/backends/ffi.js";
export { cpuQuota } from "../../src/backends/system.js";
