// A Llama-family config.json, as `transformers` 4 or 5 writes it.
import { ropeFrequencies } from "warpsmith";
import type { LlamaConfig } from "./llama.js";

export type Json = Readonly<Record<string, unknown>>;

const ARCHITECTURES = ["llama", "mistral", "qwen2"];

function positive(json: Json, name: string, fallback?: number): number {
  const value = json[name] ?? fallback;
  if (typeof value === "number" && value > 0) return value;
  throw new Error(`${name} in config.json must be a positive number, got ${JSON.stringify(value)}`);
}

function frequenciesOf(json: Json, rotaryDim: number): Float64Array {
  const rope = (json.rope_scaling ?? json.rope_parameters ?? {}) as Json;
  const theta = positive(rope, "rope_theta", positive(json, "rope_theta", 10000));
  const type = rope.rope_type ?? rope.type ?? "default";
  if (type === "default") return ropeFrequencies({ rotaryDim, theta });
  if (type === "linear") return ropeFrequencies({ rotaryDim, theta }).map((it) => it / positive(rope, "factor"));
  if (type !== "llama3") throw new Error(`the rope scaling "${type}" is not supported, only linear and llama3`);
  const llama3 = {
    factor: positive(rope, "factor"),
    lowFrequencyFactor: positive(rope, "low_freq_factor"),
    highFrequencyFactor: positive(rope, "high_freq_factor"),
    originalLength: positive(rope, "original_max_position_embeddings"),
  };
  return ropeFrequencies({ rotaryDim, theta, llama3 });
}

export interface TransformersConfig extends LlamaConfig {
  readonly layers: number;
  readonly hidden: number;
  readonly inner: number;
  readonly isTied: boolean;
}

export function parseConfig(json: Json): TransformersConfig {
  const { model_type: architecture, hidden_act: activation = "silu" } = json;
  if (!ARCHITECTURES.includes(architecture as string))
    throw new Error(`the architecture "${architecture}" is not supported, only ${ARCHITECTURES.join(", ")}`);
  if (activation !== "silu") throw new Error(`the activation "${activation}" is not supported, only silu`);
  if (json.use_sliding_window) throw new Error("use_sliding_window is not supported");
  if (json.quantization_config)
    throw new Error(`the quantization "${(json.quantization_config as Json).quant_method}" is not supported`);
  const hidden = positive(json, "hidden_size");
  const heads = positive(json, "num_attention_heads");
  const headDim = positive(json, "head_dim", hidden / heads);
  return {
    layers: positive(json, "num_hidden_layers"),
    hidden,
    inner: positive(json, "intermediate_size"),
    isTied: json.tie_word_embeddings === true,
    heads,
    kvHeads: positive(json, "num_key_value_heads", heads),
    headDim,
    eps: positive(json, "rms_norm_eps", 1e-6),
    contextLength: positive(json, "max_position_embeddings", 2048),
    frequencies: frequenciesOf(json, headDim),
    ropeStyle: "half",
    slidingWindow:
      architecture === "mistral" && json.sliding_window !== null ? positive(json, "sliding_window", 4096) : undefined,
  };
}
