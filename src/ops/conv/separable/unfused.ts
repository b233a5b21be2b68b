import { streamingCost } from "../../../engines/gpu.js";
import { hostStreamingCost } from "../../../engines/host.js";
import { bytesOf } from "../../../engines/views.js";
import { type Algorithm, defineAlgorithm, leastCost, solve } from "../../../runtime/plan/algorithm.js";
import { DIRECT } from "../direct/index.js";
import { intermediateSpec, type SeparableProblem, stagesOf } from "./problem.js";

/** Two direct convolutions, with the intermediate in the workspace. */
export const unfused: Algorithm<SeparableProblem> = defineAlgorithm("separable/unfused", "any", {
  name: "unfused",
  cost(problem, hardware) {
    const stages = stagesOf(problem);
    const [first, second] = stages.map((stage) => leastCost(DIRECT, stage, hardware));
    // A product's cost counts only its arithmetic, and a pointwise one often waits for memory instead.
    const bytes = bytesOf([stages[1].x, stages[1].output]);
    return hardware.host
      ? first + second + hostStreamingCost(hardware, bytesOf([stages[1].x]))
      : first + Math.max(second, streamingCost(hardware, bytes));
  },
  plan(problem, planner) {
    for (const stage of stagesOf(problem, planner.scratch(intermediateSpec(problem.depthwise))))
      solve(DIRECT, stage, planner);
  },
});
