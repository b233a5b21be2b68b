// The text example on small random models. test/models holds it to a real one.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { after, test } from "node:test";
import { openDevice } from "warpsmith";
import { loadSafetensors, saveSafetensors } from "warpsmith/io";
import { generate } from "../../build/examples/lib/generation.js";
import { llama } from "../../build/examples/lib/llama.js";
import { textCodec } from "../../build/examples/lib/text.js";
import { loadTransformersModel } from "../../build/examples/lib/transformers-model.js";
import "../support/devices.js";
import { logitsAfter, readCases, tokensAfter } from "../support/generation.js";
import { temporaryFolder } from "../support/process.js";
import { assertValuesClose } from "../support/tensors.js";
import { ROOT } from "../support/tools.js";

const root = temporaryFolder();
const cpu = openDevice("cpu", { threads: 1 });
const CASES = readCases("llama.json");
const [LLAMA] = CASES;
const { tensors } = await loadSafetensors(cpu, join(ROOT, "test/fixtures/llama.safetensors"));

/** One token for each printable ASCII character but the last, and one for each byte of "é". */
const symbols = ["Ġ", ...Array.from({ length: 93 }, (_, i) => String.fromCharCode(33 + i)), "Ã", "©"];
const byteLevel = { type: "ByteLevel", add_prefix_space: false };
const TOKENIZER = {
  added_tokens: [],
  normalizer: null,
  pre_tokenizer: byteLevel,
  post_processor: null,
  decoder: byteLevel,
  model: { type: "BPE", vocab: Object.fromEntries(symbols.map((symbol, id) => [symbol, id])), merges: [] },
};

let folders = 0;
async function saveModel(config, changes = {}, options = {}) {
  const folder = join(root, `model-${folders++}`);
  mkdirSync(folder);
  const own = [...tensors].filter(([name]) => config.model_type === "qwen2" || !name.endsWith(".bias"));
  const all = Object.entries({ ...Object.fromEntries(own), ...changes }).filter(([, tensor]) => tensor);
  await saveSafetensors(join(folder, "model.safetensors"), new Map(all), options);
  writeFileSync(join(folder, "config.json"), JSON.stringify(config));
  writeFileSync(join(folder, "tokenizer.json"), JSON.stringify(TOKENIZER));
  return folder;
}

async function load(device, config, dtype = "f32") {
  const source = await loadTransformersModel(device, await saveModel(config));
  return llama(source.config, source.weights, dtype);
}

for (const { config, prompt, logits, tokens } of CASES) {
  test(`${config.model_type} on the CPU gives the logits and 32 greedy tokens of transformers, in host kernels`, async () => {
    const model = await load(cpu, config);
    assertValuesClose(logitsAfter(model, prompt), logits, 2e-5);
    const launches = await cpu.record(async () => {
      for (const pageSize of [undefined, 16])
        assert.deepEqual(await tokensAfter(model, prompt, { maxTokens: 32, temperature: 0, pageSize }), tokens);
    });
    assert.deepEqual(
      launches.filter(({ ptx }) => ptx).map(({ name }) => name),
      [],
    );
  });
}

for (const [target, pageSize] of [
  ["sm_80", undefined],
  ["sm_90a", 16],
]) {
  test(`in f16 on emulated ${target} the first token's logits agree, and a graph decodes the next`, async () => {
    const model = await load(openDevice("emulator", { target }), LLAMA.config, "f16");
    assertValuesClose(logitsAfter(model, LLAMA.prompt), LLAMA.logits, 1e-2);
    assert.deepEqual(
      await tokensAfter(model, LLAMA.prompt, { maxTokens: 3, temperature: 0, pageSize }),
      LLAMA.tokens.slice(0, 3),
    );
    model.device.dispose();
  });
}

test("1,000 sampled tokens compile and allocate nothing after the first decode step", async (t) => {
  const device = openDevice("cpu", { threads: 1 });
  const model = await load(device, LLAMA.config);
  const spies = ["load", "loadHost", "allocate"].map((name) => t.mock.method(device.backend, name).mock);
  const counts = [];
  for await (const _ of generate(model, LLAMA.prompt, { maxTokens: 1000, temperature: 0.8, topK: 20, topP: 0.9 }))
    counts.push(spies.map((spy) => spy.callCount()));
  assert.equal(counts.length, 1000);
  const [ptxModules, hostKernels, allocations] = counts[1];
  assert.ok(ptxModules === 0 && hostKernels > 0 && allocations > 0, String(counts[1]));
  assert.deepEqual(counts.at(-1), counts[1]);
  device.dispose();
});

