// An activation is one of the named ones, or a user's formula. Kernels need not know which.
import type { Real } from "../core/arithmetic.js";
import { fail, show } from "../core/errors.js";
import { ACTIVATION_NAMES, ACTIVATIONS, type ActivationName } from "./formula/activations.js";
import { differentiate, evaluate } from "./formula/evaluate.js";
import { type Formula, isFormula, programOf } from "./formula/program.js";

export type Activation = ActivationName | Formula;

/** `available` is how many inputs the call has for a formula. */
export function checkActivation(name: string, value: unknown, available = 1): Activation {
  if (ACTIVATION_NAMES.includes(value as ActivationName)) return value as ActivationName;
  if (!isFormula(value)) {
    const listed = ACTIVATION_NAMES.map((choice) => show(choice)).join(", ");
    return fail("INVALID_ARGUMENT", `${name} must be one of ${listed}, or made by formula(), got ${show(value)}`);
  }
  const { inputs, isList } = programOf(value);
  if (isList) fail("INVALID_ARGUMENT", `${name} must have one result, got a formula that returns an array`);
  if (inputs <= available) return value as Formula;
  return fail(
    "INVALID_ARGUMENT",
    `${name} is a formula of ${inputs} inputs; it may have one, or two where there is an addend or a residual to read`,
  );
}

/** These steps take a few instructions. The other functions take dozens, and many registers. */
const PLAIN_STEPS = ["neg", "abs", "square", "add", "sub", "mul", "maximum", "minimum", "relu", "relu6"];

/** Whether a formula is longer than any named activation, and so better kept in a loop than unrolled over a tile. */
export function isLong(activation: Activation | undefined): boolean {
  if (!isFormula(activation)) return false;
  const weights = programOf(activation).steps.map((step): number => {
    const isFunction = step.kind === "unary" || step.kind === "binary" || step.kind === "activation";
    return isFunction && !PLAIN_STEPS.includes(step.name) ? (step.kind === "activation" ? 16 : 32) : 1;
  });
  return weights.reduce((a, b) => a + b) > 32;
}

/** The activation's name as a valid PTX identifier. */
export function kernelNameOf(activation: Activation): string {
  return isFormula(activation) ? "formula" : activation.replace("-", "_");
}

export function applyActivation<V extends Real<V>>(activation: Activation | undefined, x: V): V {
  if (!activation) return x;
  return isFormula(activation) ? evaluate(activation, [x])[0] : ACTIVATIONS[activation].apply(x);
}

/** The gradient of an activation's input `x`, given the gradient of its output. */
export function activationGradient<V extends Real<V>>(activation: Activation, gradient: V, x: V): V {
  if (isFormula(activation)) return differentiate(activation, gradient, x);
  const { apply, chain } = ACTIVATIONS[activation];
  return chain(gradient, x, apply(x));
}
