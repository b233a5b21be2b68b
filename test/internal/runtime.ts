// `#internal/runtime`, for tests and benchmarks. To reach another name of `src/runtime`, add it here and build.
export { inBackground, prepareBackground, uninterrupted } from "../../src/runtime/background.js";
export { Device } from "../../src/runtime/device.js";
export { bindCall, inferCall } from "../../src/runtime/operator/call.js";
export { defineOperator, Operator } from "../../src/runtime/operator/define.js";
export { LOADED_ALGORITHMS, solve, unknownExclusions } from "../../src/runtime/plan/algorithm.js";
export { PlanCache } from "../../src/runtime/plan/cache.js";
export { runPlan } from "../../src/runtime/plan/run.js";
export { View } from "../../src/runtime/plan/view.js";
export { Tensor } from "../../src/runtime/tensor.js";
export { Choices } from "../../src/runtime/tuning/choices.js";
export { loadRecords, saveRecord } from "../../src/runtime/tuning/file.js";
export { TuningRecords, tuningFile } from "../../src/runtime/tuning/records.js";
export { candidateFor } from "../../src/runtime/tuning/search.js";
