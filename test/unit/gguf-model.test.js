// The text example on a small model that llama.cpp quantized. test/models holds it to a real one.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { openDevice } from "warpsmith";
import { loadSafetensors } from "warpsmith/io";
import { loadGgufModel } from "../../build/examples/lib/gguf-model.js";
import { llama } from "../../build/examples/lib/llama.js";
import { textCodec } from "../../build/examples/lib/text.js";
import { parseConfig } from "../../build/examples/lib/transformers-config.js";
import "../support/devices.js";
import { logitsAfter, readCases } from "../support/generation.js";
import { ARRAY, F32, header, STRING, tensor, text, U32, u32, u64 } from "../support/gguf.js";
import { temporaryFolder } from "../support/process.js";
import { assertValuesClose } from "../support/tensors.js";
import { ROOT } from "../support/tools.js";

const { file, prompt, logits, tokens, texts } = readCases("llama-q4_k_m.json");
const PATH = join(ROOT, "test/fixtures", file);
const cpu = openDevice("cpu", { threads: 1 });

for (const [precision, tolerance] of [
  ["f32", 2e-5],
  [undefined, 3e-4],
  ["i8", 0.06],
]) {
  test(`with ${precision ?? "16-bit"} activations, host kernels give the logits of the dequantized weights in PyTorch`, async () => {
    const { config, weights } = await loadGgufModel(cpu, PATH);
    const launches = await cpu.record(() =>
      assertValuesClose(logitsAfter(llama(config, weights, "f32", precision), prompt), logits, tolerance),
    );
    assert.ok(launches.every(({ ptx }) => !ptx));
  });
}

test("the tokenizer from the metadata gives llama.cpp's tokens, and the command PyTorch's text", async () => {
  const codec = textCodec((await loadGgufModel(cpu, PATH)).tokenizer);
  for (const { text, ids } of texts) assert.deepEqual(codec.encode(text, false), ids, text);
  assert.equal(texts[2].ids.slice(1).map(codec.streamAfter([])).join(""), ` ${texts[2].text}`);
  const command = [
    join(ROOT, "build/examples/generate.js"),
    "--model",
    PATH,
    "--exact",
    "--max-tokens",
    "8",
    texts[0].text,
  ];
  const env = { ...process.env, WARPSMITH_DEVICE: "cpu" };
  const { stdout, stderr } = spawnSync(process.execPath, command, { env, encoding: "utf8" });
  assert.equal(stdout, `${tokens.slice(0, 8).map(codec.streamAfter(prompt)).join("")}\n`, stderr);
  const refused = spawnSync(process.execPath, [...command, "--i8"], { env, encoding: "utf8" });
  assert.match(refused.stderr, /--i8.* cannot be used with .*--exact/);
});

test("an architecture or a tokenizer that is not supported is named", async () => {
  const original = readFileSync(PATH);
  const path = join(temporaryFolder(), "other.gguf");
  for (const [key, pattern] of [
    ["general.architecture", /the architecture "mamba" is not supported/],
    ["tokenizer.ggml.model", /the tokenizer "mamba" is not supported/],
  ]) {
    const bytes = Buffer.from(original);
    bytes.write("mamba", bytes.indexOf("llama", bytes.indexOf(key)));
    writeFileSync(path, bytes);
    await assert.rejects(loadGgufModel(cpu, path), pattern);
  }
});

const RENAMED = {
  "model.embed_tokens": "token_embd",
  "model.layers": "blk",
  "model.norm": "output_norm",
  lm_head: "output",
  input_layernorm: "attn_norm",
  post_attention_layernorm: "ffn_norm",
  "self_attn.o_proj": "attn_output",
};
const rename = (name) =>
  Object.entries(RENAMED)
    .reduce((result, [from, to]) => result.replace(from, to), name)
    .replace(/self_attn\.(\w)_proj/, "attn_$1")
    .replace(/mlp\.(\w+)_proj/, "ffn_$1");
const floats = (values) => Buffer.from(Float32Array.from(values).buffer);

/** A model of the safetensors fixture, as llama.cpp's converter lays it out. */
async function converted(json) {
  const config = parseConfig(json);
  const architecture = json.model_type;
  const theta = json.rope_theta ?? json.rope_parameters.rope_theta;
  const filter = (name) => (architecture === "qwen2" ? name !== "lm_head.weight" : !name.endsWith(".bias"));
  const { tensors } = await loadSafetensors(cpu, join(ROOT, "test/fixtures/llama.safetensors"), { filter });
  const entries = [...tensors].map(([name, it]) => {
    const isRotated = architecture === "llama" && /[qk]_proj/.test(name);
    const ordered = isRotated ? it.reshape([-1, 2, config.headDim / 2, config.hidden]).permute([0, 2, 1, 3]) : it;
    return [rename(name), it.shape, floats(ordered.readSync())];
  });
  const factors = config.frequencies.map((frequency, i) => theta ** ((-2 * i) / config.headDim) / frequency);
  if (json.rope_scaling) entries.push(["rope_freqs.weight", [factors.length], floats(factors)]);
  const numbers = {
    block_count: config.layers,
    context_length: config.contextLength,
    embedding_length: config.hidden,
    feed_forward_length: config.inner,
    "attention.head_count": config.heads,
    "attention.head_count_kv": config.kvHeads,
    "attention.key_length": config.headDim,
    "attention.layer_norm_rms_epsilon": config.eps,
    "rope.freq_base": theta,
  };
  const keys = [
    [text("general.architecture"), STRING, text(architecture)],
    [text("tokenizer.ggml.model"), STRING, text("llama")],
    ...["tokens", "scores", "token_type"].map((name) => [text(`tokenizer.ggml.${name}`), ARRAY, U32, u64(0)]),
    ...Object.entries(numbers).map(([name, value]) => [text(`${architecture}.${name}`), u32(6), floats([value])]),
  ];
  const data = entries.map(([, , bytes]) => bytes);
  const listed = entries.map(([name, shape], i) =>
    tensor(name, shape.toReversed(), F32, Buffer.concat(data.slice(0, i)).length),
  );
  const path = join(temporaryFolder(), "converted.gguf");
  writeFileSync(path, Buffer.concat([header({ keys, tensors: listed }), ...data]));
  return path;
}

test("Llama 3's rope factors, an untied head and Qwen2's biases give the logits of transformers", async () => {
  for (const { config: json, ...expected } of readCases("llama.json").filter(
    (it) => it.config.model_type !== "mistral",
  )) {
    const { config, weights } = await loadGgufModel(cpu, await converted(json));
    assertValuesClose(logitsAfter(llama(config, weights, "f32"), expected.prompt), expected.logits, 2e-5);
  }
});
