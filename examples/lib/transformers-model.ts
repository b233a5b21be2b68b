// Loads a Llama-family model as `transformers` stores it, from a folder or the Hub.
import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { basename, join } from "node:path";
import type { Device } from "warpsmith";
import { loadSafetensors } from "warpsmith/io";
import { arrange, type TensorNames } from "./arrange.js";
import { modelFolder } from "./hub.js";
import type { LlamaConfig, LlamaWeights } from "./llama.js";
import type { TokenizerSource } from "./text.js";
import { type Json, parseConfig } from "./transformers-config.js";

/** All that generating text takes, whatever kind of file it came from. */
export interface ModelSource {
  readonly config: LlamaConfig;
  readonly weights: LlamaWeights;
  readonly tokenizer: TokenizerSource;
}

const WEIGHTS = "model.safetensors";
const INDEX = "model.safetensors.index.json";
const OPTIONAL = ["tokenizer_config.json", "generation_config.json", "chat_template.jinja", WEIGHTS];
const NAMES: TensorNames = {
  source: "config.json",
  embedding: "model.embed_tokens",
  layer: (index) => `model.layers.${index}`,
  attentionNorm: "input_layernorm",
  q: "self_attn.q_proj",
  k: "self_attn.k_proj",
  v: "self_attn.v_proj",
  o: "self_attn.o_proj",
  mlpNorm: "post_attention_layernorm",
  gate: "mlp.gate_proj",
  up: "mlp.up_proj",
  down: "mlp.down_proj",
  norm: "model.norm",
  head: "lm_head",
};

const readText = async (path: string): Promise<string> => (await readFile(path, "utf8")).replace(/^\uFEFF/, "");

async function readJson(path: string, isOptional = false): Promise<Json> {
  if (isOptional && !existsSync(path)) return {};
  try {
    const json: unknown = JSON.parse(await readText(path));
    if (typeof json !== "object" || json === null) throw new Error("it holds no object");
    return json as Json;
  } catch (cause) {
    throw new Error(`cannot read ${path}: ${(cause as Error).message.split("\n")[0]}`, { cause });
  }
}

async function readTokenizer(folder: string, config: Json): Promise<TokenizerSource> {
  const [settings, generation] = await Promise.all(
    OPTIONAL.slice(0, 2).map((file) => readJson(join(folder, file), true)),
  );
  const textOf = (token: unknown) => ((token as Json | undefined)?.content ?? token ?? undefined) as string | undefined;
  const templateFile = join(folder, "chat_template.jinja");
  const inline = settings.chat_template ?? undefined;
  const template = Array.isArray(inline) ? inline.find(({ name }) => name === "default")?.template : inline;
  return {
    definition: await readJson(join(folder, "tokenizer.json")),
    chatTemplate: existsSync(templateFile) ? await readText(templateFile) : template,
    bosToken: textOf(settings.bos_token),
    eosToken: textOf(settings.eos_token),
    stops: [generation.eos_token_id ?? config.eos_token_id].flat().filter((id) => typeof id === "number"),
  };
}

export async function loadTransformersModel(device: Device, model: string): Promise<ModelSource> {
  // An unsupported model is refused before its weights are downloaded.
  const folder = await modelFolder(model, ["config.json"]);
  const json = await readJson(join(folder, "config.json"));
  const config = parseConfig(json);
  await modelFolder(model, ["tokenizer.json"], OPTIONAL);
  if (folder !== model && !existsSync(join(folder, WEIGHTS))) {
    await modelFolder(model, [INDEX]);
    const shards = Object.values((await readJson(join(folder, INDEX))).weight_map ?? {});
    await modelFolder(model, [...new Set(shards.map((file) => basename(String(file))))]);
  }
  const tokenizer = await readTokenizer(folder, json);
  const filter = (name: string): boolean =>
    !name.endsWith("rotary_emb.inv_freq") && !(config.isTied && name === "lm_head.weight");
  return {
    config,
    tokenizer,
    weights: arrange((await loadSafetensors(device, folder, { filter })).tensors, config, NAMES),
  };
}
