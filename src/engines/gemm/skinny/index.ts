import type { Algorithm } from "../../../runtime/plan/algorithm.js";
import { hostProduct } from "../host/algorithm.js";
import type { MatrixProblem } from "../problem.js";
import { GPU_ALGORITHMS, tiledGpuCost } from "./gpu/algorithms.js";
import { HOST_ALGORITHMS, tiledHostCost } from "./host/algorithms.js";
import { skinnyObstacle, toSkinny } from "./problem.js";

function onTurnedProblem(algorithm: Algorithm<MatrixProblem>): Algorithm<MatrixProblem> {
  return {
    name: algorithm.name,
    obstacle(problem, hardware) {
      const skinny = toSkinny(problem);
      return skinnyObstacle(skinny) ?? algorithm.obstacle(skinny, hardware);
    },
    cost: (problem, hardware) => algorithm.cost(toSkinny(problem), hardware),
    plan: (problem, planner) => algorithm.plan(toSkinny(problem), planner),
  };
}

export const SKINNY_ALGORITHMS: readonly Algorithm<MatrixProblem>[] = [...GPU_ALGORITHMS, ...HOST_ALGORITHMS].map(
  onTurnedProblem,
);

/** The tiled kernels' costs count arithmetic alone. Beside a skinny kernel they must pay for reading the matrix too. */
export function withReadingCost(tiled: Algorithm<MatrixProblem>): Algorithm<MatrixProblem> {
  return {
    ...tiled,
    cost(problem, hardware) {
      const skinny = toSkinny(problem);
      const cost = tiled.cost(problem, hardware);
      if (skinnyObstacle(skinny)) return cost;
      return (tiled === hostProduct ? tiledHostCost : tiledGpuCost)(skinny, hardware, cost);
    },
  };
}
