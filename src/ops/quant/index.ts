export type { QuantizationFormat } from "./codecs.js";
export { type CheckpointWeight, importWeight } from "./import.js";
export type { ObservedRange, Quantized } from "./options.js";
export { dequantize, type QuantizeOptions, quantize } from "./quantize.js";
export {
  type FakeQuantizeOptions,
  fakeQuantize,
  fakeQuantizeBackward,
  type ObserveRangeOptions,
  observeRange,
} from "./training.js";
