// Every public operator: one line for each file that defines some. A family is loaded when it is first called.

// attention
export * from "./attention/attention.js";
export * from "./attention/backward/backward.js";
export * from "./attention/kv-cache/kv-cache.js";
export * from "./attention/merge/merge.js";
export * from "./attention/rope/rope.js";

// conv
export * from "./conv/backward.js";
export * from "./conv/conv.js";
export * from "./conv/deformable/deformable.js";
export * from "./conv/fold-batch-norm.js";
export * from "./conv/separable/separable.js";
export * from "./conv/transpose.js";

// elementwise
export {
  activate,
  add,
  type BinaryOperation,
  binary,
  type ClampOptions,
  type CopyOptions,
  clamp,
  compare,
  copy,
  div,
  map,
  mul,
  select,
  sub,
  swiglu,
  type UnaryOperation,
  unary,
} from "./elementwise/index.js";
export type { MapListOptions } from "./elementwise/map.js";

// embedding
export { type ConversionOptions, type EmbeddingOptions, embedding } from "./embedding/index.js";

// matmul
export { type GatedLinearOptions, gatedLinear } from "./matmul/gated.js";
export { type GemvOptions, gemv } from "./matmul/gemv.js";
export { type LinearOptions, linear, type MatmulOptions, matmul } from "./matmul/index.js";
export { type ScaledMatmulOptions, scaledMatmul } from "./matmul/scaled.js";

// moe
export * from "./moe/capacity/adjust.js";
export * from "./moe/capacity/expert-capacity.js";
export * from "./moe/capacity/overflow.js";
export { type GroupedMatmulOptions, groupedMatmul } from "./moe/grouped.js";
export * from "./moe/layer.js";
export * from "./moe/losses.js";
export * from "./moe/permute.js";
export * from "./moe/route-top-k.js";
export * from "./moe/statistics.js";

// norm
export * from "./norm/batch.js";
export * from "./norm/group.js";
export * from "./norm/rows.js";

// pool
export * from "./pool/average.js";
export * from "./pool/max.js";

// quant
export type { IntegerWeight } from "./quant/import.js";
export type { BitsAndBytesWeight } from "./quant/import-nf4.js";
export {
  type CheckpointWeight,
  dequantize,
  type FakeQuantizeOptions,
  fakeQuantize,
  fakeQuantizeBackward,
  importWeight,
  type ObservedRange,
  type ObserveRangeOptions,
  observeRange,
  type QuantizationFormat,
  type Quantized,
  type QuantizeOptions,
  quantize,
} from "./quant/index.js";

// recurrent
export * from "./recurrent/recurrent.js";

// reduce
export { type ReduceOptions, type Reduction, reduce } from "./reduce/index.js";

// resize
export * from "./resize/resize.js";

// sampling
export { type ArgmaxOptions, argmax, type SampleOptions, sample } from "./sampling/index.js";

// scan
export { type CumsumOptions, cumsum } from "./scan/index.js";

// shaping
export { type ConcatOptions, concat } from "./shaping/concat.js";
export { type GatherOptions, gather } from "./shaping/gather.js";
export { type PadOptions, pad } from "./shaping/pad.js";

// softmax
export * from "./softmax/backward.js";
export * from "./softmax/softmax.js";

// training
export {
  type AdamOptions,
  activateBackward,
  adam,
  adamW,
  type ClipGradNormOptions,
  type CrossEntropyBackwardOptions,
  type CrossEntropyOptions,
  clipGradNorm,
  crossEntropy,
  crossEntropyBackward,
  type DropoutOptions,
  dropout,
  type EmbeddingBackwardOptions,
  embeddingBackward,
  type LinearBackwardOptions,
  linearBackward,
  type Optimizer,
  type SgdOptions,
  sgd,
} from "./training/index.js";
export type { Tensors } from "./training/tensors.js";
