import { checkAxis, checkChoice, checkInteger, checkNumber, checkOptions, MAX_INT32 } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { showShape } from "../../core/shapes.js";
import {
  checkFraction,
  checkGradOutput,
  checkOptionalReal,
  checkPerChannel,
  checkReal,
  checkSizes,
  type OutOption,
} from "../../engines/checks.js";
import { checkIndices } from "../../engines/indices.js";
import { COPY, planMap, scratchCopy } from "../../engines/map/index.js";
import { between, checkRange } from "../../engines/range-check.js";
import { planReduce } from "../../engines/reduce/index.js";
import { resultLike } from "../../engines/results.js";
import { MAX_NUMBERED_COLUMNS } from "../../engines/row/formula.js";
import { planRows } from "../../engines/row/index.js";
import { repeatAround } from "../../engines/split.js";
import { precisionOfAll } from "../../engines/views.js";
import { defineOperator, type Planned, type Planner, type Tensor, type View } from "../../runtime/operator/index.js";
import { holds } from "../numeric.js";
import { planGather } from "../shaping/gather-kernels.js";
import { COUNT, ENCODE, LOSS_UNIT, rowFormula, TOTAL_LOSS, WEIGHTED_COUNT } from "./cross-entropy-formulas.js";

export interface CrossEntropyOptions extends OutOption {
  /** The axis of the classes. Default −1, the last. */
  readonly axis?: number;
  /** Default `"mean"`, over the targets that are not ignored. */
  readonly reduction?: "mean" | "sum" | "none";
  /** A factor for each class's term of the loss, in the dtype of `logits` or f32. The mean divides by the targets' weights. */
  readonly weight?: Tensor;
  /** A target that adds nothing to the loss, and has no gradient. Default −100. */
  readonly ignoreIndex?: number;
  /** The share of each target's probability that is spread over all the classes. Default 0. */
  readonly labelSmoothing?: number;
}

export interface CrossEntropyBackwardOptions extends Omit<CrossEntropyOptions, "out"> {
  /** The gradient with respect to the loss, such as a loss scale: a number, or a tensor of the loss's shape. Default 1. */
  readonly gradOutput?: Tensor | number;
  /** Tensors or views to write into. `gradInput` may be exactly `logits`. */
  readonly out?: { readonly loss?: Tensor; readonly gradInput?: Tensor };
}

const SHARED_OPTIONS = ["axis", "reduction", "weight", "ignoreIndex", "labelSmoothing", "out"] as const;
const EXAMPLES = [
  "37x200 37:i32:0..199",
  "3x7x5 3x5:u8:0..6 axis=1 ignoreIndex=2 labelSmoothing=0.1 reduction=sum",
  "5x37 5:i64:0..36 reduction=none",
  "5x37 5:i32:0..36 weight=@37:1..2 labelSmoothing=0.1",
];
const HEADLINE = "4096x32000 4096:i32:0..31999";

function checkProblem(logits: View, targets: View, options: Planned<Omit<CrossEntropyOptions, "out">>) {
  const axis = checkAxis("axis", options.axis ?? -1, checkReal("logits", logits).rank);
  const classes = logits.shape[axis];
  const rows = logits.shape.toSpliced(axis, 1);
  checkIndices("targets", targets, ["u32", "u8"]);
  checkSizes("targets", targets, rows, `, a class for each row of logits along axis ${axis}`);
  if (classes === 0) fail("INVALID_SHAPE", `logits is ${showShape(logits.shape)}, with no classes along axis ${axis}`);
  if (classes > MAX_NUMBERED_COLUMNS)
    fail("UNSUPPORTED", `there may be up to ${MAX_NUMBERED_COLUMNS} classes, got ${classes}`);
  const reduction = checkChoice("reduction", options.reduction ?? "mean", ["mean", "sum", "none"]);
  return {
    logits,
    targets: targets.unsqueeze(axis),
    axis,
    reduction,
    weight: options.weight === undefined ? undefined : checkPerChannel("weight", options.weight, classes, logits.dtype),
    ignoreIndex: checkInteger("ignoreIndex", options.ignoreIndex ?? -100, -MAX_INT32 - 1, 2 ** 32 - 1),
    smoothing: checkFraction("labelSmoothing", options.labelSmoothing ?? 0),
    lossSpec: { shape: reduction === "none" ? rows : [], dtype: logits.dtype },
  };
}

/** The weight of each target's class, and zero for a target that names none. */
function planTargetWeights(planner: Planner, weight: View, targets: View, axis: number): View {
  const picked = planner.scratch({ shape: targets.shape, dtype: weight.dtype });
  const table = repeatAround(weight, axis, targets.shape.with(axis, weight.count));
  const indices = targets.dtype === "u8" ? scratchCopy(planner, targets, "i32") : targets;
  planGather(planner, { result: picked, x: table, indices, along: axis });
  return picked;
}

