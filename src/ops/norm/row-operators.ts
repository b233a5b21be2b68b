// Makes the operators of a norm over the last axis: alone, after a residual add, and backward.
import { checkNumber, checkOptions } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { range } from "../../core/integers.js";
import { layoutOf, type Shape } from "../../core/shapes.js";
import { checkOptionalReal, checkReal, checkShaped, type OutOption } from "../../engines/checks.js";
import { planReduce } from "../../engines/reduce/index.js";
import { planRows } from "../../engines/row/index.js";
import { precisionOfAll } from "../../engines/views.js";
import { operator, type Planned } from "../../runtime/operator.js";
import { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { affineGradients, type Backward, checkAffine, gradientResults, type NormOptions } from "./affine.js";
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

function checkNorm(name: string, kind: Kind, x: View, options: Planned<Options> & { out?: unknown }) {
  const { weight, p = 2 } = checkOptions("the options", options, OPTIONS[kind]);
  if (checkReal("x", x).rank === 0) fail("INVALID_SHAPE", "x must have an axis to normalise over, got []");
  if (checkNumber("p", p) <= 0) fail("INVALID_ARGUMENT", `p must be positive, got ${p}`);
  const length = x.shape[x.rank - 1];
  // Scale norm's gain is usually one number.
  const isOneGain =
    kind === "scale" && (weight === undefined || (weight instanceof View && weight.count === 1 && weight.rank <= 1));
  const parameterShape: Shape = isOneGain ? (weight?.shape ?? []) : [length];
  const affine = checkAffine(isOneGain ? { ...options, weight: weight?.restride([length], [0]) } : options, length, x);
  const power = p === 1 ? "power1" : p === 2 ? "power2" : "power";
  const spec: RowNormSpec = {
    ...affine.spec,
    name,
    measurer: kind === "power" ? power : kind === "layer" ? kind : "rms",
  };
  const scalars = [kind === "scale" ? 1 : 1 / length, affine.eps, Math.sqrt(affine.eps), p];
  return { spec, affine, scalars, parameterShape, like: { shape: x.shape, dtype: x.dtype, layout: layoutOf(x) } };
}

export const normOperator = (name: string, kind: Kind) =>
  operator(name, ["x"], (planner, x: View, options: Planned<Options & OutOption>) => {
    const { spec, affine, scalars, like } = checkNorm(name, kind, x, options);
    const result = planner.result(like, checkOptionalReal("out", options.out), { inPlace: [x] });
    planRows(planner, rowNormFormula(spec, false), x.rank - 1, {
      outputs: [result],
      inputs: [x, ...affine.views],
      scalars,
    });
    return result;
  });

export const addNormOperator = (name: string, kind: Kind) =>
  operator(name, ["x", "residual"], (planner, x: View, residual: View, options: Planned<Options & SumOutOption>) => {
    const { spec, affine, scalars, like } = checkNorm(name, kind, x, options);
    const out = checkOptions("out", options.out ?? {}, ["output", "sum"]);
    const inPlace = [x, checkShaped("residual", residual, x.shape, "like x")];
    const [output, sum] = (["output", "sum"] as const).map((key) =>
      planner.result(like, checkOptionalReal(`out.${key}`, out[key]), { name: `out.${key}`, inPlace }),
    );
    const tensors = { outputs: [output, sum], inputs: [...inPlace, ...affine.views], scalars };
    planRows(planner, rowNormFormula(spec, true), x.rank - 1, tensors);
    return { output, sum };
  });

export const backwardOperator = <Key extends "gradBias" = never>(name: string, kind: Kind, ...more: Key[]) =>
  operator(name, ["x", "gradOutput"], (planner, x: View, gradOutput: View, options: Planned<Backward<Options>>) => {
    const { spec, affine, scalars, parameterShape } = checkNorm(name, kind, x, options);
    const results = gradientResults(
      planner,
      [x, gradOutput],
      options,
      ["gradInput", "gradWeight", ...more],
      parameterShape,
    );
    const dtype = precisionOfAll([x, gradOutput, results.gradInput]);
    const statistics = range(STATISTICS).map(() => planner.scratch({ shape: x.shape.with(-1, 1), dtype }));
    planRows(planner, rowNormBackwardFormula(spec), x.rank - 1, {
      outputs: [results.gradInput, ...statistics],
      inputs: [x, gradOutput, ...affine.views],
      scalars,
    });
    const ones = x.shape.slice(1).map(() => 1);
    const outputs = [results.gradWeight, ...more.map((key) => results[key])].map((view: View) =>
      view.restride([...ones, view.count], [...ones, view.strides[0] ?? 0]),
    );
    planReduce(planner, affineGradients(affine.spec), {
      inputs: [gradOutput, x, ...statistics, ...affine.views],
      outputs,
    });
    return results;
  });
