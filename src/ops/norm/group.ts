// Group norm, and instance norm, which has a group for each channel.

import { checkInteger } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import type { OutOption } from "../../engines/checks.js";
import { resultLike } from "../../engines/results.js";
import { defineOperator, type Planned, type Planner, type Tensor, type View } from "../../runtime/operator/index.js";
import {
  type Backward,
  checkAffine,
  type GradientViews,
  gradientResults,
  NORM_OPTIONS,
  type NormGradients,
  type NormOptions,
} from "./affine.js";
import { checkChannels, Grouping, unstack } from "./grouping.js";
import { STATISTICS } from "./statistics.js";

export interface InstanceNormOptions extends NormOptions, OutOption {}

export interface GroupNormOptions extends InstanceNormOptions {
  /** The number of groups, which must divide the number of channels. */
  readonly groups: number;
}

export interface InstanceNormBackwardOptions extends Backward<InstanceNormOptions> {}
export interface GroupNormBackwardOptions extends Backward<GroupNormOptions> {}

/** Without `groups`, each channel is a group. */
function checkGroups(x: View, options: Planned<NormOptions>, groups?: number) {
  const channels = checkChannels(x);
  if (groups !== undefined && channels % groups !== 0)
    fail("INVALID_SHAPE", `groups (${groups}) must divide the ${channels} channels of x`);
  return { x, groups: groups ?? channels, affine: checkAffine(options, channels, x) };
}

type Groups = ReturnType<typeof checkGroups>;

function planStatistics(planner: Planner, { x, groups, affine }: Groups) {
  const grouping = new Grouping(planner, x, groups, "image");
  const statistics = grouping.statistics(STATISTICS);
  grouping.measure(unstack(statistics), affine.eps);
  return { grouping, statistics: grouping.spread(statistics) };
}

function planForward(planner: Planner, problem: Groups & { result: View }): void {
  const { grouping, statistics } = planStatistics(planner, problem);
  grouping.normalise(problem.result, statistics, problem.affine);
}

function planBackward(planner: Planner, problem: Groups & { result: GradientViews; gradOutput: View }): void {
  const { grouping, statistics } = planStatistics(planner, problem);
  grouping.differentiate(problem.result, problem.gradOutput, statistics, problem.affine);
}

const X = "2x6x5x7";
const AFFINE = "weight=@6 bias=@6 activation=silu";

/**
 * Normalises each group of channels of each image in `[N, C, ...spatial]`, then applies a gain and a bias per channel.
 *
 * @example
 * const y = groupNorm(x, { groups: 32, weight, bias, activation: "silu" });
 */
export const groupNorm: (x: Tensor, options: GroupNormOptions) => Tensor = defineOperator({
  name: "groupNorm",
  parameters: ["x"],
  options: ["groups", ...NORM_OPTIONS],
  infer: (results, x, options) => ({
    ...checkGroups(x, options, checkInteger("groups", options.groups, 1)),
    result: resultLike(results, x, options.out, { inPlace: [x] }),
  }),
  plan: planForward,
  examples: [`${X} groups=3`, `${X}:channels-last groups=3 ${AFFINE}`],
  workloads: [{ call: "8x320x64x64 groups=32" }],
});

/**
 * The gradients of `groupNorm` with the same options.
 *
 * @example
 * const { gradInput, gradWeight, gradBias } = groupNormBackward(x, gradOutput, { groups: 32, weight });
 */
export const groupNormBackward: (x: Tensor, gradOutput: Tensor, options: GroupNormBackwardOptions) => NormGradients =
  defineOperator({
    name: "groupNormBackward",
    parameters: ["x", "gradOutput"],
    options: ["groups", ...NORM_OPTIONS],
    infer: (results, x, gradOutput, options) => ({
      ...checkGroups(x, options, checkInteger("groups", options.groups, 1)),
      result: gradientResults(results, x, gradOutput, options, [x.shape[1]]),
      gradOutput,
    }),
    plan: planBackward,
    examples: [`${X} ${X} groups=3`, `${X}:channels-last ${X} groups=3 ${AFFINE}`],
  });

/**
 * `groupNorm` with a group for each channel.
 *
 * @example
 * const y = instanceNorm(x, { weight, bias });
 */
export const instanceNorm: (x: Tensor, options?: InstanceNormOptions) => Tensor = defineOperator({
  name: "instanceNorm",
  parameters: ["x"],
  options: NORM_OPTIONS,
  infer: (results, x, options) => ({
    ...checkGroups(x, options),
    result: resultLike(results, x, options.out, { inPlace: [x] }),
  }),
  plan: planForward,
  examples: [X, `${X}:channels-last ${AFFINE}`],
  workloads: [{ call: "8x64x128x128" }],
});

/**
 * The gradients of `instanceNorm` with the same options.
 *
 * @example
 * const { gradInput } = instanceNormBackward(x, gradOutput, { weight });
 */
export const instanceNormBackward: (
  x: Tensor,
  gradOutput: Tensor,
  options?: InstanceNormBackwardOptions,
) => NormGradients = defineOperator({
  name: "instanceNormBackward",
  parameters: ["x", "gradOutput"],
  options: NORM_OPTIONS,
  infer: (results, x, gradOutput, options) => ({
    ...checkGroups(x, options),
    result: gradientResults(results, x, gradOutput, options, [x.shape[1]]),
    gradOutput,
  }),
  plan: planBackward,
  examples: [`${X} ${X}`, `${X}:channels-last ${X} ${AFFINE}`],
});
