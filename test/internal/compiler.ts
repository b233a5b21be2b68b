// `#internal/compiler`, for tests and benchmarks. To reach another name of `src/compiler`, add it here and build.
export { Kernel } from "../../src/compiler/dsl/kernel.js";
export { Builder } from "../../src/compiler/host/builder.js";
export {
  HostInt,
  HostWords,
  hostKernel,
  IntVariable,
  lanesOf,
  loop,
  scratch,
  sumEach,
  sweep,
  transpose,
  VectorVariable,
  when,
} from "../../src/compiler/host/index.js";
export { allocate } from "../../src/compiler/host/register-allocator.js";
export { atMostEightLanes, avx512Target } from "../../src/compiler/host/targets.js";
export { queryStub, withWindowsEntry } from "../../src/compiler/host/x64/stubs.js";
export { instructionsOf, staticSharedBytes } from "../../src/compiler/ptx/analysis.js";
export { GPUS } from "../../src/compiler/ptx/gpus.js";
export { byteSize, packVariables } from "../../src/compiler/ptx/model.js";
export { parsePtx } from "../../src/compiler/ptx/parser.js";
export { printModule } from "../../src/compiler/ptx/printer.js";
export { archOf, isaOfCuda, TARGETS, targetForArch } from "../../src/compiler/ptx/targets.js";
