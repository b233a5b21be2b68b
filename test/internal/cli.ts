// `#internal/cli`, for tests and benchmarks. To reach another name of `src/cli`, add it here and build.
export { outputsByEachAlgorithm } from "../../src/cli/doctor/alternatives.js";
export { check, hasPassed, worstError } from "../../src/cli/doctor/checks.js";
export { DEFINITIONS, EXAMPLES, parseProblem, resultsOf, WORKLOADS } from "../../src/cli/problems/index.js";
export { callSubject } from "../../src/cli/subjects/call.js";
export { ptxSubject } from "../../src/cli/subjects/ptx-file.js";
export { callsOfSuite, DEFAULT_SUITES, SUITES } from "../../src/cli/tune/suites.js";
