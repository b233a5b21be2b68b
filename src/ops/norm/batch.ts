import { checkBoolean, checkNumber, checkOptions } from "../../core/check.js";
import { precisionOf } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { layoutOf, showShape } from "../../core/shapes.js";
import { checkOptionalReal, checkPerChannel, type OutOption } from "../../engines/checks.js";
import { COPY, planMap } from "../../engines/map/index.js";
import { planReduce } from "../../engines/reduce/index.js";
import { precisionOfAll } from "../../engines/views.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import {
  type Backward,
  checkAffine,
  gradientResults,
  NORM_OPTIONS,
  type NormGradients,
  type NormOptions,
} from "./affine.js";
import { batchStatistics, COUNT_LOST, GIVEN_STATISTICS, groupStatistics } from "./channel-formulas.js";
import { checkChannels, GRADIENTS, Grouping, unstack } from "./grouping.js";
import { STATISTICS } from "./statistics.js";

export interface BatchNormOptions extends NormOptions, OutOption {
  /** One value per channel, in the dtype of `x` or f32. */
  readonly mean: Tensor;
  readonly variance: Tensor;
}

export interface BatchNormTrainingOptions extends NormOptions {
  /** Both or neither. They are updated in place, with the batch's mean and its unbiased variance. */
  readonly runningMean?: Tensor;
  readonly runningVariance?: Tensor;
  /** The share of the batch in the new running statistics. Default 0.1. */
  readonly momentum?: number;
  /** Tensors or views to write into. `output` may be exactly `x`. */
  readonly out?: { readonly output?: Tensor; readonly mean?: Tensor; readonly variance?: Tensor };
}

export interface BatchNormBackwardOptions extends Backward<BatchNormOptions> {
  /** Whether the statistics are the batch's own, from `batchNormTraining`, and not constants. Default true. */
  readonly training?: boolean;
}

/** Checks the statistics that a caller gave, and plans those that the formulas take. */
function given(planner: Planner, x: View, options: Planned<Omit<BatchNormOptions, "out">>) {
  const channels = checkChannels(x);
  const affine = checkAffine(options, channels, x);
  const grouping = new Grouping(planner, x, channels, "batch");
  const [mean, variance] = (["mean", "variance"] as const).map((key) =>
    grouping.perChannel(checkPerChannel(key, options[key], channels, x.dtype)),
  );
  const statistics = unstack(grouping.statistics(STATISTICS));
  planMap(planner, GIVEN_STATISTICS, statistics, [mean, variance, affine.eps]);
  return { affine, grouping, statistics };
}

/** A variance that did not fit a float says nothing. If there is one, the statistics are found again in x. */
function recover(planner: Planner, grouping: Grouping, statistics: readonly View[], eps: number): void {
  const [prescale, , scale] = statistics;
  const gate = planner.scratch({ shape: scale.shape.map(() => 1), dtype: scale.dtype });
  planReduce(planner, COUNT_LOST, { inputs: [prescale, scale], outputs: [gate] });
  const scalars = [1 / grouping.count, Math.sqrt(eps)];
  planReduce(planner, groupStatistics(eps, scale.dtype), { inputs: [grouping.x], outputs: statistics, scalars, gate });
}

const runBatchNorm = operator("batchNorm", ["x"], (planner, x: View, options: Planned<BatchNormOptions>) => {
  const { out } = checkOptions("the options", options, ["mean", "variance", ...NORM_OPTIONS]);
  const { affine, grouping, statistics } = given(planner, x, options);
  const spec = { shape: x.shape, dtype: x.dtype, layout: layoutOf(x) };
  const result = planner.result(spec, checkOptionalReal("out", out), { inPlace: [x] });
  grouping.normalise(result, statistics, affine);
  return result;
});

/**
 * (x − mean) / √(variance + eps) × weight + bias for each channel of `[N, C, ...spatial]`, as at inference.
 *
 * @example
 * const y = batchNorm(x, { mean: runningMean, variance: runningVariance, weight, bias, activation: "relu" });
 */
export function batchNorm(x: Tensor, options: BatchNormOptions): Tensor {
  return runBatchNorm(x, options);
}

