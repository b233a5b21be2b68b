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
import { scalar } from "../host.js";
import { progression } from "../progression.js";
import { entryOf, stack } from "../tensors.js";
import { type Layer, parametersOf, partOf, type Results } from "./layer.js";

/** The graph grows with the sequence. */
const MAX_STEPS = 4096;

/** From the input's part of the gates and the old state, the new state. */
type Cell = (fromInput: Tensor, state: readonly Tensor[]) => Tensor[];

function cellOf(layer: Layer, direction: number): Cell {
  const { size, clip } = layer;
  const { hiddenWeight, hiddenBias, peepholes } = parametersOf(layer, direction);
  const [f, g, h] = layer.activations[direction];
  const bounded = (x: Tensor): Tensor => (clip < Infinity ? clamp(x, { min: -clip, max: clip }) : x);
  const gate = (all: Tensor, index: number): Tensor => partOf(all, 1, size, index);
  const fromHidden = (hidden: Tensor): Tensor => linear(hidden, hiddenWeight, { bias: hiddenBias });
  const cells: Record<Layer["kind"], Cell> = {
    RNN: (fromInput, [hidden]) => [activate(bounded(add(fromInput, fromHidden(hidden))), f)],
    GRU(fromInput, [hidden]) {
      const own = fromHidden(hidden);
      const [update, reset] = range(2).map((i) => activate(bounded(add(gate(fromInput, i), gate(own, i))), f));
      const recalled = layer.linearBeforeReset ? mul(reset, gate(own, 2)) : gate(fromHidden(mul(reset, hidden)), 2);
      const candidate = activate(bounded(add(gate(fromInput, 2), recalled)), g);
      return [add(candidate, mul(update, sub(hidden, candidate)))];
    },
    LSTM(fromInput, [hidden, cell]) {
      const sums = add(fromInput, fromHidden(hidden));
      const peeping = (index: number, seen: Tensor): Tensor => {
        const sum = gate(sums, index);
        return activate(bounded(peepholes ? add(sum, mul(seen, partOf(peepholes, 0, size, index))) : sum), f);
      };
      const input = peeping(0, cell);
      const kept = layer.couplesGates ? sub(cell, mul(input, cell)) : mul(peeping(2, cell), cell);
      const next = add(kept, mul(input, activate(bounded(gate(sums, 3)), g)));
      return [mul(peeping(1, next), activate(next, h)), next];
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
  const lengths =
    layer.lengths && reshape(gather(progression(call, "i32", steps + 1).tensor, layer.lengths), [batch, 1]);
  const passes = layer.reversals.map((isReversed, direction) => {
    const { inputWeight, inputBias } = parametersOf(layer, direction);
    const fromInput = linear(x, inputWeight, { bias: inputBias });
    const cell = cellOf(layer, direction);
    const outputs: Tensor[] = [];
    let state = layer.first.map((first) => (first ? entryOf(first, 0, direction) : zeros));
    for (const time of isReversed ? range(steps).reverse() : range(steps)) {
      const next = cell(entryOf(fromInput, 0, time), state);
      const goesOn = lengths && compare(lengths, time, "gt");
      outputs[time] = goesOn ? select(goesOn, next[0], 0) : next[0];
      state = goesOn ? state.map((old, i) => select(goesOn, next[i], old)) : next;
    }
    return { output: steps > 0 ? stack(outputs) : zeros.expand([0, batch, size]), state };
  });
  const outputs = passes.map(({ output }) => output);
  return { output: stack(outputs, 1), states: layer.first.map((_, i) => stack(passes.map(({ state }) => state[i]))) };
}