test("a seed decides the sampled tokens, a prompt may span chunks, and the context ends the reply", async () => {
  const model = await load(cpu, { ...LLAMA.config, max_position_embeddings: 530 });
  const prompt = Array.from({ length: 520 }, (_, i) => (i * i) % 96);
  const [first, again, other] = await Promise.all(
    [1, 1, 2].map((seed) => tokensAfter(model, prompt, { maxTokens: 99, seed })),
  );
  assert.equal(first.length, 11);
  assert.deepEqual(again, first);
  assert.notDeepEqual(other, first);
  const whole = logitsAfter(model, prompt);
  assert.deepEqual(await tokensAfter(model, prompt, { maxTokens: 1, temperature: 0 }), [
    whole.indexOf(Math.max(...whole)),
  ]);
  await assert.rejects(tokensAfter(model, [...prompt, ...prompt], { maxTokens: 1 }), /1040 tokens.* holds 530/);
});

test("what is not supported is named", async () => {
  const refuses = async (config, changes, pattern) =>
    assert.rejects(loadTransformersModel(cpu, await saveModel({ ...LLAMA.config, ...config }, changes)), pattern);
  await refuses({ model_type: "gpt2" }, {}, /the architecture "gpt2" is not supported/);
  await refuses({ rope_scaling: { rope_type: "yarn" } }, {}, /the rope scaling "yarn" is not supported/);
  await refuses({ intermediate_size: 48 }, {}, /gate_proj.weight is \[40, 32\], but config.json makes it \[48, 32\]/);
  await refuses({}, { "model.norm.weight": cpu.zeros({ shape: [32], dtype: "i8" }) }, /type i8 of model.norm.weight/);
  await refuses({}, { "lm_head.weight": undefined }, /has no tensor lm_head.weight/);
  await refuses({}, { "q_norm.weight": cpu.zeros({ shape: [1] }) }, /q_norm.weight has no place/);
});

test("a character is streamed only when its last byte has come", () => {
  const text = textCodec({ definition: TOKENIZER, chatTemplate: "<{{ messages[0].content }}>" });
  assert.deepEqual(text.encode("a é", true).map(text.streamAfter([1])), ["<", "a", " ", "", "é", ">"]);
});

test("the command fetches a sharded model once, streams its text and prints both speeds", async () => {
  const folder = await saveModel({ ...LLAMA.config, eos_token_id: [LLAMA.tokens[5]] }, {}, { maxShardBytes: 30000 });
  const hub = createServer((request, response) => {
    const path = join(folder, request.url.split("/").at(-1));
    response.writeHead(existsSync(path) ? 200 : 404).end(existsSync(path) ? readFileSync(path) : "");
  });
  await once(hub.listen(0, "127.0.0.1"), "listening");
  after(() => hub.close());
  const endpoint = `http://127.0.0.1:${hub.address().port}`;
  const env = { ...process.env, WARPSMITH_DEVICE: "cpu", HF_ENDPOINT: endpoint, HF_TOKEN: "", XDG_CACHE_HOME: root };
  const textOf = (ids) => ids.map(textCodec({ definition: TOKENIZER }).streamAfter([])).join("");
  const run = (...args) =>
    new Promise((resolve) =>
      execFile(
        process.execPath,
        [join(ROOT, "build/examples/generate.js"), "--model", "small/llama", ...args],
        { env },
        (_, stdout, stderr) => resolve({ stdout, stderr }),
      ),
    );
  const { stdout, stderr } = await run("--", textOf(LLAMA.prompt));
  assert.equal(stdout, `${textOf(LLAMA.tokens.slice(0, 5))}\n`, stderr);
  assert.match(stderr, /prefill: 19 tokens, [\d.]+ tokens\/s\ndecode: {2}5 tokens, [\d.]+ tokens\/s\n$/);
  hub.close();
  assert.match((await run("--top-p", "2")).stderr, /^generate: sample: topP must be from 0 to 1, got 2\n$/);
});
