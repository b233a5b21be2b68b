// One line for each file of translations.

// arithmetic and shapes
export { ARITHMETIC } from "./arithmetic.js";
export { CASTS } from "./casts.js";
// control flow
export { CONTROL_FLOW } from "./control-flow.js";
// layers
export { CONVOLUTION } from "./convolution.js";
export { ELEMENTWISE } from "./elementwise.js";
export { GENERATORS } from "./generators.js";
// indexing and signals
export { GRIDS } from "./grids.js";
export { INDEXING } from "./indexing.js";
export { LOGIC } from "./logic.js";
export { LOSSES } from "./losses.js";
export { NORMALIZATION } from "./normalization.js";
export { PADDING } from "./padding.js";
export { POOLING } from "./pooling.js";
export { PRODUCTS } from "./products.js";
// quantization
export { BLOCK_GATHER } from "./quantization/block-gather.js";
export { BLOCK_PRODUCTS } from "./quantization/block-products.js";
export { QUANTIZING } from "./quantization/conversions.js";
export { QUANTIZED_LAYERS } from "./quantization/layers.js";
export { INTEGER_PRODUCTS } from "./quantization/products.js";
export { QLINEAR } from "./quantization/wrapped.js";
export { RANDOM } from "./random.js";
export { RECURRENT } from "./recurrent/recurrent.js";
export { REDUCTIONS } from "./reductions.js";
export { REGIONS } from "./regions.js";
export { RESIZING } from "./resize/resize.js";
export { SCANS } from "./scans.js";
export { SELECTIONS } from "./selections.js";
export { SEQUENCES } from "./sequences.js";
export { SHAPES } from "./shapes.js";
export { SIGNALS } from "./signals.js";
export { SLICES } from "./slices.js";
// transformers
export { ATTENTION } from "./transformers/attention.js";
export { EXPERTS } from "./transformers/experts.js";
export { FUSED } from "./transformers/fused.js";
export { GROUP_QUERY } from "./transformers/group-query.js";
export { MULTI_HEAD } from "./transformers/multi-head.js";
export { ROTARY } from "./transformers/rotary.js";
export { SKIP_NORMS } from "./transformers/skip-norms.js";
export { TRIGONOMETRY } from "./trigonometry.js";
