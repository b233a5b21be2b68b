// In these kernels a "row" is a row of activations, and a "line" is a row of the weights: one output channel.

import type { Real } from "../../../core/arithmetic.js";
import type { Precision } from "../../../core/dtypes.js";
import { range } from "../../../core/integers.js";
import type { WeightFormat } from "../../../core/weight-format.js";
import { type Activation, applyActivation } from "../../../engines/activation.js";
import type { LayerPrecisionOption } from "../../../engines/checks.js";
import { type Result, resultArguments, resultParams, resultSpec } from "../../../engines/gemm/result.js";
import { u32 } from "../../../kernel.js";
import type { View } from "../../../runtime/plan/view.js";
import { bytesFor, type Packed, planeArguments, planeParams } from "../unpack/planes.js";
import { type Routing, routingOf } from "./routing.js";

/**
 * result[m, n] = Σₖ x[m, k] × weights[n, k], or with two matrices activation(first product) × second product. A
 * precision of "f32" forbids rounding either the activations or the unpacked weights.
 */
export interface LayerProblem extends Routing, LayerPrecisionOption {
  /** `[...rows, k]`. */
  readonly x: View;
  /** Both have one format. With routing, each is a stack `[experts, n, k]`. */
  readonly matrices: readonly Packed[];
  /** One float that multiplies every weight. Only the host kernels take it. */
  readonly globalScale?: View;
  /** The activation, where there are two matrices. */
  readonly gate?: Activation;
  readonly result: Result;
  readonly m: number;
  readonly n: number;
  readonly k: number;
}

/** The parameters that the unpacking kernels share, on both back ends. */
export function layerParams(format: WeightFormat, spec: LayerSpec, precision: Precision) {
  const matrices = range(spec.matrices).map(() => planeParams(format));
  return { matrices, result: resultParams(spec.result, precision), m: u32, n: u32, k: u32 };
}

export function layerArguments({ matrices, result, m, n, k }: LayerProblem) {
  return { matrices: matrices.map(planeArguments), result: resultArguments(result), m, n, k };
}

/** What all those kernels are specialised on. */
export function layerSpec(problem: LayerProblem) {
  const { matrices, gate, result } = problem;
  return { matrices: matrices.length, gate, routing: routingOf(problem), result: resultSpec(result) };
}

export type LayerSpec = ReturnType<typeof layerSpec>;

export function applyGate<V extends Real<V>>(activation: Activation | undefined, [first, second]: readonly V[]): V {
  return second ? applyActivation(activation, first).mul(second) : first;
}

export function weightBytes({ matrices, n, k }: LayerProblem): number {
  return bytesFor(matrices[0].format, matrices.length * n * k).reduce((a, b) => a + b);
}
