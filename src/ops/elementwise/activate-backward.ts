import { type Activation, activationGradient, checkActivation, kernelNameOf } from "../../engines/activation.js";
import { checkGradOutput, checkReal, type OutOption } from "../../engines/checks.js";
import type { MapFormula } from "../../engines/map/index.js";
import { operator, type Planned } from "../../runtime/operator.js";
import type { View } from "../../runtime/plan/view.js";
import type { Tensor } from "../../runtime/tensor.js";
import { planOnFloats } from "./operands.js";

const run = operator(
  "activateBackward",
  ["x", "gradOutput", "activation"],
  (planner, x: View, gradOutput: View, name: Activation, options: Planned<OutOption>) => {
    checkGradOutput(gradOutput, checkReal("x", x).shape);
    const activation = checkActivation("activation", name);
    const formula: MapFormula = {
      name: `${kernelNameOf(activation)}Backward`,
      variant: activation,
      apply: ([value, gradient]) => activationGradient(activation, gradient, value),
    };
    return planOnFloats(planner, formula, [x, gradOutput], options);
  },
);

/**
 * The gradient of `activate` with respect to `x`. A formula is differentiated for you. For `"relu"` and `"relu6"` the
 * output serves as `x` too, so a fused layer need not keep its input.
 *
 * @example
 * const gradX = activateBackward(x, gradY, "gelu");
 */
export function activateBackward(
  x: Tensor,
  gradOutput: Tensor,
  activation: Activation,
  options: OutOption = {},
): Tensor {
  return run(x, gradOutput, activation, options);
}
