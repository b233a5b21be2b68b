import type { Algorithm } from "../../runtime/plan/algorithm.js";
import { DIRECT } from "./direct/index.js";
import { fft } from "./fft/index.js";
import { im2col } from "./im2col/index.js";
import { implicitGemm, splitImplicitGemm } from "./implicit-gemm.js";
import type { ConvProblem } from "./problem.js";
import { winogradAnyTile, winogradF2 } from "./winograd/forward.js";

export const ALGORITHM_NAMES = ["auto", "direct", "implicit-gemm", "im2col", "winograd", "fft"] as const;
export type ConvAlgorithm = (typeof ALGORITHM_NAMES)[number];

const PLAIN_SUMS = [...DIRECT, implicitGemm, splitImplicitGemm, im2col];

/** With these algorithms an output depends only on its window, and is NaN or infinite just where the plain sum is. */
export const AUTOMATIC_ALGORITHMS: readonly Algorithm<ConvProblem>[] = [...PLAIN_SUMS, winogradF2];
export const NAMED_ALGORITHMS: readonly Algorithm<ConvProblem>[] = [...PLAIN_SUMS, winogradAnyTile, fft];

export function forwardAlgorithms(asked: ConvAlgorithm): readonly Algorithm<ConvProblem>[] {
  return asked === "auto" ? AUTOMATIC_ALGORITHMS : NAMED_ALGORITHMS;
}
