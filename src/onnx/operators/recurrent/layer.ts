// The attributes and inputs of RNN, GRU and LSTM, checked, with time and directions first whatever the layout.

import { fail } from "../../../core/errors.js";
import { type Shape, showShape } from "../../../core/shapes.js";
import type { Activation } from "../../../engines/activation.js";
import { checkSizes } from "../../../engines/checks.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Attributes } from "../../attributes.js";
import type { Call } from "../../call.js";
import { inputOf } from "../common/inputs.js";
import { entryOf, moveAxis } from "../common/tensors.js";
import { activationOf } from "../layers/named-activations.js";

export const KINDS = {
  RNN: { gates: 1, states: 1, activations: ["tanh"] },
  GRU: { gates: 3, states: 1, activations: ["sigmoid", "tanh"] },
  LSTM: { gates: 4, states: 2, activations: ["sigmoid", "tanh", "tanh"] },
} as const;

export type Kind = keyof typeof KINDS;
export type Layer = ReturnType<typeof layerOf>;

export interface Results {
  /** `[time, directions, batch, size]` */
  readonly output: Tensor;
  /** The last hidden state, then an LSTM's cell: `[directions, batch, size]` each. */
  readonly states: readonly Tensor[];
}

export function settingsOf(node: Attributes, kind: Kind) {
  const direction = node.choice("direction", ["forward", "reverse", "bidirectional"], "forward");
  const reversals = direction === "bidirectional" ? [false, true] : [direction === "reverse"];
  const usual = KINDS[kind].activations;
  const defaults = reversals.flatMap(() => usual);
  const names = node.strings("activations", defaults);
  if (names.length < reversals.length * usual.length)
    fail("INVALID_FILE", `activations must name ${usual.length} for each direction, got ${names.length} in all`);
  // Each activation takes its first parameter from the front of one list, and its second from the other.
  const lists = ["activation_alpha", "activation_beta"].map((name) => [...node.floats(name, [])]);
  const all = names.map((name) => activationOf(name, (_, i) => lists[i].shift()));
  const activations: Activation[][] = reversals.map((_, i) => all.slice(i * usual.length, (i + 1) * usual.length));
  const clip = node.float("clip", Infinity);
  if (!(clip > 0)) fail("INVALID_FILE", `clip must be positive, got ${clip}`);
  const couplesGates = node.flag("input_forget");
  return {
    /** For each direction, whether it runs backward. */
    reversals,
    activations,
    clip,
    couplesGates,
    linearBeforeReset: node.flag("linear_before_reset"),
    isBatchFirst: node.flag("layout"),
    isUsual: clip === Infinity && !couplesGates && activations.flat().every((it, i) => it === usual[i % usual.length]),
  };
}

export function layerOf(call: Call, kind: Kind) {
  const settings = call.once(() => settingsOf(call, kind));
  const given = inputOf(call, 0, "floats");
  if (given.rank !== 3) fail("INVALID_SHAPE", `X must have 3 axes, got ${showShape(given.shape)}`);
  const inOrder = (tensor: Tensor): Tensor => (settings.isBatchFirst ? moveAxis(tensor, 0, 1) : tensor);
  const x = inOrder(given.tensor);
  const [steps, batch, features] = x.shape;
  const size = call.int("hidden_size", call.input(2).shape.at(-1));
  const directions = settings.reversals.length;
  const rows = KINDS[kind].gates * size;
  const required = (name: string, index: number, shape: Shape): Tensor => checkSizes(name, call.tensor(index), shape);
  const optional = (name: string, index: number, shape: Shape) => call.inputs[index] && required(name, index, shape);
  const stateShape = settings.isBatchFirst ? [batch, directions, size] : [directions, batch, size];
  return {
    ...settings,
    kind,
    x,
    steps,
    batch,
    size,
    inputWeights: required("W", 1, [directions, rows, features]),
    hiddenWeights: required("R", 2, [directions, rows, size]),
    biases: optional("B", 3, [directions, 2 * rows]),
    lengths: optional("sequence_lens", 4, [batch]),
    first: ["initial_h", "initial_c"]
      .slice(0, KINDS[kind].states)
      .map((name, i) => optional(name, 5 + i, stateShape))
      .map((state) => state && inOrder(state)),
    peepholes: optional("P", 7, [directions, 3 * size]),
  };
}

/** One of the equal parts that lie side by side along an axis. */
export const partOf = (x: Tensor, axis: number, size: number, index: number): Tensor =>
  x.slice(axis, index * size, (index + 1) * size);

/** The parameters of one direction. */
export function parametersOf({ inputWeights, hiddenWeights, biases, peepholes }: Layer, direction: number) {
  const biasOf = (index: number) => biases && partOf(entryOf(biases, 0, direction), 0, inputWeights.shape[1], index);
  return {
    inputWeight: entryOf(inputWeights, 0, direction),
    hiddenWeight: entryOf(hiddenWeights, 0, direction),
    inputBias: biasOf(0),
    hiddenBias: biasOf(1),
    peepholes: peepholes && entryOf(peepholes, 0, direction),
  };
}
