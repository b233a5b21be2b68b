// To be deleted when its last user has a definition.
import { Operator } from "./operator/define.js";
import type { Definition } from "./operator/definition.js";
import { dispatch } from "./operator/dispatch.js";
import type { Planner } from "./plan/planner.js";
import type { View } from "./plan/view.js";
import type { Tensor } from "./tensor.js";

export type { Planned } from "./operator/definition.js";

type Returned<R> = R extends View ? Tensor : { -readonly [K in keyof R]: Tensor };
export const PARAMETER_NAMES = new Map<string, readonly string[]>();

export function undefinedOperator<A extends readonly unknown[]>(
  name: string,
  parameters: readonly string[],
  plan: (planner: Planner, ...args: A) => unknown,
): Definition {
  return {
    name,
    parameters,
    examples: [],
    infer: (_, ...args) => ({ result: undefined, args }),
    plan(planner, problem) {
      Object.assign(problem, { result: plan(planner, ...(problem as unknown as { args: A }).args) });
    },
  };
}

export function operator<A extends readonly unknown[], R extends View | Readonly<Record<string, View>>>(
  name: string,
  parameters: readonly string[],
  plan: (planner: Planner, ...args: A) => R,
): (...args: { [K in keyof A]: unknown }) => Returned<R> {
  PARAMETER_NAMES.set(name, parameters);
  const made = new Operator(undefinedOperator(name, parameters, plan));
  return (...args) => dispatch(made, args) as Returned<R>;
}
