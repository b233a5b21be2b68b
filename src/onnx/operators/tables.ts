// One line for each file of translations.

// arithmetic and shapes
export { ELEMENTWISE } from "./elementwise.js";

// control flow

// indexing and signals

// layers

// quantization

// transformers
