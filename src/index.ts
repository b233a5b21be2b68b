// `warpsmith`: devices, tensors and operators.
export type { MemoryStatistics } from "./backends/backend.js";
export type { TargetName } from "./compiler/ptx/targets.js";
export type { DType, NumericArray, RealDType } from "./core/dtypes.js";
export { type ErrorCode, type ErrorDetails, type FaultKind, WarpsmithError } from "./core/errors.js";
export type { Layout, Shape } from "./core/shapes.js";
export type { Im2col } from "./core/tensor-map.js";
export type { Activation } from "./engines/activation.js";
export type { OutOption, PerAxis } from "./engines/checks.js";
export type { BatchNorm, StageOptions } from "./engines/epilogue.js";
export type { Comparison } from "./engines/formula/functions.js";
export type { Formula } from "./engines/formula/program.js";
export { type Condition, type Expression, formula } from "./engines/formula/trace.js";
export {
  type AttentionBackwardOptions,
  type AttentionGradients,
  type AttentionOptions,
  attention,
  attentionBackward,
  type MergeAttentionOptions,
  mergeAttention,
  type PartialAttention,
  type PartialAttentionOptions,
} from "./ops/attention/index.js";
export { type KvCache, type KvCacheOptions, type KvStep, kvCache } from "./ops/attention/kv-cache/index.js";
export type { KvLayer } from "./ops/attention/kv-cache/memory.js";
export {
  type RopeFrequenciesOptions,
  type RopeOptions,
  rope,
  ropeBackward,
  ropeFrequencies,
} from "./ops/attention/rope/index.js";
export {
  type DeformConvBackwardOptions,
  type DeformConvGradients,
  type DeformConvOptions,
  deformConv,
  deformConvBackward,
} from "./ops/conv/deformable/index.js";
export type { Padding } from "./ops/conv/geometry.js";
export {
  type ConvBackwardDataOptions,
  type ConvBackwardFilterOptions,
  type ConvTransposeOptions,
  convBackwardData,
  convBackwardFilter,
  convTranspose,
} from "./ops/conv/gradients.js";
export {
  type ConvAlgorithm,
  type ConvCandidate,
  type ConvOptions,
  type ConvPlan,
  conv,
  convAlgorithms,
  foldBatchNorm,
  foldBatchNormIntoWeight,
  planConv,
} from "./ops/conv/index.js";
export { type SeparableConvOptions, separableConv } from "./ops/conv/separable/index.js";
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
} from "./ops/elementwise/index.js";
export type { MapListOptions } from "./ops/elementwise/map.js";
export { type ConversionOptions, type EmbeddingOptions, embedding } from "./ops/embedding/index.js";
export { type GatedLinearOptions, gatedLinear } from "./ops/matmul/gated.js";
export { type GemvOptions, gemv } from "./ops/matmul/gemv.js";
export { type LinearOptions, linear, type MatmulOptions, matmul } from "./ops/matmul/index.js";
export { type ScaledMatmulOptions, scaledMatmul } from "./ops/matmul/scaled.js";
export {
  type AdjustCapacitiesOptions,
  adjustCapacities,
  type ExpertCapacityOptions,
  expertCapacity,
  type OverflowMaskOptions,
  overflowMask,
} from "./ops/moe/capacity/index.js";
export {
  type GroupedMatmulOptions,
  groupedMatmul,
  type LoadBalanceLossOptions,
  type LoadStatisticsOptions,
  loadBalanceLoss,
  loadStatistics,
  type MoeOptions,
  moe,
  type PermuteTokensOptions,
  permuteTokens,
  type RouteTopKOptions,
  routerZLoss,
  routeTopK,
  type UnpermuteTokensOptions,
  unpermuteTokens,
} from "./ops/moe/index.js";
export {
  type AddLayerNormOptions,
  type AddRmsNormOptions,
  addLayerNorm,
  addRmsNorm,
  type BatchNormBackwardOptions,
  type BatchNormOptions,
  type BatchNormTrainingOptions,
  batchNorm,
  batchNormBackward,
  batchNormTraining,
  type GainGradients,
  type GroupNormBackwardOptions,
  type GroupNormOptions,
  groupNorm,
  groupNormBackward,
  type InstanceNormBackwardOptions,
  type InstanceNormOptions,
  instanceNorm,
  instanceNormBackward,
  type LayerNormBackwardOptions,
  type LayerNormOptions,
  layerNorm,
  layerNormBackward,
  type NormGradients,
  type PowerNormBackwardOptions,
  type PowerNormOptions,
  powerNorm,
  powerNormBackward,
  type RmsNormBackwardOptions,
  type RmsNormOptions,
  rmsNorm,
  rmsNormBackward,
  type ScaleNormBackwardOptions,
  type ScaleNormOptions,
  scaleNorm,
  scaleNormBackward,
} from "./ops/norm/index.js";
export {
  type AdaptiveAvgPoolBackwardOptions,
  type AdaptiveAvgPoolOptions,
  type AdaptiveMaxPoolBackwardOptions,
  type AdaptiveMaxPoolIndicesOptions,
  type AdaptiveMaxPoolOptions,
  type AvgPoolBackwardOptions,
  type AvgPoolOptions,
  adaptiveAvgPool,
  adaptiveAvgPoolBackward,
  adaptiveMaxPool,
  adaptiveMaxPoolBackward,
  avgPool,
  avgPoolBackward,
  type MaxPoolBackwardOptions,
  type MaxPoolIndicesOptions,
  type MaxPoolOptions,
  type MaxPoolResults,
  maxPool,
  maxPoolBackward,
} from "./ops/pool/index.js";
export type { IntegerWeight } from "./ops/quant/import.js";
export type { BitsAndBytesWeight } from "./ops/quant/import-nf4.js";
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
} from "./ops/quant/index.js";
export {
  type GruCellOptions,
  type GruOptions,
  type GruResults,
  gru,
  gruCell,
  type LstmCellOptions,
  type LstmOptions,
  type LstmResults,
  type LstmState,
  lstm,
  lstmCell,
  type RecurrentWeights,
} from "./ops/recurrent/index.js";
export { type ReduceOptions, type Reduction, reduce } from "./ops/reduce/index.js";
export { type ResizeBackwardOptions, type ResizeOptions, resize, resizeBackward } from "./ops/resize/index.js";
export { type ArgmaxOptions, argmax, type SampleOptions, sample } from "./ops/sampling/index.js";
export { type CumsumOptions, cumsum } from "./ops/scan/index.js";
export { type ConcatOptions, concat } from "./ops/shaping/concat.js";
export { type GatherOptions, gather } from "./ops/shaping/gather.js";
export { type PadOptions, pad } from "./ops/shaping/pad.js";
export { type SoftmaxOptions, softmax } from "./ops/softmax/index.js";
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
  softmaxBackward,
} from "./ops/training/index.js";
export type { Tensors } from "./ops/training/tensors.js";
export type { Graph } from "./runtime/capture/graph.js";
export type { Device, DeviceInfo } from "./runtime/device.js";
export type { LaunchOptions } from "./runtime/launch/custom-launch.js";
export type { Launch } from "./runtime/launch/kernels.js";
export type { KernelProfile } from "./runtime/launch/profile.js";
export type { PtxKernel, PtxModule, RawArgument, RawLaunchOptions } from "./runtime/launch/ptx-module.js";
export type { TensorMap, TensorMapOptions } from "./runtime/launch/tensor-map.js";
export type { DeviceBuffer } from "./runtime/memory/buffer.js";
export { type DeviceName, type DeviceOptions, openDevice } from "./runtime/open-device.js";
export type { Tensor, Values } from "./runtime/tensor.js";
export type { TensorSpec } from "./runtime/tensor-spec.js";
export type { Choice } from "./runtime/tuning/choices.js";
export type { TunedProblem, TuneOptions, TuneReport } from "./runtime/tuning/tune.js";
