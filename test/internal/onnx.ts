// `#internal/onnx`, for tests. To reach another name of `src/onnx`, add it here and build.
export { TRANSLATIONS } from "../../src/onnx/operators/index.js";
