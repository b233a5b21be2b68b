// The shapes and result tensors of operators on windows over `[N, C, ...spatial]`.

import { fail } from "../../core/errors.js";
import { checkShape, type Shape, showShape } from "../../core/shapes.js";
import type { Results, View } from "../../runtime/operator/index.js";
import { checkShaped } from "../checks.js";
import { resultLike } from "../results.js";
import type { Windows } from "./index.js";

export interface InputShapeOption {
  /** The shape of the forward operator's input. */
  readonly inputShape: Shape;
}

export function spatialSizes(name: string, shape: Shape): number[] {
  const sizes = shape.slice(2);
  if (sizes.length < 1 || sizes.length > 3)
    fail("INVALID_SHAPE", `${name} must be [N, C, ...spatial] with 1 to 3 spatial axes, got ${showShape(shape)}`);
  if (sizes.includes(0))
    fail("INVALID_SHAPE", `${name} must have cells along every spatial axis, got ${showShape(shape)}`);
  return sizes;
}

const outputShapeOf = (shape: Shape, windows: readonly Windows[]): Shape =>
  checkShape("the result", [...shape.slice(0, 2), ...windows.map(({ positions }) => positions)]);

export function forwardResult(results: Results, x: View, windows: readonly Windows[], out: unknown, name = "out") {
  return resultLike(results, x, out, { shape: outputShapeOf(x.shape, windows), name });
}

/** Checks `gradOutput`, and declares the gradient of an input of `shape`, with the dtype and layout of `like`. */
export function backwardResult(
  results: Results,
  shape: Shape,
  windows: readonly Windows[],
  { gradOutput, like = gradOutput, out }: { gradOutput: View; like?: View; out: unknown },
): View {
  checkShaped("gradOutput", gradOutput, outputShapeOf(shape, windows), "like the forward result");
  return resultLike(results, like, out, { shape });
}
