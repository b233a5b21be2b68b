// A Llama-family decoder. It knows nothing of files: a loader gives it a configuration and weights.
import {
  addRmsNorm,
  attention,
  copy,
  type Device,
  type DType,
  embedding,
  gatedLinear,
  type KvCache,
  type KvCacheOptions,
  kvCache,
  type LinearOptions,
  linear,
  rmsNorm,
  rope,
  swiglu,
  type Tensor,
} from "warpsmith";
import { isQuantized } from "./arrange.js";

export interface LlamaConfig {
  readonly heads: number;
  readonly kvHeads: number;
  readonly headDim: number;
  readonly eps: number;
  readonly contextLength: number;
  /** From `ropeFrequencies`. */
  readonly frequencies: Float64Array;
  readonly ropeStyle: "half" | "interleaved";
  /** How many of the latest tokens each one attends to, itself included. Default: all. */
  readonly slidingWindow?: number;
}

export interface Projection {
  readonly weight: Tensor;
  readonly bias?: Tensor;
}

export interface LayerWeights extends Record<"q" | "k" | "v" | "o" | "gate" | "up" | "down", Projection> {
  readonly attentionNorm: Tensor;
  readonly mlpNorm: Tensor;
}

export interface LlamaWeights {
  readonly embedding: Tensor;
  readonly layers: readonly LayerWeights[];
  readonly norm: Tensor;
  /** Default: the embedding. */
  readonly head?: Tensor;
}

export interface Llama {
  readonly device: Device;
  readonly config: LlamaConfig;
  readonly vocabulary: number;
  newCache(options: Pick<KvCacheOptions, "capacity" | "sequences" | "pageSize" | "pages">): KvCache;
  /** Appends i32 `[sequences, tokens]` to the cache, and gives the f32 logits of what follows, `[sequences, vocabulary]`. */
  forward(tokens: Tensor, cache: KvCache): Tensor;
}

const BYTES: Partial<Record<DType, number>> = { f64: 8, f32: 4, f16: 2, bf16: 2 };

/** Frees `tensor` if it has to make another. */
function converted(tensor: Tensor, dtype: DType): Tensor {
  if (tensor.dtype === dtype) return tensor;
  const result = copy(tensor, { dtype });
  tensor.dispose();
  return result;
}

/** Weights that are narrower than the activations stay so, since decoding is bound by reading them. */
const asWeight = (tensor: Tensor, dtype: DType): Tensor =>
  (BYTES[tensor.dtype] ?? 0) < (BYTES[dtype] ?? 0) ? tensor : converted(tensor, dtype);

const sum = (values: readonly number[]): number => values.reduce((a, b) => a + b, 0);

/** Cuts an axis into neighbouring views. */
const split = (whole: Tensor, axis: number, sizes: readonly number[]): Tensor[] =>
  sizes.map((_, i) => whole.slice(axis, sum(sizes.slice(0, i)), sum(sizes.slice(0, i + 1))));

/** Joins tensors along their first axis, and frees them. */
function stacked(parts: readonly Tensor[]): Tensor {
  if (parts.length === 1) return parts[0];
  const { device, shape, dtype } = parts[0];
  const sizes = parts.map((part) => part.shape[0]);
  const whole = device.empty({ shape: shape.with(0, sum(sizes)), dtype });
  device.scope(() => void split(whole, 0, sizes).map((out, i) => copy(parts[i], { out })));
  for (const part of parts) part.dispose();
  return whole;
}

type Precision = LinearOptions["precision"];

/** Projections of one input, with their results side by side. Alike ones become a single product. */
function projector(projections: readonly Projection[], dtype: DType, precision?: Precision): (x: Tensor) => Tensor {
  const parts = projections.map(({ weight, bias }) => ({
    weight: asWeight(weight, dtype),
    bias: bias && converted(bias, dtype),
  }));
  const first = parts[0].weight;
  const biases = parts.flatMap(({ bias }) => bias ?? []);
  const areAlike = parts.every(({ weight }) => weight.dtype === first.dtype) && biases.length % parts.length === 0;
  if (parts.length === 1 || areAlike) {
    const weight = stacked(parts.map((part) => part.weight));
    const bias = biases.length > 0 ? stacked(biases) : undefined;
    return (x) => linear(x, weight, { bias, precision });
  }
  const sizes = parts.map(({ weight }) => weight.shape[0]);
  return (x) => {
    const whole = x.device.empty({ shape: x.shape.with(-1, sum(sizes)), dtype });
    for (const [i, out] of split(whole, -1, sizes).entries())
      linear(x, parts[i].weight, { bias: parts[i].bias, precision, out });
    return whole;
  };
}

