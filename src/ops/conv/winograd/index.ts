import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import type { ConvProblem, FilterGradientProblem } from "../problem.js";
import { filterGradient, filterGradientSchemes } from "./filter-gradient.js";
import { forward, forwardSchemes } from "./forward.js";
import { F2 } from "./matrices.js";
import { winograd } from "./pipeline.js";

/** Each output of F(2×2) is made of its own window alone. In F(4×4) the rest of the tile only cancels. */
export const winogradF2: Algorithm<ConvProblem> = defineAlgorithm(
  "conv/winograd-f2",
  "any",
  winograd(() => [F2], forward),
);
export const winogradAnyTile: Algorithm<ConvProblem> = defineAlgorithm(
  "conv/winograd",
  "any",
  winograd(forwardSchemes, forward),
);
/** With either tile, a tap's gradient takes in cells that the tap never reads, which only cancel. */
export const winogradFilterGradient: Algorithm<FilterGradientProblem> = defineAlgorithm(
  "conv-filter/winograd",
  "any",
  winograd(filterGradientSchemes, filterGradient),
);
