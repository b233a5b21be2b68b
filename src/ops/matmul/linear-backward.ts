import { checkChoice, checkOptions } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { showShape } from "../../core/shapes.js";
import {
  checkAllowsTf32,
  checkGradOutput,
  checkList,
  checkOptionalReal,
  checkReal,
  checkTyped,
  type PrecisionOption,
} from "../../engines/checks.js";
import { asMatrix } from "../../engines/packed.js";
import { planReduce, SUM } from "../../engines/reduce/index.js";
import { defineOperator, type Tensor, type View } from "../../runtime/operator/index.js";
import { planFactors } from "./factors.js";

const GRADIENTS = ["gradInput", "gradWeight", "gradBias"] as const;
type Gradient = (typeof GRADIENTS)[number];

export interface LinearBackwardOptions<Wanted extends Gradient = Gradient> extends PrecisionOption {
  /** Which gradients to compute. Default: all three. */
  readonly only?: readonly Wanted[];
  /** Tensors or views to write into. An f32 one keeps the sums of narrow inputs unrounded. */
  readonly out?: { readonly [Name in NoInfer<Wanted>]?: Tensor };
}

/** The signature without its type parameter, through which a definition's arguments cannot be inferred. */
type AllGradients = (
  x: Tensor,
  weight: Tensor,
  gradOutput: Tensor,
  options?: LinearBackwardOptions,
) => Record<Gradient, Tensor>;

/**
 * The gradients of `linear` without its activation, with respect to `x`, the weight and the bias.
 *
 * @example
 * const { gradInput, gradWeight, gradBias } = linearBackward(x, weight, gradY);
 */
export const linearBackward: <const Wanted extends Gradient = Gradient>(
  x: Tensor,
  weight: Tensor,
  gradOutput: Tensor,
  options?: LinearBackwardOptions<Wanted>,
) => Record<Wanted, Tensor> = defineOperator({
  name: "linearBackward",
  parameters: ["x", "weight", "gradOutput"],
  options: ["only", "precision", "out"],
  infer(results, x, weight, gradOutput, options) {
    const { only = GRADIENTS, out = {} } = options;
    const wanted = checkList("only", only, (name, item) => checkChoice(name, item, GRADIENTS));
    checkOptions("out", out, wanted);
    const { dtype } = checkReal("x", x);
    checkTyped("weight", weight, [dtype]);
    if (weight.rank !== 2 || x.rank === 0 || x.shape.at(-1) !== weight.shape[1])
      fail(
        "INVALID_SHAPE",
        `x [..., in] and weight [out, in] must agree on in, got ${showShape(x.shape)} and ${showShape(weight.shape)}`,
      );
    checkTyped("gradOutput", checkGradOutput(gradOutput, x.shape.with(-1, weight.shape[0])), [dtype]);

    const shapes = { gradInput: x.shape, gradWeight: weight.shape, gradBias: weight.shape.slice(0, 1) };
    const result: { [Name in Gradient]?: View } = {};
    for (const key of wanted) {
      const name = `out.${key}`;
      result[key] ??= results.add({ shape: shapes[key], dtype }, checkOptionalReal(name, out[key]), { name });
    }
    return { result, x, weight, gradOutput, allowTf32: checkAllowsTf32(options) };
  },
  plan(planner, { result: { gradInput, gradWeight, gradBias }, x, weight, gradOutput, allowTf32 }) {
    if (gradInput) {
      const [a, output] = [gradOutput, gradInput].map((view) => (view.rank === 1 ? view.unsqueeze(0) : view));
      planner.reusingScratch(() => planFactors(planner, { a, b: weight.transpose(), output, allowTf32 }));
    }
    if (gradWeight) {
      planner.reusingScratch(() => {
        const [a, b] = [gradOutput, x].map((view) => asMatrix(planner, view).transpose());
        planFactors(planner, { a, b, output: gradWeight, allowTf32 });
      });
    }
    if (gradBias) {
      const output = x.shape.slice(1).reduce((view) => view.unsqueeze(0), gradBias);
      planReduce(planner, SUM, { outputs: [output], inputs: [gradOutput] });
    }
  },
  examples: ["37x45 21x45 37x21", "2x5x40 24x40 2x5x24 only=gradWeight,gradBias", "45 21x45 21"],
  workloads: [{ call: "4096x4096 4096x4096 4096x4096" }],
}) satisfies AllGradients;
