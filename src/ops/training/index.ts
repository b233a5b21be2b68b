// Gradients, the loss, dropout and optimizers.
export { activateBackward } from "../elementwise/activate-backward.js";
export { type EmbeddingBackwardOptions, embeddingBackward } from "../embedding/backward/index.js";
export { type LinearBackwardOptions, linearBackward } from "../matmul/linear-backward.js";
export { type ClipGradNormOptions, clipGradNorm } from "./clip.js";
export {
  type CrossEntropyBackwardOptions,
  type CrossEntropyOptions,
  crossEntropy,
  crossEntropyBackward,
} from "./cross-entropy.js";
export { type DropoutOptions, dropout } from "./dropout.js";
export type { Optimizer } from "./optimizer.js";
export { type AdamOptions, adam, adamW, type SgdOptions, sgd } from "./rules.js";
