// `#internal/ops`, for tests and benchmarks. To reach another name of `src/ops`, add it here and build.
export { checkGeometry, outputShapeOf } from "../../src/ops/conv/geometry.js";
export { filterGradient, winogradFilterGradient } from "../../src/ops/conv/winograd/filter-gradient.js";
export { forward } from "../../src/ops/conv/winograd/forward.js";
export { F2, F4 } from "../../src/ops/conv/winograd/matrices.js";
export { winograd } from "../../src/ops/conv/winograd/pipeline.js";
export { DEQUANTIZING } from "../../src/ops/matmul/dequantizing.js";
export { describeLayer } from "../../src/ops/matmul/layer.js";
export { UNPACKING_ALGORITHMS } from "../../src/ops/quant/product/index.js";
export { formatOf, planPacked } from "../../src/ops/quant/unpack/planes.js";
export { tensorWeights } from "../../src/ops/quant/weights.js";
