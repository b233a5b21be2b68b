// `warpsmith/io`: weight files.
export type { GgufMetadata } from "./gguf-header.js";
export type { GgufValue } from "./gguf-values.js";
export { type Gguf, loadGguf } from "./load-gguf.js";
export { loadSafetensors, type Safetensors, type SafetensorsOptions } from "./load-safetensors.js";
export type { LoadOptions } from "./load-tensors.js";
export { type SaveOptions, saveSafetensors } from "./save-safetensors.js";
