// `#internal/inspect`, for tests and benchmarks. To reach another name of `src/inspect`, add it here and build.
export { sample } from "../../src/inspect/counters/sampling.js";
export { percent } from "../../src/inspect/format.js";
export { inspect } from "../../src/inspect/index.js";
export { inspectModel } from "../../src/inspect/model/index.js";
export { occupancyOf } from "../../src/inspect/occupancy.js";
export { readMachineCode, tensorShare } from "../../src/inspect/static/machine-code.js";
export { rooflineOf, sumOf, totalsOf } from "../../src/inspect/totals.js";
