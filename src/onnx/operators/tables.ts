// One line for each file of translations.

// arithmetic and shapes
export { ELEMENTWISE } from "./elementwise.js";

// control flow

// indexing and signals

// layers
export { CONVOLUTION } from "./convolution.js";
export { NORMALIZATION } from "./normalization.js";
export { POOLING } from "./pooling.js";

// quantization
export { BLOCK_QUANTIZED } from "./quantization/blocks.js";
export { QUANTIZING } from "./quantization/conversions.js";
export { INTEGER_PRODUCTS } from "./quantization/products.js";
export { QLINEAR } from "./quantization/wrapped.js";

// transformers
