import { checkOptions } from "../../core/check.js";
import { layoutOf } from "../../core/shapes.js";
import {
  checkAllowsTf32,
  checkOptionalReal,
  checkReal,
  checkTyped,
  type OutOption,
  type PrecisionOption,
  spatialRankOf,
} from "../../engines/checks.js";
import { checkStage, type StageOptions } from "../../engines/epilogue.js";
import type { Planned } from "../../runtime/operator.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { ALGORITHM_OPTIONS, type AlgorithmOptions, checkAlgorithmOptions } from "./algorithm-options.js";
import type { ConvAlgorithm } from "./algorithms.js";
import { checkGeometry, GEOMETRY_OPTIONS, type GeometryOptions, outputShapeOf } from "./geometry.js";
import type { ConvProblem } from "./problem.js";

export interface ConvOptions extends GeometryOptions, StageOptions, PrecisionOption, AlgorithmOptions, OutOption {
  /** Added after the batch norm and before the activation. It may be `out` itself. */
  readonly residual?: Tensor;
}

const OPTIONS = [
  ...GEOMETRY_OPTIONS,
  "bias",
  "batchNorm",
  "residual",
  "activation",
  "precision",
  ...ALGORITHM_OPTIONS,
  "out",
] as const;

/** Checks a call, and tells the planner of its result and workspace. The options in `without` are refused. */
export function checkConv(
  planner: Planner,
  x: View,
  weight: View,
  options: Planned<ConvOptions>,
  without: readonly (keyof ConvOptions)[] = [],
): { problem: ConvProblem; algorithm: ConvAlgorithm } {
  checkOptions(
    "the options",
    options,
    OPTIONS.filter((name) => !without.includes(name)),
  );
  spatialRankOf("x", checkReal("x", x));
  checkTyped("weight", weight, [x.dtype]);
  const geometry = checkGeometry(x.shape, weight.shape, options);
  const shape = outputShapeOf(geometry);
  const residual = checkOptionalReal("residual", options.residual);
  const epilogue = { ...checkStage(options, shape[1], x.dtype), addend: residual?.broadcast("residual", shape) };
  const algorithm = checkAlgorithmOptions(planner, options);
  const output = planner.result({ shape, dtype: x.dtype, layout: layoutOf(x) }, checkOptionalReal("out", options.out), {
    inPlace: [residual],
  });
  return { problem: { geometry, x, weight, output, epilogue, allowTf32: checkAllowsTf32(options) }, algorithm };
}
