import { type Algorithm, defineAlgorithm, solve } from "../../../runtime/plan/algorithm.js";
import type { Planner } from "../../../runtime/plan/planner.js";
import type { FilterGradientProblem } from "../problem.js";
import { winogradFilterGradient } from "../winograd/filter-gradient.js";
import { gpuDepthwise } from "./depthwise-gpu.js";
import { hostDepthwise } from "./depthwise-host.js";
import { implicitGemm, pointwise } from "./implicit-gemm.js";
import { withPartialSums } from "./partials.js";

const AUTOMATIC: readonly Algorithm<FilterGradientProblem>[] = [
  defineAlgorithm("conv-filter/pointwise", "any", withPartialSums(pointwise)),
  defineAlgorithm("conv-filter/depthwise", "gpu", withPartialSums(gpuDepthwise)),
  defineAlgorithm("conv-filter/host-depthwise", "cpu", withPartialSums(hostDepthwise)),
  defineAlgorithm("conv-filter/implicit-gemm", "any", withPartialSums(implicitGemm)),
];
const NAMED = [...AUTOMATIC, winogradFilterGradient];

export function planFilterGradient(problem: FilterGradientProblem, planner: Planner, forced: string): void {
  if (problem.output.count > 0) solve(forced === "auto" ? AUTOMATIC : NAMED, problem, planner, forced);
}
