import { publicFunction } from "../../core/arity.js";
import { checkOptionalReal } from "../../engines/checks.js";
import { checkStage, type StageOptions } from "../../engines/epilogue.js";
import { planCall } from "../../runtime/operator/call.js";
import {
  type Definition,
  defineOperator,
  type Planned,
  type Planner,
  type Results,
  type Tensor,
  type View,
} from "../../runtime/operator/index.js";
import { type Candidate, candidates, solve } from "../../runtime/plan/algorithm.js";
import { KeptPlan } from "../../runtime/plan/kept-plan.js";
import { AUTOMATIC_ALGORITHMS, type ConvAlgorithm, forwardAlgorithms, NAMED_ALGORITHMS } from "./algorithms.js";
import { checkGeometry, outputShapeOf, type Padding } from "./geometry.js";
import { checkOperands, inferShared, SHARED_OPTIONS, type SharedOptions } from "./options.js";
import { CONV_WORKLOADS } from "./workloads.js";

export type { ConvAlgorithm, Padding };

export interface ConvOptions extends SharedOptions, StageOptions {
  /** Added after the batch norm and before the activation. It may be `out` itself. */
  readonly residual?: Tensor;
}

/** An algorithm that can do a convolution, and the workspace that it takes. */
export interface ConvCandidate extends Candidate<Exclude<ConvAlgorithm, "auto">> {}

/** A convolution that is ready to run, from `planConv`. */
export interface ConvPlan extends KeptPlan<"x" | "residual" | "out"> {}

function inferConv(results: Results, x: View, weight: View, options: Planned<ConvOptions>) {
  checkOperands("x", x, "weight", weight);
  const geometry = checkGeometry(x.shape, weight.shape, options);
  const shape = outputShapeOf(geometry);
  const residual = checkOptionalReal("residual", options.residual);
  const epilogue = { ...checkStage(options, shape[1], x.dtype), addend: residual?.broadcast("residual", shape) };
  return { ...inferShared(results, options, shape, x, residual), geometry, x, weight, epilogue };
}

type Problem = ReturnType<typeof inferConv>;

/** Returns the name of the algorithm that it chose. */
const solveConv = (planner: Planner, problem: Problem): string =>
  solve(forwardAlgorithms(problem.algorithm), problem, planner, problem.algorithm);

const X = "2x16x7x9:channels-last";
const WEIGHT = "24x16x3x3:channels-last";

const CONV = {
  name: "conv",
  parameters: ["x", "weight"],
  options: [...SHARED_OPTIONS, "bias", "batchNorm", "residual", "activation"],
  infer: inferConv,
  plan: solveConv,
  examples: [
    `${X} ${WEIGHT} padding=1`,
    `${X} 24x16x1x1 bias=@24 residual=@2x24x7x9:channels-last activation=relu`,
    `${X} 16x1x3x3 groups=16 padding=same batchNorm.mean=@16 batchNorm.variance=@16:1..2`,
    // A deep filter over few pixels can be split along K.
    "1x128x3x4:channels-last 8x128x3x3:channels-last",
    "2x6x19 4x3x3 groups=2 stride=2 dilation=2 padding=[[2,1]]",
    "1x3x4x5x6 5x3x2x3x2 stride=1,2,1 maxWorkspaceBytes=0",
    // Winograd's large tile runs only by name, and on the CPU only with 32 tiles or more.
    "2x8x13x14:channels-last 8x8x3x3:channels-last padding=1 algorithm=winograd",
    "1x3x9x11 4x3x5x4 padding=2 algorithm=fft",
    "1x3x11 3x1x4 groups=3 algorithm=fft",
    "2x3x7x9 5x3x3x2 padding=1 algorithm=im2col",
  ],
  workloads: CONV_WORKLOADS,
} as const;

/** Plans a call of `conv` by `plan`, outside the cache, and also gives what `plan` returned. */
function planApart<T>(
  name: string,
  refused: readonly string[],
  args: readonly unknown[],
  plan: (planner: Planner, problem: Problem) => T,
) {
  let found: T | undefined;
  const variant = {
    ...CONV,
    name,
    options: CONV.options.filter((key) => !refused.includes(key)),
    plan(planner: Planner, problem: Problem) {
      found = plan(planner, problem);
    },
  };
  const call = planCall(variant as unknown as Definition, args);
  return { call, found: found as T };
}

/**
 * Convolution (cross-correlation, as in PyTorch) of `[N, C, ...spatial]` with `[K, C / groups, ...taps]`, in one to
 * three dimensions. Bias, batch norm, residual and activation are fused, in that order.
 *
 * @example
 * const y = conv(x, weight, { stride: 2, padding: 3, batchNorm, activation: "relu" });
 */
export const conv: (x: Tensor, weight: Tensor, options?: ConvOptions) => Tensor = defineOperator(CONV);

function listAlgorithms(planner: Planner, problem: Problem): ConvCandidate[] {
  const bytes = new Map<string, number>();
  // Winograd may take another tile by name than under "auto", so it gets room for either.
  for (const list of [AUTOMATIC_ALGORITHMS, NAMED_ALGORITHMS])
    for (const { algorithm, workspaceBytes } of candidates(list, problem, planner))
      bytes.set(algorithm, Math.max(workspaceBytes, bytes.get(algorithm) ?? 0));
  return Array.from(bytes, ([algorithm, workspaceBytes]) => ({ algorithm, workspaceBytes }) as ConvCandidate);
}

/**
 * The algorithms that can do a convolution within `maxWorkspaceBytes`: those that `"auto"` chooses among, cheapest
 * first by the cost model, and then `"fft"`. The first is the one that `conv` takes, unless it has been tuned. Nothing
 * is compiled, allocated or launched.
 *
 * @example
 * for (const { algorithm, workspaceBytes } of convAlgorithms(x, weight, { padding: 1 }))
 *   console.log(algorithm, workspaceBytes);
 */
export const convAlgorithms = publicFunction(
  "convAlgorithms",
  3,
  (x: Tensor, weight: Tensor, options: Omit<ConvOptions, "algorithm" | "workspace"> = {}): ConvCandidate[] =>
    planApart("convAlgorithms", ["algorithm", "workspace"], [x, weight, options], listAlgorithms).found,
);

/**
 * Chooses the algorithm and allocates its memory now, so that `run` only launches. The plan owns its workspace, and
 * borrows the tensors.
 *
 * @example
 * using plan = planConv(x, weight, { padding: 1, activation: "relu" });
 * const out = device.empty(plan.output);
 * for (const frame of frames) plan.run({ x: frame, out });
 */
export const planConv = publicFunction(
  "planConv",
  3,
  (x: Tensor, weight: Tensor, options: Omit<ConvOptions, "workspace"> = {}): ConvPlan => {
    // Under conv's name, the plan follows conv's tuning records.
    const { call, found } = planApart("conv", ["workspace"], [x, weight, options], solveConv);
    return new KeptPlan(call, found, ["x", "residual", "out"]);
  },
);
