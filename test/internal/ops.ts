// `#internal/ops`, for tests and benchmarks. To reach another name of `src/ops`, add it here and build.
export { checkGeometry, outputShapeOf } from "../../src/ops/conv/geometry.js";
export { filterGradient, winogradFilterGradient } from "../../src/ops/conv/winograd/filter-gradient.js";
export { forward } from "../../src/ops/conv/winograd/forward.js";
export { F2, F4 } from "../../src/ops/conv/winograd/matrices.js";
export { winograd } from "../../src/ops/conv/winograd/pipeline.js";
export { OPERATORS } from "../../src/ops/index.js";
export { denseLayer } from "../../src/ops/matmul/dequantizing.js";
export { dequantizing } from "../../src/ops/quant/layer.js";
export { describeLayer, UNPACKING_ALGORITHMS } from "../../src/ops/quant/product/index.js";
export { weightsOf } from "../../src/ops/quant/unpack/planes.js";
