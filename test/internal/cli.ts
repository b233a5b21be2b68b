// `#internal/cli`, for tests and benchmarks. To reach another name of `src/cli`, add it here and build.
export { CALLS } from "../../src/cli/doctor/calls.js";
export { check } from "../../src/cli/doctor/checks.js";
export { EXAMPLES } from "../../src/cli/problems/examples.js";
export { OPERATOR_NAMES, parseProblem } from "../../src/cli/problems/index.js";
export { realize } from "../../src/cli/problems/tensors.js";
export { parseNamed, parsePositional } from "../../src/cli/problems/words.js";
export { callSubject } from "../../src/cli/subjects/call.js";
export { ptxSubject } from "../../src/cli/subjects/ptx-file.js";
export { DEFAULT_SUITES, SUITES } from "../../src/cli/tune/suites.js";
