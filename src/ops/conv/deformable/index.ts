import { checkOptions } from "../../../core/check.js";
import { precisionOf } from "../../../core/dtypes.js";
import { fail } from "../../../core/errors.js";
import { layoutOf, sameShape, showShape } from "../../../core/shapes.js";
import {
  checkAllowsTf32,
  checkDTypeAmong,
  checkOptionalReal,
  checkReal,
  checkShaped,
  checkTyped,
  type OutOption,
  type PrecisionOption,
} from "../../../engines/checks.js";
import { checkStage, type StageOptions } from "../../../engines/epilogue.js";
import { operator, type Planned } from "../../../runtime/operator.js";
import type { View } from "../../../runtime/plan/view.js";
import type { Tensor } from "../../../runtime/tensor.js";
import { checkGeometry, GEOMETRY_OPTIONS, type GeometryOptions, outputShapeOf } from "../geometry.js";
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
  const mask =
    options.mask === undefined
      ? undefined
      : checkDTypeAmong(
          "mask",
          checkShaped(
            "mask",
            options.mask,
            outputShape.with(1, offsetGroups * taps),
            "one value for each pair of offsets",
          ),
          [dtype, "f32"],
        );
  return {
    ...geometry,
    x,
    weight,
    offsets,
    mask,
    offsetGroups,
    precision: precisionOf(dtype),
    allowTf32: checkAllowsTf32(options),
  };
}

const run = operator(
  "deformConv",
  ["x", "offsets", "weight"],
  (planner, x: View, offsets: View, weight: View, options: Planned<DeformConvOptions>) => {
    const { out } = checkOptions("the options", options, [...SAMPLING_OPTIONS, "bias", "batchNorm", "activation"]);
    const problem = checkProblem(x, offsets, weight, options);
    const result = planner.result(
      { shape: outputShapeOf(problem), dtype: x.dtype, layout: layoutOf(x) },
      checkOptionalReal("out", out),
    );
    planDeformConv(planner, problem, result, checkStage(options, weight.shape[0], x.dtype));
    return result;
  },
);

/**
 * A 2-D convolution whose taps read the input, bilinearly, at `offsets` from their usual places, as torchvision's
 * `deform_conv2d` does. `offsets` is `[N, offsetGroups × R × S × 2, H', W']`, with each vertical one first.
 *
 * @example
 * const y = deformConv(x, conv(x, offsetWeight, { padding: 1 }), weight, { mask, padding: 1 });
 */
export function deformConv(x: Tensor, offsets: Tensor, weight: Tensor, options: DeformConvOptions = {}): Tensor {
  return run(x, offsets, weight, options);
}

const runBackward = operator(
  "deformConvBackward",
  ["x", "offsets", "weight", "gradOutput"],
  (planner, x: View, offsets: View, weight: View, gradOutput: View, options: Planned<DeformConvBackwardOptions>) => {
    const { out = {} } = checkOptions("the options", options, SAMPLING_OPTIONS);
    const problem = checkProblem(x, offsets, weight, options);
    checkDTypeAmong(
      "gradOutput",
      checkShaped("gradOutput", gradOutput, outputShapeOf(problem), "like the forward result"),
      [x.dtype],
    );
    const { mask } = problem;
    checkOptions("out", out, ["gradInput", "gradOffsets", "gradWeight", ...(mask ? (["gradMask"] as const) : [])]);
    const resultFor = (key: keyof typeof out, like: View): View => {
      const name = `out.${key}`;
      const spec = { shape: like.shape, dtype: like.dtype, layout: layoutOf(like) };
      return planner.result(spec, checkOptionalReal(name, out[key]), { name });
    };
    const results = {
      gradInput: resultFor("gradInput", x),
      gradOffsets: resultFor("gradOffsets", offsets),
      gradWeight: resultFor("gradWeight", weight),
      ...(mask && { gradMask: resultFor("gradMask", mask) }),
    };
    planDeformConvBackward(planner, problem, gradOutput, results);
    return results;
  },
);

/**
 * The gradients of `deformConv` with the same geometry and mask. `gradMask` is there if `mask` is.
 *
 * @example
 * const { gradInput, gradOffsets, gradMask, gradWeight } = deformConvBackward(x, offsets, weight, gradOutput, { mask });
 */
export function deformConvBackward(
  x: Tensor,
  offsets: Tensor,
  weight: Tensor,
  gradOutput: Tensor,
  options: DeformConvBackwardOptions = {},
): DeformConvGradients {
  return runBackward(x, offsets, weight, gradOutput, options);
}
