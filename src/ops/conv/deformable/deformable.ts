import { checkOptions, MAX_INT32 } from "../../../core/check.js";
import { precisionOf } from "../../../core/dtypes.js";
import { fail } from "../../../core/errors.js";
import { sameShape, showShape } from "../../../core/shapes.js";
import {
  checkAllowsTf32,
  checkReal,
  checkShaped,
  checkTyped,
  type OutOption,
  type PrecisionOption,
} from "../../../engines/checks.js";
import { checkStage, type StageOptions } from "../../../engines/epilogue.js";
import { resultLike } from "../../../engines/results.js";
import { defineOperator, type Planned, type Tensor, type View } from "../../../runtime/operator/index.js";
import { checkGeometry, GEOMETRY_OPTIONS, type GeometryOptions, outputShapeOf } from "../geometry.js";
import { CORNERS } from "./blend.js";
import { type DeformGradients, type DeformProblem, planDeformConv, planDeformConvBackward } from "./plan.js";

interface SamplingOptions extends GeometryOptions, PrecisionOption {
  /** `[N, offsetGroups × R × S, H', W']`, which scales each sample, as in version 2. */
  readonly mask?: Tensor;
}

export interface DeformConvOptions extends SamplingOptions, StageOptions, OutOption {}

export interface DeformConvGradients extends DeformGradients<Tensor> {}

export interface DeformConvBackwardOptions extends SamplingOptions {
  /** Tensors or views to write into. */
  readonly out?: Partial<DeformConvGradients>;
}

const SAMPLING_OPTIONS = [...GEOMETRY_OPTIONS, "mask", "precision", "out"] as const;

function checkProblem(x: View, offsets: View, weight: View, options: Planned<SamplingOptions>): DeformProblem {
  const { dtype, shape } = checkReal("x", x);
  if (x.rank !== 4) fail("INVALID_SHAPE", `x must be [N, C, H, W], got ${showShape(shape)}`);
  const geometry = checkGeometry(shape, checkTyped("weight", weight, [dtype]).shape, options);
  const taps = weight.shape[2] * weight.shape[3];
  const outputShape = outputShapeOf(geometry);
  const offsetGroups = checkTyped("offsets", offsets, [dtype, "f32"]).shape[1] / (2 * taps);
  if (
    !Number.isInteger(offsetGroups) ||
    shape[1] % offsetGroups !== 0 ||
    !sameShape(offsets.shape, outputShape.with(1, offsets.shape[1]))
  ) {
    const wanted = `[${shape[0]}, ${2 * taps} × offsetGroups, ${outputShape.slice(2).join(", ")}]`;
    fail(
      "INVALID_SHAPE",
      `offsets must be ${wanted}, where the groups divide the ${shape[1]} channels, got ${showShape(offsets.shape)}`,
    );
  }
  const { mask } = options;
  if (mask !== undefined) {
    checkShaped("mask", mask, outputShape.with(1, offsetGroups * taps), "one value for each pair of offsets");
    checkTyped("mask", mask, [dtype, "f32"]);
  }
  // Kernels number the samples' corners and the input's rows in 31 bits. Large batches go an image at a time.
  const samples = shape[0] && offsets.count / (2 * shape[0]);
  const places = shape[0] && shape[2] * shape[3] * offsetGroups;
  if (Math.max(places, CORNERS * samples) >= MAX_INT32)
    fail("UNSUPPORTED", `an image takes ${samples} samples from ${places} places, and the limits are 2^29 and 2^31`);
  const allowTf32 = checkAllowsTf32(options);
  return { ...geometry, x, weight, offsets, mask, offsetGroups, precision: precisionOf(dtype), allowTf32 };
}

const PLAIN = "2x6x5x7 2x18x5x7 4x6x3x3";
const GROUPED = "1x12x7x9:channels-last 1x16x3x4:-2..2 6x6x2x2";
const MASKED = "stride=2 groups=2 mask=@1x8x3x4:0..1";

/**
 * A 2-D convolution whose taps read the input, bilinearly, at `offsets` from their usual places, as torchvision's
 * `deform_conv2d` does. `offsets` is `[N, offsetGroups × R × S × 2, H', W']`, with each vertical one first.
 *
 * @example
 * const y = deformConv(x, conv(x, offsetWeight, { padding: 1 }), weight, { mask, padding: 1 });
 */
export const deformConv: (x: Tensor, offsets: Tensor, weight: Tensor, options?: DeformConvOptions) => Tensor =
  defineOperator({
    name: "deformConv",
    parameters: ["x", "offsets", "weight"],
    options: [...SAMPLING_OPTIONS, "bias", "batchNorm", "activation"],
    infer(results, x, offsets, weight, options) {
      const problem = checkProblem(x, offsets, weight, options);
      const result = resultLike(results, x, options.out, { shape: outputShapeOf(problem) });
      return { result, problem, epilogue: checkStage(options, weight.shape[0], x.dtype) };
    },
    plan: (planner, { result, problem, epilogue }) => planDeformConv(planner, problem, result, epilogue),
    examples: [`${PLAIN} padding=1`, `${GROUPED} ${MASKED} bias=@6 activation=relu`],
  });

/**
 * The gradients of `deformConv` with the same geometry and mask. `gradMask` is there if `mask` is.
 *
 * @example
 * const { gradInput, gradOffsets, gradMask } = deformConvBackward(x, offsets, weight, gradOutput, { mask });
 */
export const deformConvBackward: (
  x: Tensor,
  offsets: Tensor,
  weight: Tensor,
  gradOutput: Tensor,
  options?: DeformConvBackwardOptions,
) => DeformConvGradients = defineOperator({
  name: "deformConvBackward",
  parameters: ["x", "offsets", "weight", "gradOutput"],
  options: SAMPLING_OPTIONS,
  infer(results, x, offsets, weight, gradOutput, options) {
    const problem = checkProblem(x, offsets, weight, options);
    checkShaped("gradOutput", gradOutput, outputShapeOf(problem), "like the forward result");
    checkTyped("gradOutput", gradOutput, [x.dtype]);
    const { mask, out = {} } = options;
    checkOptions("out", out, ["gradInput", "gradOffsets", "gradWeight", ...(mask ? (["gradMask"] as const) : [])]);
    const resultFor = (key: keyof typeof out, like: View) =>
      resultLike(results, like, out[key], { name: `out.${key}` });
    const result = {
      gradInput: resultFor("gradInput", x),
      gradOffsets: resultFor("gradOffsets", offsets),
      gradWeight: resultFor("gradWeight", weight),
      ...(mask && { gradMask: resultFor("gradMask", mask) }),
    };
    return { result, problem, gradOutput };
  },
  plan: (planner, { result, problem, gradOutput }) => planDeformConvBackward(planner, problem, gradOutput, result),
  examples: [`${PLAIN} 2x4x5x7 padding=1`, `${GROUPED} 1x6x3x4 ${MASKED}`],
});
