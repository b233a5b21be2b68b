import type { Planner, View } from "../../../runtime/operator/index.js";
import type { TensorSpec } from "../../../runtime/tensor-spec.js";
import type { QuantizationFormat } from "../schemes/codecs.js";

/** A checked layer of a checkpoint: the quantized tensor that it becomes, and how to fill that. */
export interface CheckpointLayer {
  readonly format: QuantizationFormat;
  readonly block: number;
  /** The dense tensors of the result, by their keys in it. */
  readonly specs: Readonly<Record<string, TensorSpec>>;
  plan(planner: Planner, tensors: Readonly<Record<string, View>>): void;
}