function planLoss(
  planner: Planner,
  problem: ReturnType<typeof checkProblem>,
  loss: View,
  gradInput?: View,
  gradOutput: View | number = 1,
): void {
  const { logits, targets, axis, reduction, weight, ignoreIndex, smoothing } = problem;
  const classes = logits.shape[axis];
  const dtype = precisionOfAll([logits, loss]);
  const isMean = reduction === "mean";
  const ones = logits.shape.map(() => 1);
  const withAllAxes = (view: View): View =>
    reduction === "none" ? view.unsqueeze(axis) : view.broadcast("the loss", ones);
  if (targets.count === 0) {
    planMap(planner, COPY, loss, [isMean ? Number.NaN : 0]);
    return;
  }
  const allowed = holds(targets.dtype, ignoreIndex) ? ignoreIndex : undefined;
  checkRange(planner, { ...between("targets", targets, 0, classes - 1, "ignoreIndex or a class"), allowed });
  const codes = planner.scratch({ shape: targets.shape, dtype });
  planMap(planner, ENCODE, codes, [targets, ignoreIndex, classes]);
  const weights = weight ? [planTargetWeights(planner, weight, targets, axis)] : [];
  const counts = isMean ? [withAllAxes(planner.scratch({ shape: [], dtype }))] : [];
  for (const output of counts)
    planReduce(planner, weight ? WEIGHTED_COUNT : COUNT, { outputs: [output], inputs: [codes, ...weights] });

  const losses = reduction === "none" ? withAllAxes(loss) : planner.scratch({ shape: targets.shape, dtype });
  const isScaled = typeof gradOutput !== "number";
  const isSmoothed = smoothing > 0;
  const formula = rowFormula({
    isSmoothed,
    hasGradient: gradInput !== undefined,
    isScaled,
    isMean,
    isWeighted: weight !== undefined,
  });
  if (weight && isSmoothed) weights.push(repeatAround(weight, axis, logits.shape));
  planRows(planner, formula, axis, {
    outputs: gradInput ? [gradInput, losses] : [losses.broadcast("the loss", logits.shape)],
    inputs: [logits, codes, ...(isScaled ? [withAllAxes(gradOutput)] : []), ...counts, ...weights],
    scalars: [1 - smoothing, smoothing / classes, isScaled ? 1 : gradOutput, reduction === "none" ? LOSS_UNIT : 1],
  });
  if (reduction !== "none")
    planReduce(planner, TOTAL_LOSS, { outputs: [withAllAxes(loss)], inputs: [losses], extras: counts });
}

/**
 * −log softmax(logits) at each row's target class.
 *
 * @example
 * const loss = crossEntropy(logits, labels);
 */
export const crossEntropy: (logits: Tensor, targets: Tensor, options?: CrossEntropyOptions) => Tensor = defineOperator({
  name: "crossEntropy",
  parameters: ["logits", "targets"],
  options: SHARED_OPTIONS,
  infer(results, logits, targets, options) {
    const problem = checkProblem(logits, targets, options);
    return { result: results.add(problem.lossSpec, checkOptionalReal("out", options.out)), problem };
  },
  plan: (planner, { result, problem }) => planLoss(planner, problem, result),
  examples: EXAMPLES,
  workloads: [{ call: HEADLINE, code: { title: "Cross-entropy", rules: ["wide-accesses", "fewest-bytes"] } }],
});

/**
 * The loss of `crossEntropy` and its gradient with respect to the logits, from one kernel that stores no probabilities.
 *
 * @example
 * const { loss } = crossEntropyBackward(logits, labels, { out: { gradInput: logits } }); // in place
 */
export const crossEntropyBackward: (
  logits: Tensor,
  targets: Tensor,
  options?: CrossEntropyBackwardOptions,
) => { loss: Tensor; gradInput: Tensor } = defineOperator({
  name: "crossEntropyBackward",
  parameters: ["logits", "targets"],
  options: [...SHARED_OPTIONS, "gradOutput"],
  infer(results, logits, targets, options) {
    const { gradOutput = 1, out = {} } = options;
    checkOptions("out", out, ["loss", "gradInput"]);
    const problem = checkProblem(logits, targets, options);
    const scale =
      typeof gradOutput === "number"
        ? checkNumber("gradOutput", gradOutput)
        : checkGradOutput(gradOutput, problem.lossSpec.shape);
    const loss = results.add(problem.lossSpec, checkOptionalReal("out.loss", out.loss), { name: "out.loss" });
    const gradInput = resultLike(results, logits, out.gradInput, { name: "out.gradInput", inPlace: [logits] });
    return { result: { loss, gradInput }, problem, scale };
  },
  plan: (planner, { result, problem, scale }) => planLoss(planner, problem, result.loss, result.gradInput, scale),
  examples: [...EXAMPLES, "5x37 5:i32:0..36 reduction=none gradOutput=@5"],
  workloads: [{ call: HEADLINE }],
});
