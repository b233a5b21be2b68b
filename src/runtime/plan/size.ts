// About how much of the JavaScript heap a plan takes, so that its cache can be bounded by size.
import type { Plan, Step } from "./plan.js";

const STEP_BYTES = 1024;
const POINTER_BYTES = 64;
/** A tensor map keeps an encoding for each address that it meets. This allows for a model's layers. */
const MAP_BYTES = 16 * 1024;

function bytesOfStep(step: Step, counted: WeakSet<object>): number {
  if (step.kind === "loop") return step.steps.reduce((sum, inner) => sum + bytesOfStep(inner, counted), STEP_BYTES);
  if (step.kind !== "launch") return STEP_BYTES;
  const { kernel, params, pointers, maps } = step;
  const text = counted.has(kernel) ? 0 : (kernel.ptx?.length ?? 0);
  counted.add(kernel);
  return STEP_BYTES + text + params.length + POINTER_BYTES * pointers.length + MAP_BYTES * maps.length;
}

/** Kernels that are not in `counted` are counted, and added to it. */
export function bytesOfPlan({ steps, derivations }: Plan, counted: WeakSet<object>): number {
  const all = [...steps, ...derivations.flatMap((it) => it.steps)];
  return all.reduce((sum, step) => sum + bytesOfStep(step, counted), 0);
}
