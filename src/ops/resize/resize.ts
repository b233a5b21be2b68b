import { checkBoolean, checkChoice, checkNumber, checkPerAxis, MAX_INT32 } from "../../core/check.js";
import { fail, show } from "../../core/errors.js";
import { checkShape, type Shape } from "../../core/shapes.js";
import { checkReal, type OutOption, type PerAxis } from "../../engines/checks.js";
import { planWindows } from "../../engines/window/index.js";
import { backwardResult, forwardResult, type InputShapeOption, spatialSizes } from "../../engines/window/results.js";
import { defineOperator, type Tensor } from "../../runtime/operator/index.js";
import { isNearest, RADII, type ResizeMode, resizeBackwardFormula, resizeFormula } from "./formulas.js";
import { blendingWindows, nearestWindows, type ResizedAxis } from "./windows.js";

export interface ResizeOptions extends OutOption {
  /** The sizes of the result's spatial axes. Give this or `scale`. */
  readonly size?: PerAxis;
  /** An axis of n cells gets floor(n × scale) positions, which lie exactly 1 / scale cells apart. */
  readonly scale?: PerAxis;
  /** Default `"nearest"`. `"bilinear"` is linear along each of one to three axes, and `"bicubic"` takes one or two. */
  readonly mode?: ResizeMode;
  /** Lines up the centres of the corner cells, and not their outer edges. Not for the nearest modes. */
  readonly alignCorners?: boolean;
  /** Widens the filter along the axes that shrink, so that every cell counts. Not for the nearest modes. */
  readonly antialias?: boolean;
}

/** Without `size` and `scale`, the sizes are those of `gradOutput`. */
export interface ResizeBackwardOptions extends ResizeOptions, InputShapeOption {}

const MODES = ["nearest", "nearest-exact", "bilinear", "bicubic"] as const;
const OPTIONS = ["size", "scale", "mode", "alignCorners", "antialias", "out"] as const;

function checkAxes(sizes: Shape, size: unknown, scale?: PerAxis): ResizedAxis[] {
  if (scale === undefined)
    return checkPerAxis("size", size, sizes.length, 1).map((positions, axis) => ({ size: sizes[axis], positions }));
  if (size !== undefined) fail("INVALID_ARGUMENT", "size and scale each fix the result's shape, so give only one");
  if (Array.isArray(scale) && scale.length !== sizes.length)
    fail(
      "INVALID_ARGUMENT",
      `scale must be a number, or ${sizes.length} of them (one per spatial axis), got ${show(scale)}`,
    );
  return sizes.map((cells, axis) => {
    const factor = checkNumber("scale", Array.isArray(scale) ? scale[axis] : scale, 0);
    const positions = Math.floor(cells * factor);
    if (positions < 1 || positions > MAX_INT32)
      fail(
        "INVALID_ARGUMENT",
        `scale must make 1 to 2^31 − 1 cells of the ${cells} along spatial axis ${axis}, got ${factor}`,
      );
    return { size: cells, positions, scale: factor };
  });
}

function checkResize(name: string, shape: Shape, size: unknown, options: Omit<ResizeOptions, "size" | "out">) {
  const asked = checkChoice<ResizeMode>("mode", options.mode ?? "nearest", MODES);
  const [alignCorners, antialias] = (["alignCorners", "antialias"] as const).map((key) => {
    const isSet = checkBoolean(key, options[key] ?? false);
    if (isSet && isNearest(asked))
      fail("INVALID_ARGUMENT", `${key} is for the modes "bilinear" and "bicubic", not ${show(asked)}`);
    return isSet;
  });
  // With these, PyTorch leaves alone an axis to which the scale adds no cell.
  const axes = checkAxes(spatialSizes(name, shape), size, options.scale).map((axis) =>
    axis.size === axis.positions && (asked === "bilinear" || antialias) ? { ...axis, scale: 1 } : axis,
  );
  if (asked === "bicubic" && axes.length > 2)
    fail("UNSUPPORTED", `mode "bicubic" takes one or two spatial axes, got three`);
  // A copy must not multiply an infinite neighbour by zero.
  const isCopy = axes.every(({ size, positions, scale = 1 }) => size === positions && scale === 1);
  const mode = isCopy ? "nearest" : asked;
  const windows = axes.map((axis) =>
    isNearest(mode)
      ? nearestWindows(axis, mode === "nearest-exact")
      : blendingWindows(axis, RADII[mode], alignCorners, antialias),
  );
  const drifts = !isNearest(mode) && windows.some(({ ratio }) => ratio !== 0);
  return { sampling: { mode, antialias: antialias && !isCopy, drifts }, windows };
}

/**
 * Resamples `[N, C, ...spatial]` to `size` or by `scale`, as PyTorch's `interpolate` does.
 *
 * @example
 * const doubled = resize(x, { size: [128, 128], mode: "bilinear" });
 */
export const resize: (x: Tensor, options: ResizeOptions) => Tensor = defineOperator({
  name: "resize",
  parameters: ["x"],
  options: OPTIONS,
  infer(results, x, options) {
    const { sampling, windows } = checkResize("x", checkReal("x", x).shape, options.size, options);
    return { result: forwardResult(results, x, windows, options.out), x, sampling, windows };
  },
  plan: (planner, { result, x, sampling, windows }) =>
    planWindows(planner, resizeFormula(sampling), windows, [result], [x]),
  examples: [
    "2x3x7x9 size=11,5",
    "2x16x7x9:channels-last size=11,5 mode=bilinear",
    "2x3x7x9 size=5,13 mode=bicubic alignCorners=true",
    "2x3x17x9 scale=0.3 mode=bilinear antialias=true",
  ],
  workloads: [{ call: "32x64x56x56:channels-last size=112,112 mode=bilinear" }],
});

/**
 * The gradient of the input of `resize` with the same options.
 *
 * @example
 * const gradInput = resizeBackward(gradOutput, { inputShape: x.shape, mode: "bilinear" });
 */
export const resizeBackward: (gradOutput: Tensor, options: ResizeBackwardOptions) => Tensor = defineOperator({
  name: "resizeBackward",
  parameters: ["gradOutput"],
  options: ["inputShape", ...OPTIONS],
  infer(results, gradOutput, options) {
    const given = spatialSizes("gradOutput", checkReal("gradOutput", gradOutput).shape);
    const shape = checkShape("inputShape", options.inputShape);
    if (shape.length !== gradOutput.rank)
      fail("INVALID_SHAPE", `inputShape must have ${gradOutput.rank} axes, like gradOutput, got ${shape.length}`);
    const size = options.size ?? (options.scale === undefined ? given : undefined);
    const { sampling, windows } = checkResize("inputShape", shape, size, options);
    const result = backwardResult(results, shape, windows, { gradOutput, out: options.out });
    return { result, gradOutput, sampling, windows };
  },
  plan: (planner, { result, gradOutput, sampling, windows }) =>
    planWindows(planner, resizeBackwardFormula(sampling), windows, [result], [gradOutput]),
  examples: [
    "2x3x11x5 inputShape=2x3x7x9",
    "2x16x11x5:channels-last inputShape=2x16x7x9 mode=bilinear",
    "2x3x13 inputShape=2x3x9 mode=bicubic alignCorners=true",
  ],
});
