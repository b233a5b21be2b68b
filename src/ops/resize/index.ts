import { checkBoolean, checkChoice, checkOptions, checkPerAxis } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { gcd } from "../../core/integers.js";
import { checkShape, type Shape, sameShape } from "../../core/shapes.js";
import { checkReal, type OutOption, type PerAxis } from "../../engines/checks.js";
import { planWindows, type Windows } from "../../engines/window/index.js";
import { backwardResult, forwardResult, type InputShapeOption, spatialSizes } from "../../engines/window/results.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { RADII, type ResizeMode, resizeBackwardFormula, resizeFormula } from "./formulas.js";

export interface ResizeOptions extends OutOption {
  /** Of the result's spatial axes. */
  readonly size: PerAxis;
  /** Default `"nearest"`. `"bilinear"` is linear along each of one to three axes, and `"bicubic"` takes one or two. */
  readonly mode?: ResizeMode;
  /** Lines up the centres of the corner cells, and not their outer edges. Not for `"nearest"`. */
  readonly alignCorners?: boolean;
}

export interface ResizeBackwardOptions extends Omit<ResizeOptions, "size">, InputShapeOption {
  /** Default: that of `gradOutput`, which it must be. */
  readonly size?: PerAxis;
}

const inLowestTerms = (a: number, b: number): number[] => [a / gcd(a, b), b / gcd(a, b)];

function nearestWindows(size: number, positions: number): Windows {
  const [step, divisor] = inLowestTerms(size, positions);
  const ratio = Math.fround(size / positions);
  let isExact = true;
  for (let o = 0; isExact && o < positions; o++)
    isExact = Math.floor(Math.fround(Math.fround(o) * ratio)) === Math.floor((o * step) / divisor);
  // Otherwise the windows widen by what three roundings to f32 can be off.
  const slack = isExact ? 0 : Math.ceil(size * divisor * 2 ** -22);
  return { step, begin: -slack, end: divisor + slack, divisor, size, positions, ratio };
}

/** Position o lies at (o × step + offset) / divisor among the cells. */
function blendingWindows(size: number, positions: number, radius: number, alignCorners: boolean): Windows {
  const [from, to] = inLowestTerms(size, positions);
  const [step, divisor, offset] =
    !alignCorners || size === 1
      ? [2 * from, 2 * to, from - to]
      : positions === 1
        ? [1, 1, 0]
        : [...inLowestTerms(size - 1, positions - 1), 0];
  return {
    step,
    begin: offset - (radius - 1) * divisor,
    end: offset + (radius + 1) * divisor,
    divisor,
    size,
    positions,
  };
}

function checkResize(name: string, shape: Shape, size: unknown, options: Omit<ResizeOptions, "size" | "out">) {
  const sizes = spatialSizes(name, shape);
  const wanted = checkPerAxis("size", size, sizes.length, 1);
  const asked = checkChoice<ResizeMode>("mode", options.mode ?? "nearest", ["nearest", "bilinear", "bicubic"]);
  const alignCorners = checkBoolean("alignCorners", options.alignCorners ?? false);
  if (alignCorners && asked === "nearest")
    fail("INVALID_ARGUMENT", `alignCorners is for the modes "bilinear" and "bicubic", not "nearest"`);
  if (asked === "bicubic" && sizes.length > 2)
    fail("UNSUPPORTED", `mode "bicubic" takes one or two spatial axes, got three`);
  // A copy must not multiply an infinite neighbour by zero.
  const mode = sameShape(sizes, wanted) ? "nearest" : asked;
  const windows = sizes.map((cells, axis) =>
    mode === "nearest"
      ? nearestWindows(cells, wanted[axis])
      : blendingWindows(cells, wanted[axis], RADII[mode], alignCorners),
  );
  return { mode, windows };
}

const run = operator("resize", ["x"], (planner, x: View, options: Planned<ResizeOptions>) => {
  const { size, out } = checkOptions("the options", options, ["size", "mode", "alignCorners", "out"]);
  const { mode, windows } = checkResize("x", checkReal("x", x).shape, size, options);
  const result = forwardResult(planner, x, windows, out);
  planWindows(planner, resizeFormula(mode), "forward", windows, { inputs: [x], outputs: [result] });
  return result;
});

/**
 * Resamples `[N, C, ...spatial]` to `size`, as PyTorch's `interpolate` does without antialiasing.
 *
 * @example
 * const doubled = resize(x, { size: [128, 128], mode: "bilinear" });
 */
export function resize(x: Tensor, options: ResizeOptions): Tensor {
  return run(x, options);
}

const runBackward = operator(
  "resizeBackward",
  ["gradOutput"],
  (planner, gradOutput: View, options: Planned<ResizeBackwardOptions>) => {
    const { inputShape, size, out } = checkOptions("the options", options, [
      "inputShape",
      "size",
      "mode",
      "alignCorners",
      "out",
    ]);
    const shape = checkShape("inputShape", inputShape);
    const given = spatialSizes("gradOutput", gradOutput.shape);
    if (shape.length !== gradOutput.rank)
      fail("INVALID_SHAPE", `inputShape must have ${gradOutput.rank} axes, like gradOutput, got ${shape.length}`);
    const { mode, windows } = checkResize("inputShape", shape, size ?? given, options);
    const result = backwardResult(planner, shape, windows, { gradOutput, out });
    planWindows(planner, resizeBackwardFormula(mode), "backward", windows, { inputs: [gradOutput], outputs: [result] });
    return result;
  },
);

/**
 * The gradient of the input of `resize` with the same options.
 *
 * @example
 * const gradInput = resizeBackward(gradOutput, { inputShape: x.shape, mode: "bilinear" });
 */
export function resizeBackward(gradOutput: Tensor, options: ResizeBackwardOptions): Tensor {
  return runBackward(gradOutput, options);
}
