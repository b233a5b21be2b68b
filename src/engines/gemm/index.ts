// The matrix engine. Matmul, linear layers and convolutions are all descriptions of operands for it.

import type { Hardware } from "../../backends/backend.js";
import { leastCost, obstacleOf, solve } from "../../runtime/plan/algorithm.js";
import type { Planner } from "../../runtime/plan/planner.js";
import { hostProduct } from "./host/algorithm.js";
import { type Product, toProblem } from "./problem.js";
import { GROUPED_HOST_ALGORITHMS } from "./skinny/host/algorithms.js";
import { SKINNY_ALGORITHMS, withReadingCost } from "./skinny/index.js";
import { fmaProduct, tensorCoreProduct } from "./sm80/algorithms.js";
import { hopperProduct } from "./sm90/algorithm.js";
import { withSplitDepth } from "./split-k.js";

export { type Axis, denseOperand, type Operand } from "./operand.js";
export type { Product };

const GPU_ALGORITHMS = [hopperProduct, tensorCoreProduct, fmaProduct];
const ALGORITHMS = [...GPU_ALGORITHMS, hostProduct];
const GROUPED_ALGORITHMS = [...GPU_ALGORITHMS, ...GROUPED_HOST_ALGORITHMS];
const SPLIT_ALGORITHMS = GPU_ALGORITHMS.map(withSplitDepth);
const DENSE_ALGORITHMS = [...SKINNY_ALGORITHMS, ...ALGORITHMS.map(withReadingCost), ...SPLIT_ALGORITHMS];

/** Takes no workspace without `groups`, so an algorithm that is built on it needs none but its own. */
export function planProduct(planner: Planner, product: Product): void {
  if (product.output.count > 0) solve(product.groups ? GROUPED_ALGORITHMS : ALGORITHMS, toProblem(product), planner);
}

/** Also weighs the kernels for products with a short side or few tiles, which may split the depth and take workspace. */
export function planDenseProduct(planner: Planner, product: Omit<Product, "partDepth" | "groups" | "picks">): void {
  if (product.output.count > 0) solve(DENSE_ALGORITHMS, toProblem(product), planner);
}

/** Cuts the depth, and adds the parts up from the workspace. */
export function planSplitProduct(planner: Planner, product: Product): void {
  solve(SPLIT_ALGORITHMS, toProblem(product), planner);
}

/** Infinite where the product has tiles enough, or too short a depth. */
export function splitProductCost(hardware: Hardware, product: Product): number {
  return product.output.count > 0 ? leastCost(SPLIT_ALGORITHMS, toProblem(product), hardware) : Infinity;
}

/** Why `planPickedProduct` cannot do a product, if so. */
export function pickedObstacle(hardware: Hardware, product: Product): string | undefined {
  const obstacles = SKINNY_ALGORITHMS.map((algorithm) => obstacleOf(algorithm, toProblem(product), hardware));
  return obstacles.includes(undefined) ? undefined : obstacles[0];
}

/** One row of A for each batch, times the matrix that `picks` names for it. */
export function planPickedProduct(planner: Planner, product: Product): void {
  if (product.output.count > 0) solve(SKINNY_ALGORITHMS, toProblem(product), planner);
}

/** What `planProduct` would cost, for algorithms that are built on it. */
export function productCost(hardware: Hardware, product: Product): number {
  return product.output.count > 0 ? leastCost(ALGORITHMS, toProblem(product), hardware) : 0;
}
