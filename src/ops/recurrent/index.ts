import type { OutOption, PrecisionOption } from "../../engines/checks.js";
import type { Tensor } from "../../runtime/tensor.js";
import { cellOperator, sequenceOperator } from "./operators.js";
import { asRecord, type RecurrentWeights } from "./weights.js";

export type { RecurrentWeights };

export type GruResults = { output: Tensor; hidden: Tensor };
export type LstmState = { hidden: Tensor; cell: Tensor };
export type LstmResults = GruResults & LstmState;

interface HiddenOptions extends PrecisionOption {
  /** The first hidden state: `[layers × directions, batch, size]`, or `[batch, size]` for one step. Default zeros. */
  readonly hidden?: Tensor;
}

interface CellOption {
  /** The first cell state, shaped likewise, in the dtype of `x` or f32. The last has its dtype. Default zeros. */
  readonly cell?: Tensor;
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

export interface LstmOptions extends SequenceOptions, CellOption, OutOptions<LstmResults> {}
export interface GruOptions extends SequenceOptions, OutOptions<GruResults> {}
export interface LstmCellOptions extends HiddenOptions, CellOption, OutOptions<LstmState> {}
export interface GruCellOptions extends HiddenOptions, OutOption {}

const runLstm = sequenceOperator("lstm");
const runLstmCell = cellOperator("lstmCell", "lstm");
const runGru = sequenceOperator("gru");
const runGruCell = cellOperator("gruCell", "gru");

/**
 * PyTorch's `nn.LSTM` over `[time, batch, features]`. The weights' names say how many layers and directions there are.
 *
 * @example
 * const { tensors } = await loadSafetensors(device, "lstm.safetensors");
 * const { output, hidden, cell } = lstm(x, tensors, { lengths });
 */
export function lstm(x: Tensor, weights: RecurrentWeights, options: LstmOptions = {}): LstmResults {
  return runLstm(x, asRecord(weights), options) as LstmResults;
}

/**
 * PyTorch's `nn.GRU` over `[time, batch, features]`. The weights' names say how many layers and directions there are.
 *
 * @example
 * const { output, hidden } = gru(x, { weight_ih_l0, weight_hh_l0, bias_ih_l0, bias_hh_l0 }, { batchFirst: true });
 */
export function gru(x: Tensor, weights: RecurrentWeights, options: GruOptions = {}): GruResults {
  return runGru(x, asRecord(weights), options);
}

/**
 * One step of an LSTM on `[batch, features]`, as PyTorch's `nn.LSTMCell`.
 *
 * @example
 * lstmCell(x, weights, { hidden, cell, out: { hidden, cell } }); // in place
 */
export function lstmCell(x: Tensor, weights: RecurrentWeights, options: LstmCellOptions = {}): LstmState {
  return runLstmCell(x, asRecord(weights), options) as LstmState;
}

/**
 * One step of a GRU on `[batch, features]`, as PyTorch's `nn.GRUCell`.
 *
 * @example
 * const next = gruCell(x, { weight_ih, weight_hh }, { hidden });
 */
export function gruCell(x: Tensor, weights: RecurrentWeights, options: GruCellOptions = {}): Tensor {
  return runGruCell(x, asRecord(weights), options).hidden;
}
