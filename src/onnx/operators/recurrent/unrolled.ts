// The layers that `lstm` and `gru` do not cover, with a few operators for each step.

import { fail } from "../../../core/errors.js";
import { range } from "../../../core/integers.js";
import { reshape } from "../../../ops/composite.js";
import { activate } from "../../../ops/elementwise/activate.js";
import { add, mul, sub } from "../../../ops/elementwise/binary.js";
import { clamp, compare, select } from "../../../ops/elementwise/compare.js";
import { linear } from "../../../ops/matmul/linear.js";
import { gather } from "../../../ops/shaping/gather.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Call } from "../../call.js";
import { arange } from "../common/arange.js";
import { scalar } from "../common/host.js";
import { entryOf, stack } from "../common/tensors.js";
import { type Layer, parametersOf, partOf, type Results } from "./layer.js";

/** The graph grows with the sequence. */
const MAX_STEPS = 4096;

/** From the input's part of the gates and the old state, the new state. */
type Cell = (fromInput: Tensor, state: readonly Tensor[]) => Tensor[];

function cellOf(layer: Layer, direction: number): Cell {
  const { size, clip } = layer;
  const { hiddenWeight, hiddenBias, peepholes } = parametersOf(layer, direction);
  const [f, g, h] = layer.activations[direction];
  const clipped = (x: Tensor): Tensor => (clip < Infinity ? clamp(x, { min: -clip, max: clip }) : x);
  const gate = (all: Tensor, index: number): Tensor => partOf(all, 1, size, index);
  const fromHidden = (hidden: Tensor): Tensor => linear(hidden, hiddenWeight, { bias: hiddenBias });
  const cells: Record<Layer["kind"], Cell> = {
    RNN: (fromInput, [hidden]) => [activate(clipped(add(fromInput, fromHidden(hidden))), f)],
    GRU(fromInput, [hidden]) {
      const own = fromHidden(hidden);
      const [update, reset] = range(2).map((i) => activate(clipped(add(gate(fromInput, i), gate(own, i))), f));
      const resetHidden = layer.linearBeforeReset ? mul(reset, gate(own, 2)) : gate(fromHidden(mul(reset, hidden)), 2);
      const candidate = activate(clipped(add(gate(fromInput, 2), resetHidden)), g);
      return [add(candidate, mul(update, sub(hidden, candidate)))];
    },
    LSTM(fromInput, [hidden, cell]) {
      const sums = add(fromInput, fromHidden(hidden));
      const peepholeGate = (index: number, seen: Tensor): Tensor => {
        const sum = gate(sums, index);
        return activate(clipped(peepholes ? add(sum, mul(seen, partOf(peepholes, 0, size, index))) : sum), f);
      };
      const input = peepholeGate(0, cell);
      const kept = layer.couplesGates ? sub(cell, mul(input, cell)) : mul(peepholeGate(2, cell), cell);
      const next = add(kept, mul(input, activate(clipped(gate(sums, 3)), g)));
      return [mul(peepholeGate(1, next), activate(next, h)), next];
    },
  };
  return cells[layer.kind];
}

export function unroll(call: Call, layer: Layer): Results {
  const { x, steps, batch, size } = layer;
  if (steps > MAX_STEPS)
    fail(
      "UNSUPPORTED",
      `RNN, peepholes, clip, input_forget and unusual activations take up to ${MAX_STEPS} steps, got ${steps}`,
    );
  const zeros = scalar(call, call.input(0).type, 0).tensor.expand([batch, size]);
  // `gather` refuses a length that is out of range.
  const lengths = layer.lengths && reshape(gather(arange(call, "i32", steps + 1).tensor, layer.lengths), [batch, 1]);
  const passes = layer.reversals.map((isReversed, direction) => {
    const { inputWeight, inputBias } = parametersOf(layer, direction);
    const fromInput = linear(x, inputWeight, { bias: inputBias });
    const cell = cellOf(layer, direction);
    const outputs: Tensor[] = [];
    let state = layer.first.map((first) => (first ? entryOf(first, 0, direction) : zeros));
    for (const time of isReversed ? range(steps).reverse() : range(steps)) {
      const next = cell(entryOf(fromInput, 0, time), state);
      const isActive = lengths && compare(lengths, time, "gt");
      outputs[time] = isActive ? select(isActive, next[0], 0) : next[0];
      state = isActive ? state.map((old, i) => select(isActive, next[i], old)) : next;
    }
    return { output: steps > 0 ? stack(outputs) : zeros.expand([0, batch, size]), state };
  });
  const outputs = passes.map(({ output }) => output);
  return { output: stack(outputs, 1), states: layer.first.map((_, i) => stack(passes.map(({ state }) => state[i]))) };
}
