// RNN, GRU and LSTM: by `gru` and `lstm` where those cover the layer, and else unrolled.
import { reshape } from "../../../ops/composite.js";
import { compare, select } from "../../../ops/elementwise/compare.js";
import { gru, lstm } from "../../../ops/recurrent/recurrent.js";
import { concat } from "../../../ops/shaping/concat.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Call, Outputs, Translation, Translations } from "../../call.js";
import { moveAxis } from "../common/tensors.js";
import { type Kind, type Layer, layerOf, parametersOf, partOf, type Results, settingsOf } from "./layer.js";
import { unroll } from "./unrolled.js";

/** For each of PyTorch's gates, its place in ONNX's order. */
const GATE_ORDERS = { GRU: [1, 0, 2], LSTM: [0, 2, 3, 1] } as const;

function weightsOf(layer: Layer, order: readonly number[], direction: number, suffix: string): [string, Tensor][] {
  const { inputWeight, hiddenWeight, inputBias, hiddenBias } = parametersOf(layer, direction);
  const stems = { weight_ih: inputWeight, weight_hh: hiddenWeight, bias_ih: inputBias, bias_hh: hiddenBias };
  return Object.entries(stems).flatMap(([stem, all]): [string, Tensor][] =>
    all ? [[stem + suffix, concat(order.map((gate) => partOf(all, 0, layer.size, gate)))]] : [],
  );
}

function byOperator(layer: Layer, kind: keyof typeof GATE_ORDERS, quantizeHidden: boolean): Results {
  const { x, steps, batch, size, lengths, reversals, linearBeforeReset } = layer;
  // The operators run backward only as the second of two directions, so a lone reverse one is given as both.
  const sources = reversals[0] ? [0, 0] : [...reversals.keys()];
  const wanted = (all: Tensor, axis: number): Tensor =>
    all.slice(axis, sources.length - reversals.length, sources.length);
  const weights = new Map(
    sources.flatMap((direction, i) => weightsOf(layer, GATE_ORDERS[kind], direction, i === 0 ? "_l0" : "_l0_reverse")),
  );
  const [hidden, cell] = layer.first.map((state) => state?.expand([sources.length, batch, size]));
  const { output, ...states } =
    kind === "LSTM"
      ? lstm(x, weights, { hidden, cell, lengths, quantizeHidden })
      : gru(x, weights, { hidden, lengths, linearBeforeReset });
  return {
    output: wanted(moveAxis(reshape(output, [steps, batch, sources.length, size]), 2, 1), 1),
    states: Object.values(states).map((state) => wanted(state, 0)),
  };
}

export function lowerRecurrent(call: Call, kind: Kind, quantizeHidden = false): Outputs {
  const layer = layerOf(call, kind);
  const { batch, lengths, first, isBatchFirst } = layer;
  const { output, states } =
    kind !== "RNN" && layer.isUsual && !layer.peepholes ? byOperator(layer, kind, quantizeHidden) : unroll(call, layer);
  // As in onnxruntime, a sequence of no steps ends in zeros, and not in its first state.
  const last = states.map((state, i) =>
    lengths && first[i] ? select(compare(reshape(lengths, [batch, 1]), 0, "eq"), 0, state) : state,
  );
  return isBatchFirst ? [moveAxis(output, 2, 0), ...last.map((state) => moveAxis(state, 1, 0))] : [output, ...last];
}

const recurrent = (kind: Kind, ...attributes: string[]): Translation => ({
  attributes: [
    "activation_alpha",
    "activation_beta",
    "activations",
    "clip",
    "direction",
    "hidden_size",
    "layout",
    ...attributes,
  ],
  check: (node) => settingsOf(node, kind),
  lower: (call) => lowerRecurrent(call, kind),
});

export const RECURRENT: Translations = {
  RNN: recurrent("RNN"),
  GRU: recurrent("GRU", "linear_before_reset"),
  LSTM: recurrent("LSTM", "input_forget"),
};
