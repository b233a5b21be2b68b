import { within } from "../../core/errors.js";
import { planCall } from "../../runtime/operator/call.js";
import { operator, type Planned, undefinedOperator } from "../../runtime/operator.js";
import { type Candidate, candidates, solve } from "../../runtime/plan/algorithm.js";
import { KeptPlan } from "../../runtime/plan/kept-plan.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { AUTOMATIC_ALGORITHMS, type ConvAlgorithm, forwardAlgorithms, NAMED_ALGORITHMS } from "./algorithms.js";
import { type ConvOptions, checkConv } from "./options.js";

export { foldBatchNorm, foldBatchNormIntoWeight } from "./fold.js";
export type { ConvAlgorithm, ConvOptions };

/** An algorithm that can do a convolution, and the workspace that it takes. */
export interface ConvCandidate extends Candidate<Exclude<ConvAlgorithm, "auto">> {}

/** A convolution that is ready to run, from `planConv`. */
export interface ConvPlan extends KeptPlan<"x" | "residual" | "out"> {}

const PARAMETERS = ["x", "weight"];

function describe(
  planner: Planner,
  x: View,
  weight: View,
  options: Planned<ConvOptions>,
  without?: readonly (keyof ConvOptions)[],
): { output: View; algorithm: string } {
  const { problem, algorithm } = checkConv(planner, x, weight, options, without);
  return { output: problem.output, algorithm: solve(forwardAlgorithms(algorithm), problem, planner, algorithm) };
}

const run = operator(
  "conv",
  PARAMETERS,
  (planner, x: View, weight: View, options: Planned<ConvOptions>) => describe(planner, x, weight, options).output,
);

/**
 * Convolution (cross-correlation, as in PyTorch) of `[N, C, ...spatial]` with `[K, C / groups, ...taps]`, in one to
 * three dimensions. Bias, batch norm, residual and activation are fused, in that order.
 *
 * @example
 * const y = conv(x, weight, { stride: 2, padding: 3, batchNorm, activation: "relu" });
 */
export function conv(x: Tensor, weight: Tensor, options: ConvOptions = {}): Tensor {
  return run(x, weight, options);
}

function listAlgorithms(planner: Planner, x: View, weight: View, options: Planned<ConvOptions>): Candidate[] {
  const { problem } = checkConv(planner, x, weight, options, ["algorithm", "workspace"]);
  const bytes = new Map<string, number>();
  // Winograd may take another tile by name than under "auto", so it gets room for either.
  for (const list of [AUTOMATIC_ALGORITHMS, NAMED_ALGORITHMS])
    for (const { algorithm, workspaceBytes } of candidates(list, problem, planner))
      bytes.set(algorithm, Math.max(workspaceBytes, bytes.get(algorithm) ?? 0));
  return Array.from(bytes, ([algorithm, workspaceBytes]) => ({ algorithm, workspaceBytes }));
}

/**
 * The algorithms that can do a convolution within `maxWorkspaceBytes`: those that `"auto"` chooses among, cheapest
 * first by the cost model, and then `"fft"`. The first is the one that `conv` takes, unless it has been tuned. Nothing
 * is compiled, allocated or launched.
 *
 * @example
 * for (const { algorithm, workspaceBytes } of convAlgorithms(x, weight, { padding: 1 })) console.log(algorithm, workspaceBytes);
 */
export function convAlgorithms(
  x: Tensor,
  weight: Tensor,
  options: Omit<ConvOptions, "algorithm" | "workspace"> = {},
): ConvCandidate[] {
  return within(
    "convAlgorithms",
    () =>
      planCall(undefinedOperator("convAlgorithms", PARAMETERS, listAlgorithms), [x, weight, options]).problem
        .result as ConvCandidate[],
  );
}

/**
 * Chooses the algorithm and allocates its memory now, so that `run` only launches. The plan owns its workspace, and
 * borrows the tensors.
 *
 * @example
 * using plan = planConv(x, weight, { padding: 1, activation: "relu" });
 * const out = device.empty(plan.output);
 * for (const frame of frames) plan.run({ x: frame, out });
 */
export function planConv(x: Tensor, weight: Tensor, options: Omit<ConvOptions, "workspace"> = {}): ConvPlan {
  return within("planConv", () => {
    const call = planCall(
      undefinedOperator(
        "conv",
        PARAMETERS,
        (planner, ...args: [View, View, Planned<ConvOptions>]) => describe(planner, ...args, ["workspace"]).algorithm,
      ),
      [x, weight, options],
    );
    return new KeptPlan(call, call.problem.result as string, ["x", "residual", "out"]);
  });
}
