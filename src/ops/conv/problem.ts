import type { Epilogue } from "../../engines/epilogue.js";
import type { View } from "../../runtime/plan/view.js";
import type { Geometry } from "./geometry.js";

/**
 * A data gradient is posed as forward problems, so an algorithm must also take a weight with negative strides, a
 * negative `before`, an output that is any view, and windows that reach past the input, where it counts as zero.
 */
export interface ConvProblem {
  readonly geometry: Geometry;
  /** `[N, C, ...spatial]`, `[K, C / groups, ...taps]` and `[N, K, ...spatial]`, with any strides. */
  readonly x: View;
  readonly weight: View;
  readonly output: View;
  /** The epilogue's per-channel tensors are `[K]`, and its addend is shaped like the output. */
  readonly epilogue: Epilogue;
  readonly allowTf32: boolean;
}

/** The gradient of the weight, for the forward convolution that `geometry` describes. */
export interface FilterGradientProblem {
  readonly geometry: Geometry;
  readonly x: View;
  readonly gradOutput: View;
  /** Shaped like the weight. */
  readonly output: View;
  readonly allowTf32: boolean;
}

/** The gradient of the input, for the forward convolution that `geometry` describes. */
export interface DataGradientProblem {
  readonly geometry: Geometry;
  readonly gradOutput: View;
  /** As the forward convolution takes it. */
  readonly weight: View;
  /** Shaped like the forward convolution's input. */
  readonly output: View;
  /** One value for each of the output's channels. */
  readonly bias?: View;
  readonly allowTf32: boolean;
}