const runTraining = operator(
  "batchNormTraining",
  ["x"],
  (planner, x: View, options: Planned<BatchNormTrainingOptions>) => {
    const { out = {} } = checkOptions("the options", options, [
      "runningMean",
      "runningVariance",
      "momentum",
      ...NORM_OPTIONS,
    ]);
    checkOptions("out", out, ["output", "mean", "variance"]);
    const channels = checkChannels(x);
    const affine = checkAffine(options, channels, x);
    const grouping = new Grouping(planner, x, channels, "batch");
    if (grouping.count === 1 && channels > 0)
      fail("INVALID_SHAPE", `a variance takes two or more values per channel, but x is ${showShape(x.shape)}`);
    const momentum = checkNumber("momentum", options.momentum ?? 0.1, 0);
    if (momentum > 1) fail("INVALID_ARGUMENT", `momentum must be from 0 to 1, got ${momentum}`);
    const isTracking = [options.runningMean, options.runningVariance, options.momentum].some((it) => it !== undefined);
    const running = (isTracking ? (["runningMean", "runningVariance"] as const) : []).map((name) =>
      grouping.perChannel(
        planner.result({ shape: [channels] }, checkPerChannel(name, options[name], channels, x.dtype), { name }),
      ),
    );

    const spec = { shape: x.shape, dtype: x.dtype, layout: layoutOf(x) };
    const output = planner.result(spec, checkOptionalReal("out.output", out.output), {
      name: "out.output",
      inPlace: [x],
    });
    const [mean, variance] = (["mean", "variance"] as const).map((key) => {
      const name = `out.${key}`;
      return planner.result({ shape: [channels], dtype: precisionOf(x.dtype) }, checkOptionalReal(name, out[key]), {
        name,
      });
    });
    if (grouping.count === 0) {
      for (const result of [mean, variance]) planMap(planner, COPY, result, [Number.NaN]);
      return { output, mean, variance };
    }
    const statistics = unstack(grouping.statistics(STATISTICS, precisionOfAll([x, mean, variance])));
    planReduce(planner, batchStatistics(affine.eps, statistics[0].dtype), {
      inputs: [grouping.x],
      extras: running,
      outputs: [...statistics, grouping.perChannel(mean), grouping.perChannel(variance), ...running],
      scalars: [1 / grouping.count, Math.sqrt(affine.eps), momentum, 1 / (grouping.count - 1)],
    });
    grouping.normalise(output, statistics, affine);
    return { output, mean, variance };
  },
);

/**
 * `batchNorm` with the batch's own mean and (biased) variance, which it returns for `batchNormBackward`, in f32 or f64.
 *
 * @example
 * const { output, mean, variance } = batchNormTraining(x, { weight, bias, runningMean, runningVariance });
 */
export function batchNormTraining(
  x: Tensor,
  options: BatchNormTrainingOptions = {},
): { output: Tensor; mean: Tensor; variance: Tensor } {
  return runTraining(x, options);
}

const runBackward = operator(
  "batchNormBackward",
  ["x", "gradOutput"],
  (planner, x: View, gradOutput: View, options: Planned<BatchNormBackwardOptions>) => {
    const { training = true } = checkOptions("the options", options, ["mean", "variance", "training", ...NORM_OPTIONS]);
    const { affine, grouping, statistics } = given(planner, x, options);
    const results = gradientResults(planner, [x, gradOutput], options, GRADIENTS, [x.shape[1]]);
    if (checkBoolean("training", training)) recover(planner, grouping, statistics, affine.eps);
    grouping.differentiate(results, gradOutput, statistics, affine, !training);
    return results;
  },
);

/**
 * The gradients of `batchNormTraining`, from the statistics that it returned; with `training: false`, of `batchNorm`.
 *
 * @example
 * const { gradInput, gradWeight, gradBias } = batchNormBackward(x, gradOutput, { mean, variance, weight });
 */
export function batchNormBackward(x: Tensor, gradOutput: Tensor, options: BatchNormBackwardOptions): NormGradients {
  return runBackward(x, gradOutput, options);
}
