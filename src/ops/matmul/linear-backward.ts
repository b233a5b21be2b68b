import { checkChoice, checkOptions } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { showShape } from "../../core/shapes.js";
import {
  checkAllowsTf32,
  checkDTypeAmong,
  checkGradOutput,
  checkList,
  checkOptionalReal,
  checkReal,
  checkTyped,
  type PrecisionOption,
} from "../../engines/checks.js";
import { NO_EPILOGUE } from "../../engines/epilogue.js";
import { asMatrix } from "../../engines/packed.js";
import { planReduce, SUM } from "../../engines/reduce/index.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { planFactors } from "./factors.js";

const GRADIENTS = ["gradInput", "gradWeight", "gradBias"] as const;
type Gradient = (typeof GRADIENTS)[number];

export interface LinearBackwardOptions<Wanted extends Gradient = Gradient> extends PrecisionOption {
  /** Which gradients to work out. Default: all three. */
  readonly only?: readonly Wanted[];
  /** Tensors or views to write into. An f32 one keeps the sums of narrow inputs unrounded. */
  readonly out?: { readonly [Name in NoInfer<Wanted>]?: Tensor };
}

const run = operator(
  "linearBackward",
  ["x", "weight", "gradOutput"],
  (planner, x: View, weight: View, gradOutput: View, options: Planned<LinearBackwardOptions>) => {
    const { only = GRADIENTS, out = {} } = checkOptions("the options", options, ["only", "precision", "out"]);
    const wanted = checkList("only", only, (name, item) => checkChoice(name, item, GRADIENTS));
    checkOptions("out", out, wanted);
    const { dtype } = checkReal("x", x);
    checkTyped("weight", weight, [dtype]);
    if (weight.rank !== 2 || x.rank === 0 || x.shape.at(-1) !== weight.shape[1])
      fail(
        "INVALID_SHAPE",
        `x [..., in] and weight [out, in] must agree on in, got ${showShape(x.shape)} and ${showShape(weight.shape)}`,
      );
    checkDTypeAmong("gradOutput", checkGradOutput(gradOutput, x.shape.with(-1, weight.shape[0])), [dtype]);

    const shapes = { gradInput: x.shape, gradWeight: weight.shape, gradBias: weight.shape.slice(0, 1) };
    const results: { [Name in Gradient]?: View } = {};
    for (const key of wanted) {
      const name = `out.${key}`;
      results[key] ??= planner.result({ shape: shapes[key], dtype }, checkOptionalReal(name, out[key]), { name });
    }
    const { gradInput, gradWeight, gradBias } = results;
    const common = { epilogue: NO_EPILOGUE, allowTf32: checkAllowsTf32(options), isWeight: false };
    if (gradInput) {
      const [a, output] = [gradOutput, gradInput].map((view) => (view.rank === 1 ? view.unsqueeze(0) : view));
      planner.reusingScratch(() => planFactors(planner, { ...common, a, b: weight.transpose(), output }));
    }
    if (gradWeight) {
      planner.reusingScratch(() => {
        const [a, b] = [gradOutput, x].map((view) => asMatrix(planner, view).transpose());
        planFactors(planner, { ...common, a, b, output: gradWeight });
      });
    }
    if (gradBias) {
      const output = x.shape.slice(1).reduce((view) => view.unsqueeze(0), gradBias);
      planReduce(planner, SUM, { outputs: [output], inputs: [gradOutput] });
    }
    return results as Record<Gradient, View>;
  },
);

/**
 * The gradients of `linear` without its activation, with respect to `x`, the weight and the bias.
 *
 * @example
 * const { gradInput, gradWeight, gradBias } = linearBackward(x, weight, gradY);
 */
export function linearBackward<const Wanted extends Gradient = Gradient>(
  x: Tensor,
  weight: Tensor,
  gradOutput: Tensor,
  options: LinearBackwardOptions<Wanted> = {},
): Record<Wanted, Tensor> {
  return run(x, weight, gradOutput, options);
}
