import { checkBoolean, checkNumber, checkOptions } from "../../core/check.js";
import { precisionOf } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { showShape } from "../../core/shapes.js";
import { checkOptionalReal, checkPerChannel, type OutOption } from "../../engines/checks.js";
import { COPY, planMap } from "../../engines/map/index.js";
import { planReduce } from "../../engines/reduce/index.js";
import { resultLike } from "../../engines/results.js";
import { precisionOfAll } from "../../engines/views.js";
import { defineOperator, type Planned, type Planner, type Tensor, type View } from "../../runtime/operator/index.js";
import {
  type Backward,
  checkAffine,
  gradientResults,
  NORM_OPTIONS,
  type NormGradients,
  type NormOptions,
} from "./affine.js";
import { batchStatistics, COUNT_LOST, GIVEN_STATISTICS } from "./channel-formulas.js";
import { checkChannels, Grouping, unstack } from "./grouping.js";
import { STATISTICS } from "./statistics.js";

export type { NormGradients };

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

function checkGivenStatistics(x: View, options: Planned<Omit<BatchNormOptions, "out">>) {
  const channels = checkChannels(x);
  const affine = checkAffine(options, channels, x);
  const given = (["mean", "variance"] as const).map((key) => checkPerChannel(key, options[key], channels, x.dtype));
  return { x, affine, given };
}

/** Turns the caller's mean and variance into the statistics that the formulas take. */
function planGivenStatistics(planner: Planner, { x, affine, given }: ReturnType<typeof checkGivenStatistics>) {
  const grouping = new Grouping(planner, x, x.shape[1], "batch");
  const statistics = unstack(grouping.statistics(STATISTICS));
  planMap(planner, GIVEN_STATISTICS, statistics, [...given.map((it) => grouping.perChannel(it)), affine.eps]);
  return { grouping, statistics };
}

/** A variance that overflowed or underflowed is useless. If any did, the statistics are computed again from x. */
function recomputeLostStatistics(planner: Planner, grouping: Grouping, statistics: readonly View[], eps: number): void {
  const [prescale, , scale] = statistics;
  const gate = planner.scratch({ shape: scale.shape.map(() => 1), dtype: scale.dtype });
  planReduce(planner, COUNT_LOST, { inputs: [prescale, scale], outputs: [gate] });
  grouping.measure(statistics, eps, gate);
}

const GIVEN = "mean=@6 variance=@6:1..2";
const AFFINE = "weight=@6 bias=@6 activation=silu";

/**
 * (x − mean) / √(variance + eps) × weight + bias for each channel of `[N, C, ...spatial]`, as at inference.
 *
 * @example
 * const y = batchNorm(x, { mean: runningMean, variance: runningVariance, weight, bias, activation: "relu" });
 */
export const batchNorm: (x: Tensor, options: BatchNormOptions) => Tensor = defineOperator({
  name: "batchNorm",
  parameters: ["x"],
  options: ["mean", "variance", ...NORM_OPTIONS],
  infer: (results, x, options) => ({
    ...checkGivenStatistics(x, options),
    result: resultLike(results, x, options.out, { inPlace: [x] }),
  }),
  plan(planner, problem) {
    const { grouping, statistics } = planGivenStatistics(planner, problem);
    grouping.normalise(problem.result, statistics, problem.affine);
  },
  examples: [`3x6x5x7 ${GIVEN}`, `3x6x5x7:channels-last ${GIVEN} ${AFFINE} eps=0.001`],
  workloads: [{ call: "32x256x56x56:channels-last mean=@256 variance=@256:0.5..2" }],
});

/**
 * `batchNorm` with the batch's own mean and (biased) variance, which it returns for `batchNormBackward`, in f32 or f64.
 *
 * @example
 * const { output, mean, variance } = batchNormTraining(x, { weight, bias, runningMean, runningVariance });
 */
