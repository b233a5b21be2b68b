// Group norm, and instance norm, which has a group for each channel.
import { checkInteger, checkOptions } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { layoutOf } from "../../core/shapes.js";
import { checkOptionalReal, type OutOption } from "../../engines/checks.js";
import { planReduce } from "../../engines/reduce/index.js";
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
import { groupStatistics } from "./channel-formulas.js";
import { checkChannels, GRADIENTS, Grouping, unstack } from "./grouping.js";
import { STATISTICS } from "./statistics.js";

export interface InstanceNormOptions extends NormOptions, OutOption {}

export interface GroupNormOptions extends InstanceNormOptions {
  /** It must divide the number of channels. */
  readonly groups: number;
}

export interface InstanceNormBackwardOptions extends Backward<InstanceNormOptions> {}
export interface GroupNormBackwardOptions extends Backward<GroupNormOptions> {}

/** Checks the options, and plans the statistics. */
function measure(planner: Planner, x: View, options: Planned<Omit<GroupNormOptions, "out">>, hasGroups: boolean) {
  checkOptions(
    "the options",
    options as Planned<GroupNormOptions>,
    hasGroups ? ["groups", ...NORM_OPTIONS] : NORM_OPTIONS,
  );
  const channels = checkChannels(x);
  const groups = hasGroups ? checkInteger("groups", options.groups, 1) : channels;
  if (hasGroups && channels % groups !== 0)
    fail("INVALID_SHAPE", `groups (${groups}) must divide the ${channels} channels of x`);
  const affine = checkAffine(options, channels, x);
  const grouping = new Grouping(planner, x, groups, "image");
  const statistics = grouping.statistics(STATISTICS);
  planReduce(planner, groupStatistics(affine.eps, statistics.dtype), {
    inputs: [grouping.x],
    outputs: unstack(statistics),
    scalars: [1 / grouping.count, Math.sqrt(affine.eps)],
  });
  return { affine, grouping, statistics: grouping.spread(statistics) };
}

const forward = (name: string, hasGroups: boolean) =>
  operator(name, ["x"], (planner, x: View, options: Planned<GroupNormOptions>) => {
    const { affine, grouping, statistics } = measure(planner, x, options, hasGroups);
    const spec = { shape: x.shape, dtype: x.dtype, layout: layoutOf(x) };
    const result = planner.result(spec, checkOptionalReal("out", options.out), { inPlace: [x] });
    grouping.normalise(result, statistics, affine);
    return result;
  });

const backward = (name: string, hasGroups: boolean) =>
  operator(
    name,
    ["x", "gradOutput"],
    (planner, x: View, gradOutput: View, options: Planned<GroupNormBackwardOptions>) => {
      const { affine, grouping, statistics } = measure(planner, x, options, hasGroups);
      const results = gradientResults(planner, [x, gradOutput], options, GRADIENTS, [x.shape[1]]);
      grouping.differentiate(results, gradOutput, statistics, affine);
      return results;
    },
  );

const runGroupNorm = forward("groupNorm", true);
const runGroupNormBackward = backward("groupNormBackward", true);
const runInstanceNorm = forward("instanceNorm", false);
const runInstanceNormBackward = backward("instanceNormBackward", false);

/**
 * Normalises each group of channels of each image in `[N, C, ...spatial]`, then applies a gain and a bias per channel.
 *
 * @example
 * const y = groupNorm(x, { groups: 32, weight, bias, activation: "silu" });
 */
export function groupNorm(x: Tensor, options: GroupNormOptions): Tensor {
  return runGroupNorm(x, options);
}

/**
 * The gradients of `groupNorm` with the same options.
 *
 * @example
 * const { gradInput, gradWeight, gradBias } = groupNormBackward(x, gradOutput, { groups: 32, weight });
 */
export function groupNormBackward(x: Tensor, gradOutput: Tensor, options: GroupNormBackwardOptions): NormGradients {
  return runGroupNormBackward(x, gradOutput, options);
}

/**
 * `groupNorm` with a group for each channel.
 *
 * @example
 * const y = instanceNorm(x, { weight, bias });
 */
export function instanceNorm(x: Tensor, options: InstanceNormOptions = {}): Tensor {
  return runInstanceNorm(x, options);
}

/**
 * The gradients of `instanceNorm` with the same options.
 *
 * @example
 * const { gradInput } = instanceNormBackward(x, gradOutput, { weight });
 */
export function instanceNormBackward(
  x: Tensor,
  gradOutput: Tensor,
  options: InstanceNormBackwardOptions = {},
): NormGradients {
  return runInstanceNormBackward(x, gradOutput, options);
}
