// In these kernels a "row" is a row of activations, and a "line" is a row of the weights: one output channel.
import type { Real } from "../../../core/arithmetic.js";
import { type Activation, applyActivation } from "../../../engines/activation.js";
import type { Result } from "../../../engines/gemm/result.js";
import type { View } from "../../../runtime/plan/view.js";
import { bytesFor, type Packed } from "../unpack/planes.js";
import type { Routing } from "./routing.js";

/** result[m, n] = Σₖ x[m, k] × weights[n, k], or with two matrices activation(first product) × second product. */
export interface LayerProblem extends Routing {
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
  /** Neither the activations nor the unpacked weights may be rounded. */
  readonly isExact: boolean;
  readonly allowTf32: boolean;
  /** The activations may be rounded to 8 bits in each block. */
  readonly allowI8: boolean;
}

export function applyGate<V extends Real<V>>(activation: Activation | undefined, [first, second]: readonly V[]): V {
  return second ? applyActivation(activation, first).mul(second) : first;
}

export function weightBytes({ matrices, n, k }: LayerProblem): number {
  return bytesFor(matrices[0].format, matrices.length * n * k).reduce((a, b) => a + b);
}
