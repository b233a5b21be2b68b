// The kernels that multiply by weights as they are stored, unpacking them in registers.
import type { Algorithm } from "../../../runtime/plan/algorithm.js";
import { SKINNY_ALGORITHMS } from "./gpu/skinny.js";
import { TILED_ALGORITHMS } from "./gpu/tiled.js";
import { HOST_ALGORITHMS } from "./host/algorithms.js";
import type { LayerProblem } from "./problem.js";

export const UNPACKING_ALGORITHMS: readonly Algorithm<LayerProblem>[] = [
  ...SKINNY_ALGORITHMS,
  ...TILED_ALGORITHMS,
  ...HOST_ALGORITHMS,
];
