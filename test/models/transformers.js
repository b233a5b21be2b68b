// The real transformers.js, with and without `warpsmith/transformers`. It needs `npm ci --prefix test/transformers
// --ignore-scripts`, which leaves version 4's onnxruntime hoisted and version 3's nested, and downloads 113 MB once.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { cpSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { rolldown } from "rolldown";
import { modelFolder } from "../../build/examples/lib/hub.js";
import { temporaryFolder } from "../support/process.js";
import { ROOT } from "../support/tools.js";
import { writeModels } from "../transformers/models.js";

const PACKAGES = join(ROOT, "test/transformers/node_modules");
const MODELS = temporaryFolder();
const MINILM = "Xenova/all-MiniLM-L6-v2";
const FILES = [
  "config.json",
  "tokenizer.json",
  "tokenizer_config.json",
  "onnx/model.onnx",
  "onnx/model_quantized.onnx",
];
writeModels(MODELS);
mkdirSync(join(await modelFolder(MINILM, []), "onnx"), { recursive: true });
symlinkSync(await modelFolder(MINILM, FILES), join(MODELS, "minilm"), "junction");

/** Like pnpm's, it has links to its own dependencies, and cannot resolve theirs. */
function projectWith(packages) {
  const project = temporaryFolder();
  for (const [name, target] of Object.entries({ warpsmith: ROOT, ...packages })) {
    mkdirSync(dirname(join(project, "node_modules", name)), { recursive: true });
    symlinkSync(target, join(project, "node_modules", name), "junction");
  }
  return project;
}

const PROJECTS = {
  3: projectWith({ "@huggingface/transformers": join(PACKAGES, "transformers-3") }),
  4: projectWith({ "@huggingface/transformers": join(PACKAGES, "@huggingface/transformers") }),
};
const IMPORT = 'import * as library from "@huggingface/transformers";';
const REQUIRE = 'const library = require("@huggingface/transformers");';
const WARPSMITH = 'import "warpsmith/transformers";';

/** Gives what `body` returns. The process must end by itself. */
function run(project, head, body, { file = "main.mjs", device = "cpu" } = {}) {
  const source = `${head}
    (async () => {
      const { classify, TASKS } = (await import(${JSON.stringify(join(ROOT, "test/transformers/tasks.cjs"))})).default;
      Object.assign(library.env, { localModelPath: ${JSON.stringify(MODELS)}, allowRemoteModels: false });
      ${body}
    })().then((result) => console.log(JSON.stringify(result)));`;
  writeFileSync(join(project, file), source);
  const env = { ...process.env, WARPSMITH_DEVICE: device };
  const options = { cwd: MODELS, env, encoding: "utf8", timeout: 120_000 };
  const { status, stdout, stderr } = spawnSync(process.execPath, [join(project, file)], options);
  assert.equal(status, 0, stderr);
  return JSON.parse(stdout.trim().split("\n").at(-1));
}

function assertClose(got, expected, limit) {
  if (typeof expected === "number") return assert.ok(Math.abs(got - expected) <= limit, `${got} is not ${expected}`);
  if (typeof expected !== "object") return assert.equal(got, expected);
  assert.deepEqual(Object.keys(got), Object.keys(expected));
  for (const key of Object.keys(expected)) assertClose(got[key], expected[key], limit);
}

const LIMITS = {
  // A rounding error can change the code of an activation, and the later layers carry that on.
  "feature extraction, q8": 2e-2,
  // Logits pass 4, where f16 has steps of 2⁻⁸.
  "text generation, fp16": 3e-2,
  // The CPU rounds the activations of such products to 16-bit integers.
  "text generation, q4": 1e-3,
};
const ALL_TASKS = `const results = {};
  for (const [name, task] of Object.entries(TASKS)) results[name] = await task(library);
  return { results, peerRuns };`;
/** Counts the runs that reach onnxruntime, those of helper graphs too. */
const COUNTER = `import { createRequire } from "node:module";
  const peer = createRequire(import.meta.resolve("@huggingface/transformers"))("onnxruntime-node");
  const { run } = peer.InferenceSession.prototype;
  let peerRuns = 0;
  peer.InferenceSession.prototype.run = function (...args) { peerRuns++; return run.apply(this, args); };`;

