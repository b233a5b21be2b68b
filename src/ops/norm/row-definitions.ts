// What the definitions of the norms over the last axis share: alone, after a residual add, and backward.

import { checkNumber, checkOptions } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { range } from "../../core/integers.js";
import type { Shape } from "../../core/shapes.js";
import { checkReal, checkShaped, type OutOption } from "../../engines/checks.js";
import { planReduce } from "../../engines/reduce/index.js";
import { resultLike } from "../../engines/results.js";
import { planRows } from "../../engines/row/index.js";
import { precisionOfAll } from "../../engines/views.js";
import { type Planned, type Planner, type Results, type Tensor, View } from "../../runtime/operator/index.js";
import {
  affineGradients,
  type Backward,
  checkAffine,
  type GradientViews,
  gradientResults,
  type NormOptions,
} from "./affine.js";
import { type RowNormSpec, rowNormBackwardFormula, rowNormFormula } from "./row-formulas.js";
import { STATISTICS } from "./statistics.js";

export interface SumOutOption {
  /** Tensors or views to write into. Either may be exactly `x` or `residual`. */
  readonly out?: { readonly output?: Tensor; readonly sum?: Tensor };
}

type Kind = "layer" | "rms" | "scale" | "power";
type Options = NormOptions & { readonly p?: number };

const COMMON = ["weight", "eps", "activation", "out"] as const;
const OPTIONS = { layer: [...COMMON, "bias"], rms: COMMON, scale: COMMON, power: [...COMMON, "bias", "p"] } as const;

function checkNorm(name: string, kind: Kind, x: View, options: Planned<Options>) {
  const { weight, p = 2 } = options;
  if (checkReal("x", x).rank === 0) fail("INVALID_SHAPE", "x must have an axis to normalise over, got []");
  if (checkNumber("p", p) <= 0) fail("INVALID_ARGUMENT", `p must be positive, got ${p}`);
  const length = x.shape[x.rank - 1];
  // Scale norm's gain is usually one number.
  const isOneGain =
    kind === "scale" && (weight === undefined || (weight instanceof View && weight.count === 1 && weight.rank <= 1));
  const parameterShape: Shape = isOneGain ? (weight?.shape ?? []) : [length];
  const affine = checkAffine(isOneGain ? { ...options, weight: weight?.restride([length], [0]) } : options, length, x);
  const power = p === 1 ? "power1" : p === 2 ? "power2" : "power";
  const measurer = kind === "power" ? power : kind === "layer" ? kind : "rms";
  const spec: RowNormSpec = { ...affine.spec, name, measurer };
  const scalars = [kind === "scale" ? 1 : 1 / length, affine.eps, Math.sqrt(affine.eps), p];
  return { x, spec, affine, scalars, parameterShape };
}

type RowNorm = ReturnType<typeof checkNorm>;

export const forward = <K extends Kind>(name: string, kind: K) => ({
  name,
  parameters: ["x"],
  options: OPTIONS[kind],
  infer: (results: Results, x: View, options: Planned<Options & OutOption>) => ({
    ...checkNorm(name, kind, x, options),
    result: resultLike(results, x, options.out, { inPlace: [x] }),
  }),
  plan(planner: Planner, { result, x, spec, affine, scalars }: RowNorm & { result: View }): void {
    const inputs = [x, ...affine.views];
    planRows(planner, rowNormFormula(spec, false), x.rank - 1, { outputs: [result], inputs, scalars });
  },
});

export const afterAdd = <K extends Kind>(name: string, kind: K) => ({
  name,
  parameters: ["x", "residual"],
  options: OPTIONS[kind],
  infer(results: Results, x: View, residual: View, options: Planned<Options & SumOutOption>) {
    const norm = checkNorm(name, kind, x, options);
    const out = checkOptions("out", options.out ?? {}, ["output", "sum"]);
    const inPlace = [x, checkShaped("residual", residual, x.shape, "like x")];
    const output = resultLike(results, x, out.output, { name: "out.output", inPlace });
    const sum = resultLike(results, x, out.sum, { name: "out.sum", inPlace });
    return { ...norm, result: { output, sum }, residual };
  },
  plan(planner: Planner, problem: RowNorm & { result: { output: View; sum: View }; residual: View }): void {
    const { result, x, residual, spec, affine, scalars } = problem;
    const tensors = { outputs: [result.output, result.sum], inputs: [x, residual, ...affine.views], scalars };
    planRows(planner, rowNormFormula(spec, true), x.rank - 1, tensors);
  },
});

export const backward = <K extends Kind>(name: string, kind: K) => ({
  name,
  parameters: ["x", "gradOutput"],
  options: OPTIONS[kind],
  infer(results: Results, x: View, gradOutput: View, options: Planned<Backward<Options>>) {
    const norm = checkNorm(name, kind, x, options);
    const takesBias = kind === "layer" || kind === "power";
    const result = gradientResults(results, x, gradOutput, options, norm.parameterShape, takesBias);
    return { ...norm, result, gradOutput };
  },
  plan(planner: Planner, problem: RowNorm & { result: GradientViews; gradOutput: View }): void {
    const { x, gradOutput, spec, affine, scalars } = problem;
    const { gradInput, ...parameterGradients } = problem.result;
    const dtype = precisionOfAll([x, gradOutput, gradInput]);
    const statistics = range(STATISTICS).map(() => planner.scratch({ shape: x.shape.with(-1, 1), dtype }));
    planRows(planner, rowNormBackwardFormula(spec), x.rank - 1, {
      outputs: [gradInput, ...statistics],
      inputs: [x, gradOutput, ...affine.views],
      scalars,
    });
    const ones = x.shape.slice(1).map(() => 1);
    planReduce(planner, affineGradients(affine.spec), {
      inputs: [gradOutput, x, ...statistics, ...affine.views],
      outputs: Object.values(parameterGradients).map((view) =>
        view.restride([...ones, view.count], [...ones, view.strides[0] ?? 0]),
      ),
    });
  },
});
