// A small call never picks the algorithms that are meant for large ones, so they are asked for as a tuning record
// would.
import type { Device } from "../../runtime/device.js";
import { planCall } from "../../runtime/operator/call.js";
import { runPlan } from "../../runtime/plan/run.js";
import type { Tensor } from "../../runtime/tensor.js";
import { type Choice, Choices } from "../../runtime/tuning/choices.js";
import type { Problem } from "../problems/index.js";
import type { Filling } from "../problems/tensors.js";

/** Follows its preferences whatever they cost, and notes every algorithm that could have been chosen. */
class AlgorithmChoices extends Choices {
  readonly chosen = new Set<unknown>();
  readonly possible: Choice[] = [];

  override decide<T>(
    what: string,
    options: readonly T[],
    cost: (option: T) => number,
    name: (option: T) => unknown,
  ): T {
    if (!what.startsWith("algorithm")) return super.decide(what, options, cost, name);
    // Algorithms come sorted by cost, so with equal costs the first is still the cheapest, and none is out of reach.
    const option = super.decide(what, options, () => 1, name);
    this.chosen.add(name(option));
    this.possible.push(...options.map((it) => ({ what, choice: name(it) })));
    return option;
  }
}

/** The tensors that a call writes, by the algorithms that it picks itself. */
export function outputsOf(device: Device, { operator, prepare }: Problem, filling?: Omit<Filling, "dtype">): Tensor[] {
  const { plan, found, names } = planCall(operator.definition, prepare(device, filling).args);
  return runPlan(device, plan, found, names);
}

/**
 * The tensors that a call writes, first by the cheapest algorithms and then by each other one that can do the call or a
 * step of it. An algorithm whose id is in `covered` is not asked for, and those that run are added to that set.
 */
export function* outputsByEachAlgorithm(
  device: Device,
  { operator, prepare }: Problem,
  covered = new Set<unknown>(),
): Iterable<[label: string, outputs: Tensor[]]> {
  const pending: Choice[][] = [[]];
  for (const preferences of pending) {
    const wanted = preferences.at(-1)?.choice;
    if (wanted && covered.has(wanted)) continue;
    // Each run gets new tensors, since an operator may write its arguments.
    const { plan, found, names } = planCall(operator.definition, prepare(device).args);
    const choices = new AlgorithmChoices(preferences);
    const outputs = runPlan(device, plan.call.plan(choices), found, names);
    for (const id of choices.chosen) covered.add(id);
    if (wanted) covered.add(wanted);
    pending.push(...choices.possible.map((choice) => [...preferences, choice]));
    yield [String(wanted ?? "the usual algorithm"), outputs];
  }
}