export const batchNormTraining: (
  x: Tensor,
  options?: BatchNormTrainingOptions,
) => { output: Tensor; mean: Tensor; variance: Tensor } = defineOperator({
  name: "batchNormTraining",
  parameters: ["x"],
  options: ["runningMean", "runningVariance", "momentum", ...NORM_OPTIONS],
  infer(results, x, options) {
    const out = checkOptions("out", options.out ?? {}, ["output", "mean", "variance"]);
    const channels = checkChannels(x);
    const affine = checkAffine(options, channels, x);
    if (x.count === channels && channels > 0)
      fail("INVALID_SHAPE", `a variance takes two or more values per channel, but x is ${showShape(x.shape)}`);
    const momentum = checkNumber("momentum", options.momentum ?? 0.1, 0);
    if (momentum > 1) fail("INVALID_ARGUMENT", `momentum must be from 0 to 1, got ${momentum}`);
    const isTracking = [options.runningMean, options.runningVariance, options.momentum].some((it) => it !== undefined);
    const spec = { shape: [channels], dtype: precisionOf(x.dtype) };
    const running = (isTracking ? (["runningMean", "runningVariance"] as const) : []).map((name) =>
      results.add(spec, checkPerChannel(name, options[name], channels, x.dtype), { name }),
    );
    const output = resultLike(results, x, out.output, { name: "out.output", inPlace: [x] });
    const [mean, variance] = (["mean", "variance"] as const).map((key) =>
      results.add(spec, checkOptionalReal(`out.${key}`, out[key]), { name: `out.${key}` }),
    );
    return { result: { output, mean, variance }, x, affine, momentum, running };
  },
  plan(planner, { result: { output, mean, variance }, x, affine, momentum, running }) {
    const grouping = new Grouping(planner, x, x.shape[1], "batch");
    if (grouping.count === 0) {
      for (const result of [mean, variance]) planMap(planner, COPY, result, [Number.NaN]);
      return;
    }
    const statistics = unstack(grouping.statistics(STATISTICS, precisionOfAll([x, mean, variance])));
    const perChannel = [mean, variance, ...running].map((view) => grouping.perChannel(view));
    planReduce(planner, batchStatistics(affine.eps, statistics[0].dtype), {
      inputs: [grouping.x],
      extras: perChannel.slice(2),
      outputs: [...statistics, ...perChannel],
      scalars: [1 / grouping.count, Math.sqrt(affine.eps), momentum, 1 / (grouping.count - 1)],
    });
    grouping.normalise(output, statistics, affine);
  },
  examples: ["3x6x5x7", `3x6x5x7:channels-last ${AFFINE} runningMean=@6 runningVariance=@6:1..2 momentum=0.2`],
});

/**
 * The gradients of `batchNormTraining`, from the statistics that it returned; with `training: false`, of `batchNorm`.
 *
 * @example
 * const { gradInput, gradWeight, gradBias } = batchNormBackward(x, gradOutput, { mean, variance, weight });
 */
export const batchNormBackward: (x: Tensor, gradOutput: Tensor, options: BatchNormBackwardOptions) => NormGradients =
  defineOperator({
    name: "batchNormBackward",
    parameters: ["x", "gradOutput"],
    options: ["mean", "variance", "training", ...NORM_OPTIONS],
    infer: (results, x, gradOutput, options) => ({
      ...checkGivenStatistics(x, options),
      result: gradientResults(results, x, gradOutput, options, [x.shape[1]]),
      training: checkBoolean("training", options.training ?? true),
      gradOutput,
    }),
    plan(planner, problem) {
      const { result, gradOutput, affine, training } = problem;
      const { grouping, statistics } = planGivenStatistics(planner, problem);
      if (training) recomputeLostStatistics(planner, grouping, statistics, affine.eps);
      grouping.differentiate(result, gradOutput, statistics, affine, !training);
    },
    examples: [`3x6x5x7 3x6x5x7 ${GIVEN}`, `3x6x5x7:channels-last 3x6x5x7 ${GIVEN} ${AFFINE} training=false`],
  });
