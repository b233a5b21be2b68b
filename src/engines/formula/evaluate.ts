// Replays a traced formula on GPU values or host vectors. Steps that no result needs are dropped with the dead code.
import type { Real } from "../../core/arithmetic.js";
import { ACTIVATIONS, type UnaryFunction } from "./activations.js";
import {
  BINARY,
  type BinaryFunction,
  type BinaryName,
  both,
  type Chooser,
  COMPARISONS,
  either,
  opposite,
  UNARY,
} from "./functions.js";
import { type Formula, programOf } from "./program.js";

/** A value, and its slope in the first input times the gradient. A slope that is known to be zero is left out. */
interface Dual<V> {
  readonly value: V;
  readonly change?: V;
  /** Whether an earlier step is flat in places. */
  readonly mayBeFlat?: boolean;
}

const FLAT_IN_PLACES = [
  "sign",
  "floor",
  "ceil",
  "round",
  "trunc",
  "floorDiv",
  "maximum",
  "minimum",
  "relu",
  "relu6",
  "hardswish",
];

/** A zero slope stays zero even if a later one is infinite: the root of relu(x) is flat where x is negative. */
function carry<V extends Real<V>>({ change, mayBeFlat }: Dual<V>, value: V, chain: (change: V) => V): V | undefined {
  if (!change || !mayBeFlat) return change && chain(change);
  return change.eq(0).select(value.eq(value).select(change, value), chain(change));
}

function unary<V extends Real<V>>(name: string, { apply, chain }: UnaryFunction, x: Dual<V>): Dual<V> {
  const value = apply(x.value);
  const change = carry(x, value, (it) => chain(it, x.value, value));
  return { value, change, mayBeFlat: x.mayBeFlat || FLAT_IN_PLACES.includes(name) };
}

function binary<V extends Real<V>>(name: BinaryName, a: Dual<V>, b: Dual<V>): Dual<V> {
  const { apply, chains }: BinaryFunction = BINARY[name];
  const value = apply(a.value, b.value);
  const [first, second] = [a, b].map((operand, i) =>
    carry(operand, value, (it) => chains[i](it, a.value, b.value, value)),
  );
  const change = first && second ? first.add(second) : (first ?? second);
  return { value, change, mayBeFlat: a.mayBeFlat || b.mayBeFlat || FLAT_IN_PLACES.includes(name) };
}

function replay<V extends Real<V>>(formula: Formula<boolean>, inputs: readonly V[], gradient?: V): Dual<V>[] {
  const { steps, results } = programOf(formula);
  const duals: Dual<V>[] = [];
  const conditions: Chooser<V>[] = [];
  const zero = inputs[0].constant(0);
  for (const [at, step] of steps.entries()) {
    const [a, b, c] = "operands" in step ? step.operands : [];
    switch (step.kind) {
      case "input":
        duals[at] = { value: inputs[step.index], change: step.index === 0 ? gradient : undefined };
        break;
      case "constant":
        duals[at] = { value: zero.constant(step.value) };
        break;
      case "unary":
        duals[at] = unary(step.name, UNARY[step.name], duals[a]);
        break;
      case "activation":
        duals[at] = unary(step.name, ACTIVATIONS[step.name], duals[a]);
        break;
      case "binary":
        duals[at] = binary(step.name, duals[a], duals[b]);
        break;
      case "comparison":
        conditions[at] = COMPARISONS[step.name](duals[a].value, duals[b].value);
        break;
      case "logic":
        conditions[at] = { and: both<V>, or: either<V>, not: opposite<V> }[step.name](conditions[a], conditions[b]);
        break;
      case "select": {
        const choose = conditions[a];
        const yes = duals[b];
        const no = duals[c];
        const change = (yes.change ?? no.change) && choose(yes.change ?? zero, no.change ?? zero);
        duals[at] = { value: choose(yes.value, no.value), change, mayBeFlat: true };
      }
    }
  }
  return results.map((at) => duals[at]);
}

export function evaluate<V extends Real<V>>(formula: Formula<boolean>, inputs: readonly V[]): V[] {
  return replay(formula, inputs).map(({ value }) => value);
}

/** `gradient` times the slope at `x` of a formula of one input. */
export function differentiate<V extends Real<V>>(formula: Formula, gradient: V, x: V): V {
  return replay(formula, [x], gradient)[0].change ?? x.constant(0);
}
