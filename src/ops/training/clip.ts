import { checkNumber } from "../../core/check.js";
import { range } from "../../core/integers.js";
import { checkOptionalReal, checkReal, type OutOption } from "../../engines/checks.js";
import { type MapFormula, planMap } from "../../engines/map/index.js";
import { NORM, planReduce, type ReduceFormula } from "../../engines/reduce/index.js";
import { stepDownFor } from "../../engines/rescaling.js";
import { precisionOfAll } from "../../engines/views.js";
import { defineOperator, type Tensor } from "../../runtime/operator/index.js";
import { entriesOf, type Tensors } from "./tensors.js";

export interface ClipGradNormOptions extends OutOption {
  /** `Infinity` only measures the norm. */
  readonly maxNorm: number;
}

/** Stores the norm's running state and not the norm, which may overflow although the gradients can still be clipped. */
const SQUARES: ReduceFormula = { ...NORM, name: "squares", finish: (state) => state };
/** What PyTorch adds to the norm before it divides. */
const EPS = 1e-6;
/**
 * Merges those states, and gives the norm and the scale to clip by. The scale comes as two factors, since their
 * product may underflow. The scalar is `maxNorm`.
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

/**
 * Scales the gradients in place, so that their joint Euclidean norm is at most `maxNorm`, and gives the norm that they
 * had. It stays on the device, so nothing waits for it.
 *
 * @example
 * clipGradNorm(gradients, { maxNorm: 1 });
 * optimizer.step(gradients);
 */
export const clipGradNorm: (gradients: Tensors, options: ClipGradNormOptions) => Tensor = defineOperator({
  name: "clipGradNorm",
  parameters: ["gradients"],
  options: ["maxNorm", "out"],
  infer(results, given, { maxNorm, out }) {
    const gradients = entriesOf("gradients", given).map(([key, item]) => {
      const name = `gradients.${key}`;
      const gradient = checkReal(name, item);
      return results.add(gradient, gradient, { name });
    });
    if (maxNorm !== Infinity) checkNumber("maxNorm", maxNorm, 0);
    const dtype = precisionOfAll(gradients);
    return { result: results.add({ shape: [], dtype }, checkOptionalReal("out", out)), gradients, dtype, maxNorm };
  },
  plan(planner, { result: norm, gradients, dtype, maxNorm }) {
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
    if (maxNorm !== Infinity)
      for (const gradient of gradients) planMap(planner, CLIP, gradient, [gradient, ...factors]);
  },
  examples: ['["@37x200","@9"] maxNorm=1', '{"weight":"@9x7:transposed"} maxNorm=Infinity'],
  workloads: [{ call: '["@4096x4096","@14336x4096"] maxNorm=1' }],
});