for (const [version, project] of Object.entries(PROJECTS)) {
  test(`version ${version} gives the results that it gives without the import`, async (t) => {
    const expected = run(project, IMPORT + COUNTER, ALL_TASKS);
    const got = run(project, WARPSMITH + IMPORT + COUNTER, ALL_TASKS);
    assert.ok(expected.peerRuns > 0);
    assert.equal(got.peerRuns, 0);
    for (const [name, { result, kinds, isOpen = false }] of Object.entries(got.results))
      await t.test(name, () => {
        assertClose(result, expected.results[name].result, LIMITS[name] ?? 2e-5);
        assert.deepEqual([kinds, isOpen], [expected.results[name].kinds?.map(() => "cpu"), false]);
      });
  });

  const DEVICES = `const kinds = [];
    for (const device of [undefined, "auto", "cpu"]) kinds.push(...(await classify(library, { device })).kinds);
    return kinds;`;
  const ORDERS = {
    "imported first": ["main.mjs", WARPSMITH + IMPORT],
    "imported last": ["main.mjs", IMPORT + WARPSMITH],
    "required first": ["main.cjs", `require("warpsmith/transformers"); ${REQUIRE}`],
    "required last": ["main.cjs", `${REQUIRE} require("warpsmith/transformers");`],
  };
  for (const [order, [file, head]] of Object.entries(ORDERS))
    test(`version ${version}, ${order}: the default is the best device, and "cpu" is the CPU`, () => {
      assert.deepEqual(run(project, head, DEVICES, { file, device: "emulator" }), ["emulator", "emulator", "cpu"]);
    });
}

const FAILURE = ".then(() => [], (error) => [error.name, error.code, error.message])";

test("a device that is not there is refused, and so is a model that was loaded before the import", () => {
  const body = `const early = await library.pipeline("text-classification", "distilbert");
    await import("warpsmith/transformers");
    return [
      await early("a")${FAILURE},
      await classify(library, { device: "webgpu" })${FAILURE},
      await classify(library, { session_options: { executionProviders: [{ name: "cuda", deviceId: 99 }] } })${FAILURE},
    ];`;
  const [early, webgpu, cuda] = run(PROJECTS[4], IMPORT, body).map(String);
  assert.match(early, /^WarpsmithError,UNSUPPORTED,.*loaded before warpsmith\/transformers/);
  assert.match(webgpu, /^WarpsmithError,UNSUPPORTED,.*"webgpu" is not supported/);
  assert.match(cuda, /^WarpsmithError,NO_DEVICE/);
});

test("the program keeps the onnxruntime that it shares with transformers.js, and a second copy is redirected too", () => {
  // Another package's own copies. They are of the same version, since a process cannot load two native libraries.
  const nested = join(projectWith({ sharp: join(PACKAGES, "sharp") }), "node_modules");
  const build = "@huggingface/transformers/dist/transformers.node.mjs";
  for (const path of [build, "onnxruntime-common", "onnxruntime-node/dist", "onnxruntime-node/package.json"])
    cpSync(join(PACKAGES, path), join(nested, path), { recursive: true });
  symlinkSync(join(PACKAGES, "onnxruntime-node/bin"), join(nested, "onnxruntime-node/bin"), "junction");
  const body = `const session = await peer.InferenceSession.create("resnet/onnx/model.onnx", { intraOpNumThreads: 1 });
    await session.run({ pixel_values: new peer.Tensor(new Float32Array(432), [1, 3, 12, 12]) });
    const second = await import(${JSON.stringify(join(nested, build))});
    second.env.localModelPath = library.env.localModelPath;
    const kinds = [...(await classify(library)).kinds, ...(await classify(second)).kinds];
    return [session instanceof peer.InferenceSession, peerRuns, kinds];`;
  assert.deepEqual(run(PROJECTS[4], WARPSMITH + IMPORT + COUNTER, body), [true, 1, ["cpu", "cpu"]]);
});

test("a transformers.js that is bundled and minified runs on Warpsmith", async () => {
  const external = ["onnxruntime-node", "onnxruntime-common", "sharp"];
  const project = projectWith(Object.fromEntries(external.map((name) => [name, join(PACKAGES, name)])));
  const input = join(PACKAGES, "@huggingface/transformers/dist/transformers.node.mjs");
  const build = await rolldown({ input, external, platform: "node", logLevel: "silent" });
  await build.write({ file: join(project, "bundle.mjs"), minify: true });
  const head = `${WARPSMITH} import * as library from "./bundle.mjs";`;
  assert.deepEqual(run(project, head, "return (await classify(library)).kinds;"), ["cpu"]);
});
