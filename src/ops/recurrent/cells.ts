// One step of a recurrent layer: a product with the hidden state, and a map that applies the gates.

import type { Real } from "../../core/arithmetic.js";
import { lastOf, memoize } from "../../core/collections.js";
import { precisionOf } from "../../core/dtypes.js";
import { range } from "../../core/integers.js";
import { applyActivation } from "../../engines/activation.js";
import { denseOperand, planDenseGemm } from "../../engines/gemm/index.js";
import { type MapFormula, planMap } from "../../engines/map/index.js";
import { planRows, type RowFormula } from "../../engines/row/index.js";
import type { Planner } from "../../runtime/plan/planner.js";
import type { View } from "../../runtime/plan/view.js";
import { type CellKind, GATES, type Layer } from "./weights.js";

/** The hidden state, then an LSTM's cell: `[batch, size]` each. */
type State = readonly View[];

interface Step {
  /** x Wᵢₕᵀ + bᵢₕ, the input's part of the gates: `[batch, gates × size]`. */
  readonly gates: View;
  readonly before: State;
  /** The new state. It may be the same tensors as `before`. */
  readonly after: State;
  /** The layer's output at this step, which also gets the hidden state. */
  readonly output?: View;
  /** A sequence that is shorter than the length reached keeps its state, and outputs zeros. */
  readonly progress?: Progress;
}

/** Tells which sequences have ended. Both tensors are floats. */
export interface Progress {
  /** `[batch, 1]` */
  readonly lengths: View;
  /** The step's number, counted from one. */
  readonly reached: View;
}

const sigmoid = <V extends Real<V>>(x: V): V => applyActivation("sigmoid", x);
const tanh = <V extends Real<V>>(x: V): V => applyActivation("tanh", x);

/** Each gives the new state from the input's and the hidden state's parts of the gates, in PyTorch's order. */
const CELLS = {
  lstm<V extends Real<V>>(fromInput: readonly V[], fromHidden: readonly V[], cell: V): V[] {
    const [input, forget, candidate, output] = fromInput.map((part, i) => part.add(fromHidden[i]));
    // c′ = σ(f) c + σ(i) tanh(g), and h′ = σ(o) tanh(c′)
    const next = sigmoid(forget).fma(cell, sigmoid(input).mul(tanh(candidate)));
    return [sigmoid(output).mul(tanh(next)), next];
  },
  gru<V extends Real<V>>(
    fromInput: readonly V[],
    fromHidden: readonly V[],
    hidden: V,
    linearBeforeReset: boolean,
  ): V[] {
    const gate = (i: number): V => sigmoid(fromInput[i].add(fromHidden[i]));
    // n = tanh(nₓ + r nₕ), unless nₕ comes from a state that is already reset, and h′ = n + z (h − n)
    const candidate = tanh(
      linearBeforeReset ? gate(0).fma(fromHidden[2], fromInput[2]) : fromHidden[2].add(fromInput[2]),
    );
    return [hidden.sub(candidate).fma(gate(1), candidate)];
  },
};

const RESET: MapFormula = {
  name: "gruReset",
  apply: ([fromInput, fromHidden, hidden]) => sigmoid(fromInput.add(fromHidden)).mul(hidden),
};

/** The nearest of 256 even steps that span the row, and of which one is zero. */
const TO_BYTES: RowFormula = {
  name: "roundToBytes",
  apply(row) {
    const [x] = row.inputs;
    const above = row.reduce("max", x).atLeast(0);
    const below = row.reduce("max", (at) => x(at).neg()).atLeast(0);
    const span = above.add(below);
    const step = span.eq(0).select(span.constant(1), span.div(255));
    const zero = below.div(step).round();
    row.store(0, (at) => x(at).div(step).round().add(zero).atLeast(0).atMost(255).sub(zero).mul(step));
  },
};

/**
 * The inputs are the input's part of each gate, the hidden state's part of each, and the old state. With lengths, the
 * sequence's length and the step's number follow. Without a `kind` there are no gates, and the first input is the new
 * hidden state, already projected. The outputs are the new state, then the layer's output.
 */
