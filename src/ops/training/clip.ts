import { checkNumber, checkOptions } from "../../core/check.js";
import { within } from "../../core/errors.js";
import { range } from "../../core/integers.js";
import { checkOptionalReal, checkReal, type OutOption } from "../../engines/checks.js";
import { type MapFormula, planMap } from "../../engines/map/index.js";
import { NORM, planReduce, type ReduceFormula } from "../../engines/reduce/index.js";
import { stepDownFor } from "../../engines/rescaling.js";
import { precisionOfAll } from "../../engines/views.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { namedTensors, type Tensors } from "./tensors.js";

export interface ClipGradNormOptions extends OutOption {
  /** `Infinity` only measures the norm. */
  readonly maxNorm: number;
}

/** Gives the state of a norm as it is, since gradients can be clipped even if their norm is too large for a float. */
const SQUARES: ReduceFormula = { ...NORM, name: "squares", finish: (state) => state };
/** What PyTorch adds to the norm before it divides. */
const EPS = 1e-6;
/**
 * From those states to the norm, and to two factors whose product may be too small for a float. The scalar is the
 * largest norm allowed.
 */
const FACTORS: ReduceFormula = {
  ...NORM,
  name: "clipFactors",
  finish([squares, unit], _, [maxNorm]) {
    const root = squares.sqrt();
    const norm = root.mul(unit);
    const step = stepDownFor(norm);
    const rest = maxNorm.div(root.fma(unit.mul(step), step.mul(EPS)));
    const one = norm.constant(1);
    const isWithin = one.lt(rest.mul(step));
    return [norm, isWithin.select(one, step), isWithin.select(one, rest)];
  },
};
const CLIP: MapFormula = { name: "clip", apply: ([gradient, step, rest]) => gradient.mul(step).mul(rest) };

const run = operator(
  "clipGradNorm",
  ["gradients"],
  (planner, gradients: readonly View[], names: readonly string[], options: Planned<ClipGradNormOptions>) => {
    const { maxNorm, out } = checkOptions("the options", options, ["maxNorm", "out"]);
    const clips = maxNorm !== Infinity;
    if (clips) checkNumber("maxNorm", maxNorm, 0);
    for (const [i, gradient] of gradients.entries())
      planner.result(checkReal(names[i], gradient), gradient, { name: names[i] });
    const dtype = precisionOfAll(gradients);
    const norm = planner.result({ shape: [], dtype }, checkOptionalReal("out", out));
    const states = range(2).map(() => planner.scratch({ shape: [gradients.length], dtype }));
    const factors = range(2).map(() => planner.scratch({ shape: [], dtype }));
    for (const [i, gradient] of gradients.entries()) {
      const ones = gradient.shape.map(() => 1);
      planReduce(planner, SQUARES, {
        outputs: states.map((cells) => cells.restride(ones, ones, i)),
        inputs: [gradient],
      });
    }
    planReduce(planner, FACTORS, {
      inputs: states,
      areStates: true,
      outputs: [norm, ...factors].map((view) => view.unsqueeze(0)),
      scalars: [maxNorm],
    });
    if (clips) for (const gradient of gradients) planMap(planner, CLIP, gradient, [gradient, ...factors]);
    return norm;
  },
);

/**
 * Scales the gradients in place, so that their joint Euclidean norm is at most `maxNorm`, and gives the norm that they
 * had. It stays on the device, so nothing waits for it.
 *
 * @example
 * clipGradNorm(gradients, { maxNorm: 1 });
 * optimizer.step(gradients);
 */
export function clipGradNorm(gradients: Tensors, options: ClipGradNormOptions): Tensor {
  const named = within("clipGradNorm", () => namedTensors("gradients", gradients));
  return run(
    [...named.values()],
    [...named.keys()].map((key) => `gradients.${key}`),
    options,
  );
}
