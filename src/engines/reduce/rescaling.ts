// How a reduction keeps its states in range. It reduces the values as they are, and only if a state comes out huge or tiny
// does it reduce them again, times a power of two. The state then carries that factor's reciprocal, its unit.
import type { Real } from "../../core/arithmetic.js";
import { chunked, lastOf } from "../../core/collections.js";
import { range } from "../../core/integers.js";
import { isHuge, RANGES, reciprocalOf, scaled, stepDownFor } from "../rescaling.js";
import type { ReduceFormula, Rescaling, StageSpec } from "./problem.js";

type State<V> = readonly V[];

/** How many numbers a state has as it is passed on, with its unit if it has one. */
export const cellsOf = ({ identity, rescaling }: ReduceFormula): number => identity.length + (rescaling ? 1 : 0);

/** Merges in a balanced tree, whose branches do not wait for each other. */
export function mergeAll<V extends Real<V>>(formula: ReduceFormula, states: readonly State<V>[]): State<V> {
  if (states.length === 1) return states[0];
  const half = states.length >> 1;
  return formula.merge(mergeAll(formula, states.slice(0, half)), mergeAll(formula, states.slice(half)));
}

/** Merges states that were passed on, each in a unit of its own, into the state of their values times `factor`. */
export function mergePassed<V extends Real<V>>(
  formula: ReduceFormula,
  states: readonly State<V>[],
  factor?: V,
): State<V> {
  const converted = states.map((state) => {
    const ratio = scaled(lastOf(state), factor);
    return (
      formula.rescaling?.degrees.map((degree, i) => range(degree).reduce((it) => it.mul(ratio), state[i])) ?? state
    );
  });
  return mergeAll(formula, converted);
}

/** The state of what a stage has read, times `factor`: elements in the first stage, and states in the others. */
export function stateOf<V extends Real<V>>(spec: StageSpec, read: readonly State<V>[], factor?: V): State<V> {
  const { formula } = spec;
  if (!spec.isFirst) return mergePassed(formula, read, factor);
  return formula.start(read.map(([first, ...others]) => [scaled(first, factor), ...others]));
}

/** Huge or NaN if the state is out of range. Many states can be tested at once, by the sum of these. */
export function sizeOfState<V extends Real<V>>({ degrees, mindsUnderflow }: Rescaling, state: State<V>): V {
  const size = state
    .flatMap((cell, i) => (degrees[i] === 0 ? [] : degrees[i] === 1 ? cell.abs() : cell))
    .reduce((a, b) => a.add(b));
  if (!mindsUnderflow) return size;
  const { huge, tiny, coarse } = RANGES[size.precision];
  const ifTiny = degrees.includes(1) ? size.lt(coarse).select(size.constant(huge), size) : size.constant(huge);
  return state[degrees.indexOf(2)].lt(tiny).select(ifTiny, size);
}

/** The factor to scale the values by on the second pass. It is one if the state is in range. */
export function factorFor<V extends Real<V>>(rescaling: Rescaling, state: State<V>): V {
  const down = stepDownFor(sizeOfState({ degrees: rescaling.degrees }, state));
  const up = stepDownFor(sizeOfState(rescaling, state));
  const step = down.lt(1).select(down, reciprocalOf(up));
  return step.mul(step);
}

/**
 * Gives the states of `reduce`, ready to be passed on. If one is out of range, `reduce` runs again with a factor for each.
 * `agree` makes a number the same in all the threads that must take that path together.
 */
export function reduceInRange<V extends Real<V>>(
  formula: ReduceFormula,
  reduce: (factors?: readonly V[]) => State<V>[],
  agree = (value: V): V => value,
): State<V>[] {
  const { rescaling } = formula;
  const states = reduce();
  if (!rescaling) return states;
  const size = agree(states.map((state) => sizeOfState(rescaling, state)).reduce((a, b) => a.add(b)));
  const one = size.constant(1);
  const cells = one.slowPath(
    isHuge(size),
    states.flatMap((state) => [...state, one]),
    () => {
      const factors = states.map((state) => agree(factorFor(rescaling, state)));
      return reduce(factors).flatMap((state, i) => [...state, reciprocalOf(factors[i])]);
    },
  );
  return chunked(cells, cellsOf(formula));
}
