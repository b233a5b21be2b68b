// `#internal/cli`, for tests and benchmarks. To reach another name of `src/cli`, add it here and build.
export { outputsByEachAlgorithm } from "../../src/cli/doctor/alternatives.js";
export { check, hasPassed, worstError } from "../../src/cli/doctor/checks.js";
export { checkModel } from "../../src/cli/doctor/model.js";
export { DEFINITIONS, EXAMPLES, parseProblem, resultsOf, WORKLOADS } from "../../src/cli/problems/index.js";
export { modelPage } from "../../src/cli/report/model/page.js";
export { modelText } from "../../src/cli/report/model/text.js";
export { callSubject } from "../../src/cli/subjects/call.js";
export { feedsFrom } from "../../src/cli/subjects/model-inputs.js";
export { ptxSubject } from "../../src/cli/subjects/ptx-file.js";
export { parseTarget } from "../../src/cli/target.js";
export { callsOfSuite, DEFAULT_SUITES, SUITES } from "../../src/cli/tune/suites.js";
