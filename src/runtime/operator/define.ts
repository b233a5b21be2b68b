// Turns a definition into a function, which looks its plan up by the shapes of its arguments.
import { refuseExtraArguments } from "../../core/arity.js";
import { isPlainObject } from "../../core/errors.js";
import type { Resource } from "../memory/resource.js";
import type { Output, Plan } from "../plan/plan.js";
import { runPlan } from "../plan/run.js";
import { View } from "../plan/view.js";
import type { Tensor } from "../tensor.js";
import { bindCall, checkArguments, deviceOf, inferCall, planCall } from "./call.js";
import type { Definition, Problem, Signature } from "./definition.js";
import { dispatch, type Effects, type MakePlaceholder, type Operation } from "./dispatch.js";

/** Builds what a call returns, from the tensors that it wrote and from its arguments. */
type Presenter = (outputs: readonly Tensor[], found: readonly Resource[]) => unknown;

/** The tree is walked once for each plan, so that a call only fills it in. */
function presenterOf(result: unknown, declared: readonly Output[]): Presenter {
  if (result instanceof View) {
    const index = declared.findIndex(({ view }) => view === result);
    return index >= 0 ? (outputs) => outputs[index] : (_, found) => found[result.origin.slot];
  }
  if (!Array.isArray(result) && !isPlainObject(result)) return () => result;
  const keys = Object.keys(result);
  const items = Object.values(result).map((item) => presenterOf(item, declared));
  if (Array.isArray(result)) return (outputs, found) => items.map((item) => item(outputs, found));
  return (outputs, found) => {
    const object: Record<string, unknown> = {};
    for (let i = 0; i < keys.length; i++) object[keys[i]] = items[i](outputs, found);
    return object;
  };
}

export interface CachedPlan {
  readonly plan: Plan;
  /** What errors call the tensors and buffers, by slot. */
  readonly names: readonly string[];
  readonly present: Presenter;
}

/** What a trace needs to know of a call. A model's layers repeat, so it is cached like a plan. */
export interface Inference extends Omit<CachedPlan, "plan"> {
  readonly outputs: readonly Output[];
  /** The slots of the arguments that the call writes. */
  readonly written: readonly number[];
}

/** For each output, the `out` that the call was given, or else a new tensor from `make`. */
export function resultsOf(
  outputs: readonly Output[],
  found: readonly Resource[],
  make: (output: Output) => Tensor,
): Tensor[] {
  return outputs.map((output) => {
    const given = found[output.view.origin.slot];
    if (given) return given as Tensor;
    const tensor = make(output);
    output.signature ??= tensor.signature;
    return tensor;
  });
}

export class Operator implements Operation {
  readonly name: string;

  constructor(readonly definition: Definition) {
    this.name = definition.name;
  }

  /** The public function. */
  readonly call = (...args: unknown[]): unknown => {
    const { parameters, options } = this.definition;
    const arity = parameters.length + (options ? 1 : 0);
    if (args.length > arity) {
      refuseExtraArguments(this.name, arity, args);
      args.length = arity;
    }
    while (args.length < parameters.length) args.push(undefined);
    if (options && args[parameters.length] === undefined) args[parameters.length] = {};
    return dispatch(this, args);
  };

  // This is the host's whole cost of a call, so it builds no strings and no closures.
  run(args: readonly unknown[]): unknown {
    const found: Resource[] = [];
    const device = deviceOf(this.definition.parameters, args[0]);
    const { plan, names, present } = device.plans.get(this.makePlan, args, found);
    checkArguments(device, found, names);
    return present(runPlan(device, plan, found, names), found);
  }

  /** The plan of a call that does not run yet. Its tensors and buffers are added to `found`. */
  lookUp(args: readonly unknown[], found: Resource[]): CachedPlan {
    return deviceOf(this.definition.parameters, args[0]).plans.get(this.makePlan, args, found);
  }

  effects(args: readonly unknown[], placeholder: MakePlaceholder): Effects {
    const found: Resource[] = [];
    const device = deviceOf(this.definition.parameters, args[0]);
    const { outputs, names, present, written } = device.inferences.get(this.infer, args, found);
    checkArguments(device, found, names);
    const results = resultsOf(outputs, found, (output) => placeholder(device, output.view, output.signature));
    return { result: present(results, found), written: written.map((slot) => found[slot]) };
  }

  private readonly infer = (args: readonly unknown[]): Inference => {
    const { found, names, planned } = bindCall(this.definition.parameters, args);
    const { problem, results, workspace } = inferCall(this.definition, planned, found.length);
    const { outputs } = results;
    const slots = [...outputs.map(({ view }) => view.origin.slot), workspace.buffer?.slot ?? found.length];
    const written = slots.filter((slot) => slot < found.length);
    return { outputs, names, present: presenterOf(problem.result, outputs), written };
  };

  private readonly makePlan = (args: readonly unknown[]): CachedPlan => {
    const { plan, names, problem } = planCall(this.definition, args);
    return { plan, names, present: presenterOf(problem.result, plan.outputs) };
  };
}

/** The operators whose files have been loaded, by name. `ops/index.ts` loads them all. */
export const LOADED_OPERATORS = new Map<string, Operator>();

const BY_FUNCTION = new WeakMap<Signature, Operator>();

/** The operator behind a function that `defineOperator` gave. */
export function operatorOf(call: Signature): Operator {
  const operator = BY_FUNCTION.get(call);
  if (!operator) throw new RangeError(`${call.name} is not a defined operator`);
  return operator;
}

/** Registers an operator, and gives its function. The function's type comes from the constant that it is assigned to. */
export function defineOperator<F extends Signature, P extends Problem>(definition: Definition<NoInfer<F>, P>): F {
  const operator = new Operator(definition as unknown as Definition);
  if (LOADED_OPERATORS.has(operator.name)) throw new RangeError(`the operator ${operator.name} is defined twice`);
  LOADED_OPERATORS.set(operator.name, operator);
  BY_FUNCTION.set(operator.call, operator);
  return operator.call as unknown as F;
}
