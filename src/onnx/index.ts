// `warpsmith/onnx`: onnxruntime-node's interface.
export { InferenceSession } from "./session.js";
export { OnnxTensor as Tensor } from "./tensor.js";
