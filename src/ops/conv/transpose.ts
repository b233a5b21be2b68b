// A transposed convolution is the data gradient of the convolution that would take its result back to its input.
import { checkInteger, checkPerAxis } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { type Shape, showShape } from "../../core/shapes.js";
import { checkPerChannel, type PerAxis } from "../../engines/checks.js";
import { defineOperator, type Tensor } from "../../runtime/operator/index.js";
import { planDataGradient } from "./backward-data/index.js";
import { checkGeometry, type Geometry, type GeometryOptions } from "./geometry.js";
import { checkOperands, inferShared, SHARED_OPTIONS, type SharedOptions } from "./options.js";

export interface ConvTransposeOptions extends SharedOptions {
  /** One value per output channel, in the input's dtype or f32. */
  readonly bias?: Tensor;
  /** Cells added at the end of each spatial axis: fewer than its stride or its dilation. Default 0. */
  readonly outputPadding?: PerAxis;
}

/** The total explicit padding of each axis, found by padding a single cell. */
function totalPadding(rank: number, { padding }: GeometryOptions): number[] {
  const cell = new Array<number>(rank + 2).fill(1);
  return checkGeometry(cell, cell, { padding }).axes.map(({ output }) => output - 1);
}

/** `x` is `[N, C, ...spatial]`, and `filter` is `[C, K / groups, ...taps]`. */
function checkTransposedGeometry(
  x: Shape,
  filter: Shape,
  options: GeometryOptions & { readonly outputPadding?: PerAxis },
): { geometry: Geometry; shape: Shape } {
  const rank = x.length - 2;
  const groups = checkInteger("groups", options.groups ?? 1, 1);
  const shapes = `x is ${showShape(x)} and the weight ${showShape(filter)}`;
  if (filter.length !== x.length || filter[0] !== x[1] || x[1] % groups !== 0) {
    fail(
      "INVALID_SHAPE",
      `the weight must be [C, K / groups, ...taps], with x's rank and its C channels, which must divide among ${groups} group(s), but ${shapes}`,
    );
  }
  const strides = checkPerAxis("stride", options.stride ?? 1, rank, 1);
  const dilations = checkPerAxis("dilation", options.dilation ?? 1, rank, 1);
  const extras = checkPerAxis("outputPadding", options.outputPadding ?? 0, rank, 0);
  const paddings = totalPadding(rank, options);
  const isSame = options.padding === "same";

  const sizes = strides.map((stride, axis) => {
    const size = x[axis + 2];
    const taps = filter[axis + 2];
    const dilation = dilations[axis];
    const extra = extras[axis];
    if (isSame && extra > 0)
      fail("INVALID_ARGUMENT", `padding "same" fixes the result's size, so outputPadding must be 0, got ${extra}`);
    if (extra >= Math.max(stride, dilation)) {
      fail(
        "INVALID_ARGUMENT",
        `along spatial axis ${axis} outputPadding must be less than the stride (${stride}) or the dilation (${dilation}), got ${extra}`,
      );
    }
    if (size === 0 || taps === 0) fail("INVALID_SHAPE", `spatial axis ${axis} must not be empty, but ${shapes}`);
    const unpadded = (size - 1) * stride + (taps - 1) * dilation + 1 + extra;
    if (unpadded <= paddings[axis]) {
      fail(
        "INVALID_SHAPE",
        `along spatial axis ${axis} the padding must leave some of the result's ${unpadded} cells, but takes ${paddings[axis]}: ${shapes}`,
      );
    }
    return isSame ? size * stride : unpadded - paddings[axis];
  });

  const shape = [x[0], groups * filter[1], ...sizes];
  const forward = checkGeometry(shape, filter, options);
  // An output padding of a stride or more leaves room for windows that x has no pixel for.
  const axes = forward.axes.map((axis, i) => ({ ...axis, output: x[i + 2] }));
  return { geometry: { ...forward, axes }, shape };
}

/**
 * Transposed convolution of `[N, C, ...spatial]` with `[C, K / groups, ...taps]`, in one to three dimensions. Padding
 * crops the result; `"same"` makes it `stride` times the input's size.
 *
 * @example
 * const doubled = convTranspose(x, weight, { stride: 2, padding: 1, outputPadding: 1, bias });
 */
export const convTranspose: (x: Tensor, weight: Tensor, options?: ConvTransposeOptions) => Tensor = defineOperator({
  name: "convTranspose",
  parameters: ["x", "weight"],
  options: ["bias", "outputPadding", ...SHARED_OPTIONS],
  infer(results, x, weight, options) {
    checkOperands("x", x, "weight", weight);
    const { geometry, shape } = checkTransposedGeometry(x.shape, weight.shape, options);
    const bias = options.bias === undefined ? undefined : checkPerChannel("bias", options.bias, shape[1], x.dtype);
    return { ...inferShared(results, options, shape, x), geometry, gradOutput: x, weight, bias };
  },
  plan: (planner, problem) => planDataGradient(problem, planner, problem.algorithm),
  examples: [
    "2x16x5x7:channels-last 16x8x2x2:channels-last stride=2",
    "2x4x5x3 4x3x3x3 stride=2 padding=1 outputPadding=1 groups=2 bias=@6",
    "1x8x5x7:channels-last 8x8x3x3 padding=same",
    "1x4x11 4x3x5 algorithm=fft",
  ],
  workloads: [{ call: "32x256x14x14:channels-last 256x128x4x4:channels-last stride=2 padding=1" }],
});
