// `warpsmith/onnx`: onnxruntime-node's interface.
export { listSupportedBackends } from "./devices.js";
export { type Env, env } from "./env.js";
export { InferenceSession } from "./session.js";
export { OnnxTensor as Tensor, type OnnxValue, type TensorConstructor, type TypedTensor } from "./tensor.js";
