import {
  type Activation,
  activationGradient,
  applyActivation,
  checkActivation,
  kernelNameOf,
} from "../../engines/activation.js";
import { checkGradOutput, checkReal, type OutOption } from "../../engines/checks.js";
import { SWIGLU } from "../../engines/map/formulas.js";
import type { MapFormula } from "../../engines/map/index.js";
import { defineOperator, type Tensor } from "../../runtime/operator/index.js";
import { inferElementwise, planElementwise } from "./operands.js";

/**
 * Applies an activation function to each element.
 *
 * @example
 * const y = activate(x, "gelu");
 */
export const activate: (x: Tensor, activation: Activation, options?: OutOption) => Tensor = defineOperator({
  name: "activate",
  parameters: ["x", "activation"],
  options: ["out"],
  infer(results, x, given, { out }) {
    const activation = checkActivation("activation", given);
    const formula: MapFormula = {
      name: kernelNameOf(activation),
      variant: activation,
      apply: ([value]) => applyActivation(activation, value),
    };
    return inferElementwise(results, { formula, operands: [checkReal("x", x)] }, out);
  },
  plan: planElementwise,
  examples: ["37x200 gelu", "2x5x7x3:channels-last:-4..4 hardswish"],
  workloads: [
    { call: "16384x4096 gelu" },
    { call: "512x4096 silu", demo: { title: "activate, SiLU", small: "8x512 silu" } },
  ],
});

/**
 * The gradient of `activate` with respect to `x`. A formula is differentiated for you. For `"relu"` and `"relu6"` the
 * output serves as `x` too, so a fused layer need not keep its input.
 *
 * @example
 * const gradX = activateBackward(x, gradY, "gelu");
 */
export const activateBackward: (x: Tensor, gradOutput: Tensor, activation: Activation, options?: OutOption) => Tensor =
  defineOperator({
    name: "activateBackward",
    parameters: ["x", "gradOutput", "activation"],
    options: ["out"],
    infer(results, x, gradOutput, given, { out }) {
      checkGradOutput(gradOutput, checkReal("x", x).shape);
      const activation = checkActivation("activation", given);
      const formula: MapFormula = {
        name: `${kernelNameOf(activation)}Backward`,
        variant: activation,
        apply: ([value, gradient]) => activationGradient(activation, gradient, value),
      };
      return inferElementwise(results, { formula, operands: [x, gradOutput] }, out);
    },
    plan: planElementwise,
    examples: ["37x200 37x200 gelu", "9x7:transposed 9x7 relu"],
    workloads: [{ call: "16384x4096 16384x4096 gelu" }],
  });

/**
 * silu(gate) × up, with broadcasting.
 *
 * @example
 * const both = linear(x, gateAndUp);
 * const inner = swiglu(both.slice(-1, 0, width), both.slice(-1, width));
 */
export const swiglu: (gate: Tensor, up: Tensor, options?: OutOption) => Tensor = defineOperator({
  name: "swiglu",
  parameters: ["gate", "up"],
  options: ["out"],
  infer: (results, gate, up, { out }) =>
    inferElementwise(results, { formula: SWIGLU, operands: [checkReal("gate", gate), checkReal("up", up)] }, out),
  plan: planElementwise,
  examples: ["37x200 37x200", "5x9x7 9x1"],
  workloads: [{ call: "16384x4096 16384x4096" }],
});
