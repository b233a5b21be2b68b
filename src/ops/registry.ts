// Every public operator: one line for each file that defines some. A family is loaded when it is first called.

// attention
export * from "./attention/attention.js";
export * from "./attention/backward/backward.js";
export * from "./attention/kv-cache/kv-cache.js";
export * from "./attention/merge/merge.js";
export * from "./attention/rope/apply-rotary.js";
export * from "./attention/rope/rope.js";

// conv
export * from "./conv/backward.js";
export * from "./conv/conv.js";
export * from "./conv/deformable/deformable.js";
export * from "./conv/fold-batch-norm.js";
export * from "./conv/separable/separable.js";
export * from "./conv/transpose.js";

// einsum
export * from "./einsum/einsum.js";

// elementwise
export * from "./elementwise/activate.js";
export * from "./elementwise/binary.js";
export * from "./elementwise/compare.js";
export * from "./elementwise/copy.js";
export * from "./elementwise/map.js";
export * from "./elementwise/unary.js";

// embedding
export * from "./embedding/backward.js";
export * from "./embedding/embedding.js";

// matmul
export * from "./matmul/gemv.js";
export * from "./matmul/linear.js";
export * from "./matmul/linear-backward.js";
export * from "./matmul/matmul.js";
export * from "./matmul/scaled.js";

// moe
export * from "./moe/capacity/adjust.js";
export * from "./moe/capacity/expert-capacity.js";
export * from "./moe/capacity/overflow.js";
export * from "./moe/grouped.js";
export * from "./moe/layer.js";
export * from "./moe/losses.js";
export * from "./moe/permute.js";
export * from "./moe/route-top-k.js";
export * from "./moe/statistics.js";

// norm
export * from "./norm/batch.js";
export * from "./norm/group.js";
export * from "./norm/rows.js";

// pool
export * from "./pool/average.js";
export * from "./pool/max.js";

// quant
export * from "./quant/dequantize.js";
export * from "./quant/import-weight.js";
export * from "./quant/quantize.js";
export * from "./quant/training.js";

// recurrent
export * from "./recurrent/recurrent.js";

// reduce
export * from "./reduce/reduce.js";

// resize
export * from "./resize/resize.js";

// sampling
export * from "./sampling/tokens.js";

// scan
export * from "./scan/cumsum.js";

// shaping
export * from "./shaping/concat.js";
export * from "./shaping/gather.js";
export * from "./shaping/pad.js";
export * from "./shaping/scatter.js";

// signal
export * from "./signal/dft.js";

// softmax
export * from "./softmax/softmax.js";

// sort
export * from "./sort/sort.js";

// training
export * from "./training/clip.js";
export * from "./training/cross-entropy.js";
export * from "./training/dropout.js";
export * from "./training/optimizer.js";

// vision
export * from "./vision/grid-sample.js";
export * from "./vision/non-max-suppression.js";
