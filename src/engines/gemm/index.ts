// The GEMM engine. Matmul, linear layers and convolutions are all descriptions of operands for it.

import type { Hardware } from "../../backends/backend.js";
import { leastCost, obstacleOf, solve } from "../../runtime/plan/algorithm.js";
import type { Planner } from "../../runtime/plan/planner.js";
import { hostGemm } from "./host/algorithm.js";
import { type Product, toProblem } from "./problem.js";
import { GROUPED_HOST_ALGORITHMS } from "./skinny/host/algorithms.js";
import { SKINNY_ALGORITHMS, withReadingCost } from "./skinny/index.js";
import { fmaGemm, tensorCoreGemm } from "./sm80/algorithms.js";
import { hopperGemm } from "./sm90/algorithm.js";
import { withSplitK } from "./split-k.js";

export { type Axis, denseOperand, type Operand } from "./operand.js";
export type { Product };

const GPU_ALGORITHMS = [hopperGemm, tensorCoreGemm, fmaGemm];
const ALGORITHMS = [...GPU_ALGORITHMS, hostGemm];
const GROUPED_ALGORITHMS = [...GPU_ALGORITHMS, ...GROUPED_HOST_ALGORITHMS];
const SPLIT_ALGORITHMS = GPU_ALGORITHMS.map(withSplitK);
const DENSE_ALGORITHMS = [...SKINNY_ALGORITHMS, ...ALGORITHMS.map(withReadingCost), ...SPLIT_ALGORITHMS];

/** Uses the tiled kernels. They need no workspace unless the product has `groups`. */
export function planGemm(planner: Planner, product: Product): void {
  if (product.output.count > 0) solve(product.groups ? GROUPED_ALGORITHMS : ALGORITHMS, toProblem(product), planner);
}

/** Like `planGemm`, but the skinny and split-K kernels compete too. They may need workspace. */
export function planDenseGemm(planner: Planner, product: Omit<Product, "partDepth" | "groups" | "picks">): void {
  if (product.output.count > 0) solve(DENSE_ALGORITHMS, toProblem(product), planner);
}

/** Forces split-K, whose partial results go to the workspace. */
export function planSplitKGemm(planner: Planner, product: Product): void {
  solve(SPLIT_ALGORITHMS, toProblem(product), planner);
}

/** The cost is infinite if the product has enough tiles already, or if K is too short. */
export function splitKGemmCost(hardware: Hardware, product: Product): number {
  return product.output.count > 0 ? leastCost(SPLIT_ALGORITHMS, toProblem(product), hardware) : Infinity;
}

/** Why `planPickedGemm` cannot do a product, if so. */
export function pickedObstacle(hardware: Hardware, product: Product): string | undefined {
  const obstacles = SKINNY_ALGORITHMS.map((algorithm) => obstacleOf(algorithm, toProblem(product), hardware));
  return obstacles.includes(undefined) ? undefined : [...new Set(obstacles)].join("; ");
}

/** One row of A for each batch, times the matrix that `picks` names for it. */
export function planPickedGemm(planner: Planner, product: Product): void {
  if (product.output.count > 0) solve(SKINNY_ALGORITHMS, toProblem(product), planner);
}

/** What `planGemm` would cost, for algorithms that are built on it. */
export function gemmCost(hardware: Hardware, product: Product): number {
  return product.output.count > 0 ? leastCost(ALGORITHMS, toProblem(product), hardware) : 0;
}
