// About how much of the JavaScript heap a plan takes, so that its cache can be bounded by size.
import type { Plan, Step } from "./plan.js";

const STEP_BYTES = 1024;
const POINTER_BYTES = 64;
/** A tensor map keeps an encoding for each address that it meets. This allows for a model's layers. */
const MAP_BYTES = 16 * 1024;

function bytesOfStep(step: Step, counted: WeakSet<object>): number {
  if (step.kind !== "launch") return STEP_BYTES + (step.kind === "loop" ? bytesOfSteps(step.steps, counted) : 0);
  const { kernel, params, pointers, maps } = step;
  const text = counted.has(kernel) ? 0 : (kernel.ptx?.length ?? 0);
  counted.add(kernel);
  return STEP_BYTES + text + params.length + POINTER_BYTES * pointers.length + MAP_BYTES * maps.length;
}

function bytesOfSteps(steps: readonly Step[], counted: WeakSet<object>): number {
  return steps.reduce((sum, step) => sum + bytesOfStep(step, counted), 0);
}

/** Kernels that are not in `counted` are counted, and added to it. */
export function bytesOfPlan({ steps, derivations }: Plan, counted: WeakSet<object>): number {
  return bytesOfSteps([...steps, ...derivations.flatMap((it) => it.steps)], counted);
}
