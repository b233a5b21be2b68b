import { checkBoolean, checkChoice, checkPerAxis } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { gcd } from "../../core/integers.js";
import { checkShape, type Shape, sameShape } from "../../core/shapes.js";
import { checkReal, type OutOption, type PerAxis } from "../../engines/checks.js";
import { planWindows, type Windows } from "../../engines/window/index.js";
import { backwardResult, forwardResult, type InputShapeOption, spatialSizes } from "../../engines/window/results.js";
import { defineOperator, type Tensor } from "../../runtime/operator/index.js";
import { RADII, type ResizeMode, resizeBackwardFormula, resizeFormula } from "./formulas.js";

export interface ResizeOptions extends OutOption {
  /** The sizes of the result's spatial axes. */
  readonly size: PerAxis;
  /** Default `"nearest"`. `"bilinear"` is linear along each of one to three axes, and `"bicubic"` takes one or two. */
  readonly mode?: ResizeMode;
  /** Lines up the centres of the corner cells, and not their outer edges. Not for `"nearest"`. */
  readonly alignCorners?: boolean;
}

export interface ResizeBackwardOptions extends Omit<ResizeOptions, "size">, InputShapeOption {
  /** If given, it must equal the spatial sizes of `gradOutput`. */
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
  const begin = offset - (radius - 1) * divisor;
  return { step, begin, end: begin + 2 * radius * divisor, divisor, size, positions };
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

/**
 * Resamples `[N, C, ...spatial]` to `size`, as PyTorch's `interpolate` does without antialiasing.
 *
 * @example
 * const doubled = resize(x, { size: [128, 128], mode: "bilinear" });
 */
export const resize: (x: Tensor, options: ResizeOptions) => Tensor = defineOperator({
  name: "resize",
  parameters: ["x"],
  options: ["size", "mode", "alignCorners", "out"],
  infer(results, x, options) {
    const { mode, windows } = checkResize("x", checkReal("x", x).shape, options.size, options);
    return { result: forwardResult(results, x, windows, options.out), x, mode, windows };
  },
  plan: (planner, { result, x, mode, windows }) => planWindows(planner, resizeFormula(mode), windows, [result], [x]),
  examples: [
    "2x3x7x9 size=11,5",
    "2x16x7x9:channels-last size=11,5 mode=bilinear",
    "2x3x7x9 size=5,13 mode=bicubic alignCorners=true",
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
  options: ["inputShape", "size", "mode", "alignCorners", "out"],
  infer(results, gradOutput, options) {
    const given = spatialSizes("gradOutput", checkReal("gradOutput", gradOutput).shape);
    const shape = checkShape("inputShape", options.inputShape);
    if (shape.length !== gradOutput.rank)
      fail("INVALID_SHAPE", `inputShape must have ${gradOutput.rank} axes, like gradOutput, got ${shape.length}`);
    const { mode, windows } = checkResize("inputShape", shape, options.size ?? given, options);
    const result = backwardResult(results, shape, windows, { gradOutput, out: options.out });
    return { result, gradOutput, mode, windows };
  },
  plan: (planner, { result, gradOutput, mode, windows }) =>
    planWindows(planner, resizeBackwardFormula(mode), windows, [result], [gradOutput]),
  examples: [
    "2x3x11x5 inputShape=2x3x7x9",
    "2x16x11x5:channels-last inputShape=2x16x7x9 mode=bilinear",
    "2x3x13 inputShape=2x3x9 mode=bicubic alignCorners=true",
  ],
});
