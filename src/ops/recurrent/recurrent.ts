import type { OutOption, PrecisionOption } from "../../engines/checks.js";
import type { Tensor } from "../../runtime/operator/index.js";
import { defineCell, defineSequence } from "./definitions.js";
import type { RecurrentWeights } from "./weights.js";

export type { RecurrentWeights };

export type GruResults = { output: Tensor; hidden: Tensor };
export type LstmState = { hidden: Tensor; cell: Tensor };
export type LstmResults = GruResults & LstmState;

interface HiddenOptions extends PrecisionOption {
  /** The first hidden state: `[layers × directions, batch, size]`, or `[batch, size]` for one step. Default zeros. */
  readonly hidden?: Tensor;
}

interface CellOption {
  /** The first cell state, shaped likewise, in the dtype of `x` or f32. The last cell state has the same dtype. Default zeros. */
  readonly cell?: Tensor;
}

interface QuantizeOption {
  /** Rounds each sequence's hidden state to 8 bits for its product, as a dynamically quantized model does. Default false. */
  readonly quantizeHidden?: boolean;
}

interface ResetOption {
  /** Default true: the reset gate scales Wₕₙ h + bₕₙ, as in PyTorch. With false it scales h first, as by default in ONNX. */
  readonly linearBeforeReset?: boolean;
}

interface SequenceOptions extends HiddenOptions {
  /** In i32, how many steps each sequence has. Its later inputs have no effect, and its later outputs are zeros. */
  readonly lengths?: Tensor;
  /** `x` and `output` are `[batch, time, features]`. */
  readonly batchFirst?: boolean;
}

interface OutOptions<Results> {
  /** Tensors or views to write into. A state may be exactly the one that was given. */
  readonly out?: Partial<Results>;
}

export interface LstmOptions extends SequenceOptions, CellOption, QuantizeOption, OutOptions<LstmResults> {}
export interface GruOptions extends SequenceOptions, ResetOption, OutOptions<GruResults> {}
export interface LstmCellOptions extends HiddenOptions, CellOption, QuantizeOption, OutOptions<LstmState> {}
export interface GruCellOptions extends HiddenOptions, ResetOption, OutOption {}

/**
 * PyTorch's `nn.LSTM` over `[time, batch, features]`. The weights' names say how many layers and directions there are.
 *
 * @example
 * const { tensors } = await loadSafetensors(device, "lstm.safetensors");
 * const { output, hidden, cell } = lstm(x, tensors, { lengths });
 */
export const lstm: (x: Tensor, weights: RecurrentWeights, options?: LstmOptions) => LstmResults = defineSequence(
  "lstm",
  [
    '4x3x7 {"weight_ih_l0":"@20x7","weight_hh_l0":"@20x5","bias_ih_l0":"@20"}',
    '3x4x7 {"weight_ih_l0":"@20x7","weight_hh_l0":"@20x3","weight_hr_l0":"@3x5"} batchFirst=true lengths=@3:i32:0..4 cell=@1x3x5:f32',
  ],
);

/**
 * PyTorch's `nn.GRU` over `[time, batch, features]`. The weights' names say how many layers and directions there are.
 *
 * @example
 * const { output, hidden } = gru(x, { weight_ih_l0, weight_hh_l0, bias_ih_l0, bias_hh_l0 }, { batchFirst: true });
 */
export const gru: (x: Tensor, weights: RecurrentWeights, options?: GruOptions) => GruResults = defineSequence("gru", [
  '4x3x7 {"weight_ih_l0":"@15x7","weight_hh_l0":"@15x5","bias_hh_l0":"@15"}',
  '3x2x7 {"weight_ih_l0":"@9x7","weight_hh_l0":"@9x3","weight_ih_l0_reverse":"@9x7","weight_hh_l0_reverse":"@9x3"} lengths=@2:i32:1..3 hidden=@2x2x3',
]);

/**
 * One step of an LSTM on `[batch, features]`, as PyTorch's `nn.LSTMCell`.
 *
 * @example
 * lstmCell(x, weights, { hidden, cell, out: { hidden, cell } }); // in place
 */
export const lstmCell: (x: Tensor, weights: RecurrentWeights, options?: LstmCellOptions) => LstmState = defineCell(
  "lstm",
  ['3x7 {"weight_ih":"@20x7","weight_hh":"@20x5","bias_ih":"@20"} hidden=@3x5 cell=@3x5'],
);

/**
 * One step of a GRU on `[batch, features]`, as PyTorch's `nn.GRUCell`.
 *
 * @example
 * const next = gruCell(x, { weight_ih, weight_hh }, { hidden });
 */
export const gruCell: (x: Tensor, weights: RecurrentWeights, options?: GruCellOptions) => Tensor = defineCell("gru", [
  '3x7 {"weight_ih":"@15x7","weight_hh":"@15x5","bias_hh":"@15"} hidden=@3x5',
  '3x7 {"weight_ih":"@15x7","weight_hh":"@15x5","bias_hh":"@15"} hidden=@3x5 linearBeforeReset=false',
]);
