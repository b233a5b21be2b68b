// Loads a Llama-family model as llama.cpp stores it. Quantized weights stay as they are.
import { type Device, ropeFrequencies } from "warpsmith";
import { type GgufMetadata, loadGguf } from "warpsmith/io";
import { arrange, type Sizes, type TensorNames } from "./arrange.js";
import { ggufTokenizer } from "./gguf-tokenizer.js";
import type { LlamaConfig } from "./llama.js";
import type { ModelSource } from "./transformers-model.js";

/** llama.cpp reorders a Llama's queries and keys so that neighbours rotate together. Mistral counts as a Llama. */
const ROPE_STYLES = new Map<unknown, LlamaConfig["ropeStyle"]>([
  ["llama", "interleaved"],
  ["qwen2", "half"],
]);
/** Llama 3's scaling, as a divisor for each frequency. */
const ROPE_FACTORS = "rope_freqs.weight";

const NAMES: TensorNames = {
  source: "the metadata",
  embedding: "token_embd",
  layer: (index) => `blk.${index}`,
  attentionNorm: "attn_norm",
  q: "attn_q",
  k: "attn_k",
  v: "attn_v",
  o: "attn_output",
  mlpNorm: "ffn_norm",
  gate: "ffn_gate",
  up: "ffn_up",
  down: "ffn_down",
  norm: "output_norm",
  head: "output",
};

function parseMetadata(metadata: GgufMetadata): LlamaConfig & Omit<Sizes, "isTied"> {
  const architecture = metadata["general.architecture"];
  const ropeStyle = ROPE_STYLES.get(architecture);
  if (!ropeStyle)
    throw new Error(`the architecture "${architecture}" is not supported, only ${[...ROPE_STYLES.keys()].join(", ")}`);
  const setting = (name: string) => metadata[`${architecture}.${name}`];
  const positive = (name: string, fallback?: number): number => {
    const value = setting(name) ?? fallback;
    if (typeof value === "number" && value > 0) return value;
    throw new Error(`${architecture}.${name} in the metadata must be a positive number, got ${value}`);
  };
  if (setting("expert_count")) throw new Error(`the architecture "${architecture}" with experts is not supported`);
  const scaling = setting("rope.scaling.type") ?? "linear";
  if (scaling !== "linear" && scaling !== "none") throw new Error(`the rope scaling "${scaling}" is not supported`);

  const hidden = positive("embedding_length");
  const heads = positive("attention.head_count");
  const headDim = positive("attention.key_length", hidden / heads);
  const rope = { rotaryDim: positive("rope.dimension_count", headDim), theta: positive("rope.freq_base", 10000) };
  const stretch = scaling === "none" ? 1 : positive("rope.scaling.factor", positive("rope.scale_linear", 1));
  return {
    layers: positive("block_count"),
    hidden,
    inner: positive("feed_forward_length"),
    heads,
    kvHeads: positive("attention.head_count_kv", heads),
    headDim,
    eps: positive("attention.layer_norm_rms_epsilon"),
    contextLength: positive("context_length"),
    frequencies: ropeFrequencies(rope).map((frequency) => frequency / stretch),
    ropeStyle,
  };
}

export async function loadGgufModel(device: Device, path: string): Promise<ModelSource> {
  // An unsupported model is refused before its weights are read.
  const { metadata, tensors: few } = await loadGguf(device, path, { filter: (name) => name === ROPE_FACTORS });
  const config = parseMetadata(metadata);
  const tokenizer = ggufTokenizer(metadata);
  const factors = await few.get(ROPE_FACTORS)?.read();
  if (factors && factors.length !== config.frequencies.length)
    throw new Error(
      `${ROPE_FACTORS} has ${factors.length} values, but the metadata makes it ${config.frequencies.length}`,
    );
  const frequencies = config.frequencies.map((frequency, i) => frequency / (factors?.[i] ?? 1));
  const { tensors } = await loadGguf(device, path, { filter: (name) => name !== ROPE_FACTORS });
  const weights = arrange(tensors, { ...config, isTied: !tensors.has(`${NAMES.head}.weight`) }, NAMES);
  return { config: { ...config, frequencies }, tokenizer, weights };
}
