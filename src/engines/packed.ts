import { product } from "../core/integers.js";
import { denseStrides, reshapeStrides, type Shape } from "../core/shapes.js";
import type { Planner } from "../runtime/plan/planner.js";
import type { View } from "../runtime/plan/view.js";
import { scratchCopy } from "./map/index.js";

/** Copies a view into the workspace, contiguously, and gives the copy another shape. */
export function packed(planner: Planner, view: View, shape: Shape): View {
  return scratchCopy(planner, view, view.dtype).restride(shape, denseStrides(shape));
}

/** Flattens all axes but the last into rows. It copies the tensor if no view has that shape. */
export function asMatrix(planner: Planner, view: View): View {
  const shape = [product(view.shape.slice(0, -1)), view.shape[view.rank - 1]];
  const strides = reshapeStrides(view, shape);
  return strides ? view.restride(shape, strides) : packed(planner, view, shape);
}
