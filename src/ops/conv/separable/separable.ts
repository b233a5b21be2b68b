import { checkChoice, checkOptions } from "../../../core/check.js";
import { fail } from "../../../core/errors.js";
import { showShape } from "../../../core/shapes.js";
import { checkAllowsTf32, checkTyped, type OutOption, type PrecisionOption } from "../../../engines/checks.js";
import { checkStage, type Epilogue, type StageOptions } from "../../../engines/epilogue.js";
import { resultLike } from "../../../engines/results.js";
import type { DeviceBuffer } from "../../../runtime/memory/buffer.js";
import { defineOperator, type Planned, type Tensor, type View } from "../../../runtime/operator/index.js";
import { solve } from "../../../runtime/plan/algorithm.js";
import { checkGeometry, type GeometryOptions, outputShapeOf } from "../geometry.js";
import { checkOperands } from "../options.js";
import { SEPARABLE_WORKLOADS } from "../workloads.js";
import { hostFused } from "./host/algorithm.js";
import { gpuStrips } from "./strips/algorithm.js";
import { gpuTiles } from "./tiles/algorithm.js";
import { unfused } from "./unfused.js";

/** `stride`, `padding` and `dilation` belong to the depthwise stage, and `precision` to the pointwise one. */
export interface SeparableConvOptions extends Omit<GeometryOptions, "groups">, PrecisionOption, OutOption {
  readonly depthwise?: StageOptions;
  readonly pointwise?: StageOptions;
  /** `true` is one launch, and `false` is two convolutions. Left out, the cost model picks. */
  readonly fused?: boolean;
  /** Holds the intermediate when the stages are not fused. Left out, it comes from the device's pool. */
  readonly workspace?: DeviceBuffer;
}

const ALGORITHMS = [hostFused, gpuTiles, gpuStrips, unfused];

function checkWeights(x: View, depthwise: View, pointwise: View): void {
  checkOperands("x", x, "depthwiseWeight", depthwise);
  checkTyped("pointwiseWeight", pointwise, [x.dtype]);
  const rank = x.rank - 2;
  const channels = x.shape[1];
  const filters = depthwise.shape[0];
  if (channels === 0) fail("INVALID_SHAPE", `x must have at least one channel, got ${showShape(x.shape)}`);
  if (depthwise.rank !== x.rank || depthwise.shape[1] !== 1 || filters === 0 || filters % channels !== 0) {
    fail(
      "INVALID_SHAPE",
      `depthwiseWeight must be [${channels} × multiplier, 1, ...taps] with ${rank} axes of taps, got ${showShape(depthwise.shape)}`,
    );
  }
  if (pointwise.rank !== x.rank || pointwise.shape.slice(1).some((size, axis) => size !== (axis === 0 ? filters : 1))) {
    fail(
      "INVALID_SHAPE",
      `pointwiseWeight must be [K, ${filters}${", 1".repeat(rank)}], got ${showShape(pointwise.shape)}`,
    );
  }
}

function checkNamedStage(name: string, stage: Planned<StageOptions> = {}, { shape, dtype }: View): Epilogue {
  checkOptions(name, stage, ["bias", "batchNorm", "activation"]);
  return checkStage(stage, shape[0], dtype, `${name}.`);
}

/**
 * A depthwise convolution with `[C × multiplier, 1, ...taps]`, then a pointwise one with
 * `[K, C × multiplier, 1, ...]`, each with its own bias, batch norm and activation. Fused, the intermediate stays in
 * shared memory or in the cache.
 *
 * @example
 * const y = separableConv(x, depthwiseWeight, pointwiseWeight, {
 *   padding: 1,
 *   depthwise: { batchNorm: first, activation: "relu6" },
 *   pointwise: { batchNorm: second, activation: "relu6" },
 * });
 */
export const separableConv: (
  x: Tensor,
  depthwiseWeight: Tensor,
  pointwiseWeight: Tensor,
  options?: SeparableConvOptions,
) => Tensor = defineOperator({
  name: "separableConv",
  parameters: ["x", "depthwiseWeight", "pointwiseWeight"],
  options: ["stride", "padding", "dilation", "depthwise", "pointwise", "fused", "precision", "workspace", "out"],
  infer(results, x, depthwiseWeight, pointwiseWeight, options) {
    checkWeights(x, depthwiseWeight, pointwiseWeight);
    const depthwise = {
      geometry: checkGeometry(x.shape, depthwiseWeight.shape, { ...options, groups: x.shape[1] }),
      x,
      weight: depthwiseWeight,
      epilogue: checkNamedStage("depthwise", options.depthwise, depthwiseWeight),
    };
    const geometry = checkGeometry(outputShapeOf(depthwise.geometry), pointwiseWeight.shape, {});
    const epilogue = checkNamedStage("pointwise", options.pointwise, pointwiseWeight);
    const allowTf32 = checkAllowsTf32(options);
    const { fused } = options;
    const forced = fused === undefined ? "auto" : checkChoice("fused", fused, [true, false]) ? "fused" : "unfused";
    const output = resultLike(results, x, options.out, { shape: outputShapeOf(geometry) });
    const pointwise = { geometry, weight: pointwiseWeight, output, epilogue, allowTf32 };
    return { result: output, depthwise, pointwise, forced };
  },
  plan(planner, problem) {
    if (problem.result.count > 0) solve(ALGORITHMS, problem, planner, problem.forced);
  },
  examples: [
    "2x16x7x9:channels-last 16x1x3x3 24x16x1x1 padding=1",
    "1x3x9x11 6x1x3x2 5x6x1x1 stride=2 depthwise.bias=@6 depthwise.activation=relu6 pointwise.bias=@5 fused=true",
    "2x5x19 5x1x3 7x5x1 dilation=2 fused=false",
  ],
  workloads: SEPARABLE_WORKLOADS,
});
