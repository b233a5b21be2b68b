// Convolution straight from the input, with no matrix of patches in between.

import { type Algorithm, defineAlgorithm } from "../../../runtime/plan/algorithm.js";
import { isPointwise } from "../geometry.js";
import { implicitGemm } from "../implicit-gemm.js";
import type { ConvProblem } from "../problem.js";
import { gpuDirect } from "./gpu/algorithm.js";
import { hostDirect } from "./host/algorithm.js";
import { depthwiseStrips } from "./strips/algorithm.js";

/** The GEMM engine reads the input of a pointwise convolution in place. */
const pointwise: Algorithm<ConvProblem> = defineAlgorithm("conv/pointwise", "any", {
  ...implicitGemm,
  name: "direct",
  obstacle: ({ geometry }) => (isPointwise(geometry) ? undefined : "its pointwise form needs one tap and no padding"),
});

export const DIRECT: readonly Algorithm<ConvProblem>[] = [pointwise, hostDirect, gpuDirect, depthwiseStrips];
