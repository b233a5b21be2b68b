import type { View } from "../../../runtime/plan/view.js";
import type { Geometry } from "../geometry.js";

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
