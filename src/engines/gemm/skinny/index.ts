import type { Algorithm } from "../../../runtime/plan/algorithm.js";
import { hostGemm } from "../host/algorithm.js";
import type { GemmProblem } from "../problem.js";
import { GPU_ALGORITHMS, tiledGpuCost } from "./gpu/algorithms.js";
import { HOST_ALGORITHMS, tiledHostCost } from "./host/algorithms.js";
import { skinnyObstacle, toSkinny } from "./problem.js";

function onSkinnyProblem(algorithm: Algorithm<GemmProblem>): Algorithm<GemmProblem> {
  return {
    ...algorithm,
    obstacle(problem, hardware) {
      const skinny = toSkinny(problem);
      return skinnyObstacle(skinny) ?? algorithm.obstacle(skinny, hardware);
    },
    cost: (problem, hardware) => algorithm.cost(toSkinny(problem), hardware),
    plan: (problem, planner) => algorithm.plan(toSkinny(problem), planner),
  };
}

export const SKINNY_ALGORITHMS: readonly Algorithm<GemmProblem>[] = [...GPU_ALGORITHMS, ...HOST_ALGORITHMS].map(
  onSkinnyProblem,
);

/** The tiled kernels' costs count arithmetic alone. Beside a skinny kernel they must pay for reading the matrix too. */
export function withReadingCost(tiled: Algorithm<GemmProblem>): Algorithm<GemmProblem> {
  return {
    ...tiled,
    cost(problem, hardware) {
      const skinny = toSkinny(problem);
      const cost = tiled.cost(problem, hardware);
      if (skinnyObstacle(skinny)) return cost;
      return (tiled === hostGemm ? tiledHostCost : tiledGpuCost)(skinny, hardware, cost);
    },
  };
}