/** silu(gate) × up. */
function gated(gate: Projection, up: Projection, dtype: DType, precision?: Precision): (x: Tensor) => Tensor {
  if (isQuantized(gate.weight.dtype) && gate.weight.dtype === up.weight.dtype && !gate.bias && !up.bias)
    return (x) => gatedLinear(x, gate.weight, up.weight, { precision });
  const inner = gate.weight.shape[0];
  const project = projector([gate, up], dtype, precision);
  return (x) => {
    const both = project(x);
    return swiglu(both.slice(2, 0, inner), both.slice(2, inner));
  };
}

/**
 * Takes over the weights. `dtype` is that of the activations and the cache. `precision` says how many bits
 * activations keep against quantized weights: 8, all, or by default at least 15.
 */
export function llama(config: LlamaConfig, weights: LlamaWeights, dtype: DType, precision?: Precision): Llama {
  const { heads, kvHeads, headDim, eps, slidingWindow } = config;
  const table = asWeight(weights.embedding, dtype);
  const { device } = table;
  const head = weights.head ? asWeight(weights.head, dtype) : table;
  const vocabulary = head.shape[0];
  const frequencies = device.tensor(config.frequencies, { shape: [config.frequencies.length], dtype: "f64" });
  const rotation = { frequencies, rotaryDim: 2 * config.frequencies.length, style: config.ropeStyle };
  const masking = { causal: true, ...(slidingWindow && { window: [slidingWindow - 1, 0] as [number, number] }) };
  const norm = (weight: Tensor) => ({ weight: converted(weight, "f32"), eps });
  // The norm that follows a layer shares a launch with that layer's residual sum.
  const norms = [...weights.layers.map((layer) => layer.attentionNorm), weights.norm].map(norm);
  const layers = weights.layers.map(({ q, k, v, o, gate, up, down, mlpNorm }) => ({
    qkv: projector([q, k, v], dtype, precision),
    output: projector([o], dtype, precision),
    mlpNorm: norm(mlpNorm),
    inner: gated(gate, up, dtype, precision),
    down: projector([down], dtype, precision),
  }));

  function forward(tokens: Tensor, cache: KvCache): Tensor {
    const [batch, length] = tokens.shape;
    const byHead = (x: Tensor): Tensor => x.reshape([batch, length, -1, headDim]).permute([0, 2, 1, 3]);
    const step = cache.extend(length);
    const stream = embedding(table, tokens, { out: device.empty({ shape: [batch, length, table.shape[1]], dtype }) });
    const x = rmsNorm(stream, norms[0]);
    const mixed = device.empty({ shape: [batch, length, heads * headDim], dtype });
    const out = { output: x, sum: stream };
    for (const [index, layer] of layers.entries()) {
      device.scope(() => {
        const qkv = byHead(layer.qkv(x));
        const queriesAndKeys = qkv.slice(1, 0, heads + kvHeads);
        rope(queriesAndKeys, step.positions, { ...rotation, out: queriesAndKeys });
        const [q, k, v] = split(qkv, 1, [heads, kvHeads, kvHeads]);
        const { keys, values, ...where } = step.append(index, k, v);
        attention(q, keys, values, { ...masking, ...where, out: byHead(mixed) });
        addRmsNorm(layer.output(mixed), stream, { ...layer.mlpNorm, out });

        addRmsNorm(layer.down(layer.inner(x)), stream, { ...norms[index + 1], out });
      });
    }
    return linear(x.slice(1, -1).reshape([batch, -1]), head, {
      precision,
      out: device.empty({ shape: [batch, vocabulary] }),
    });
  }

  return {
    device,
    config,
    vocabulary,
    newCache: (options) => kvCache(device, { layers: layers.length, heads: kvHeads, dim: headDim, dtype, ...options }),
    forward: (tokens, cache) => device.scope(() => forward(tokens, cache)),
  };
}