const stepFormula = memoize(
  (kind: CellKind | undefined, hasLengths: boolean, linearBeforeReset: boolean): MapFormula => ({
    name: kind ?? "advance",
    variant: { hasLengths, linearBeforeReset },
    apply<V extends Real<V>>(inputs: readonly V[]) {
      const gates = kind ? GATES[kind] : 0;
      const before = inputs.slice(kind ? 2 * gates : 1, hasLengths ? -2 : undefined);
      const after = kind
        ? CELLS[kind](inputs.slice(0, gates), inputs.slice(gates, 2 * gates), lastOf(before), linearBeforeReset)
        : inputs.slice(0, 1);
      if (!hasLengths) return [...after, after[0]];
      const [length, reached] = inputs.slice(-2);
      const hasEnded = length.lt(reached);
      return [
        ...after.map((value, i) => hasEnded.select(before[i], value)),
        hasEnded.select(length.constant(0), after[0]),
      ];
    },
  }),
);

/** Plans x · weightᵀ + bias, into a scratch tensor that has the accumulator's precision. */
export function planLinear(planner: Planner, x: View, weight: View, bias: View | undefined, allowTf32: boolean): View {
  const output = planner.scratch({ shape: x.shape.with(-1, weight.shape[0]), dtype: precisionOf(x.dtype) });
  const b = { ...denseOperand(weight, 0), isWeight: true };
  const epilogue = { channels: bias ? { bias } : {} };
  planDenseGemm(planner, { a: denseOperand(x, 0), b, output, epilogue, allowTf32 });
  return output;
}

const splitGates = (all: View, size: number, count: number): View[] =>
  range(count).map((gate) => all.slice(1, gate * size, (gate + 1) * size));

/** Plans the hidden state's part of each gate. */
function planFromHidden(planner: Planner, layer: Layer, fromInput: readonly View[], hidden: View): View[] {
  const { kind, size, hiddenWeight, hiddenBias, allowTf32 } = layer;
  const planGates = (x: View, from: number, to: number): View[] => {
    const rowsOf = (view: View): View => view.slice(0, from * size, to * size);
    const all = planLinear(planner, x, rowsOf(hiddenWeight), hiddenBias && rowsOf(hiddenBias), allowTf32);
    return splitGates(all, size, to - from);
  };
  if (layer.quantizeHidden) {
    const rounded = planner.scratch({ shape: hidden.shape, dtype: hidden.dtype });
    planRows(planner, TO_BYTES, 1, { outputs: [rounded], inputs: [hidden] });
    return planGates(rounded, 0, GATES[kind]);
  }
  if (layer.linearBeforeReset) return planGates(hidden, 0, GATES[kind]);
  const [reset, update] = planGates(hidden, 0, 2);
  const scaled = planner.scratch({ shape: hidden.shape, dtype: hiddenWeight.dtype });
  planMap(planner, RESET, scaled, [fromInput[0], reset, hidden]);
  return [reset, update, ...planGates(scaled, 2, 3)];
}

export function planStep(planner: Planner, layer: Layer, { gates, before, after, output, progress }: Step): void {
  const { kind, size, projection, allowTf32, linearBeforeReset } = layer;
  const apply = (cell: CellKind | undefined, outputs: readonly (View | undefined)[], inputs: readonly View[]): void => {
    const wanted = outputs.filter((view) => view !== undefined);
    const all = progress ? [...inputs, progress.lengths, progress.reached] : inputs;
    planMap(planner, stepFormula(cell, progress !== undefined, linearBeforeReset), wanted, all);
  };
  planner.reusingScratch(() => {
    const fromInput = splitGates(gates, size, GATES[kind]);
    const parts = [...fromInput, ...planFromHidden(planner, layer, fromInput, before[0])];
    if (!projection) return apply(kind, [...after, output], [...parts, ...before]);
    const unprojected = planner.scratch({ shape: [gates.shape[0], size], dtype: projection.dtype });
    // The formula wants an old unprojected state for sequences that have ended. None is kept, and the value goes
    // unused, so the cell is passed in its place.
    apply(kind, [unprojected, after[1]], [...parts, before[1], before[1]]);
    const projected = planLinear(planner, unprojected, projection, undefined, allowTf32);
    apply(undefined, [after[0], output], [projected, before[0]]);
  });
}
