// `#internal/engines`, for tests and benchmarks. To reach another name of `src/engines`, add it here and build.
export { checkStage } from "../../src/engines/epilogue.js";
export { denseOperand } from "../../src/engines/gemm/index.js";
export { toProblem } from "../../src/engines/gemm/problem.js";
export { fmaGemm } from "../../src/engines/gemm/sm80/algorithms.js";
export { hostOf } from "../../src/engines/host.js";
export { hostNoise } from "../../src/engines/map/host-noise.js";
export { planMap } from "../../src/engines/map/index.js";
