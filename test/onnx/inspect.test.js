// `warpsmith inspect model.onnx`.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { openDevice } from "warpsmith";
import { checkModel, feedsFrom, modelPage, modelText, parseTarget } from "#internal/cli";
import { inspectModel } from "#internal/inspect";
import { encodeModel, node, tensor } from "../support/onnx.js";
import { temporaryFolder } from "../support/process.js";
import { ROOT } from "../support/tools.js";

process.env.WARPSMITH_DEVICE = "cpu";
const folder = temporaryFolder();
const floats = (...dims) => ({ type: "float32", dims });
const ramp = (rows, columns) =>
  tensor(
    "float32",
    Array.from({ length: rows * columns }, (_, i) => i / 100),
    [rows, columns],
  );

function save(graph) {
  const file = join(folder, "model.onnx");
  writeFileSync(file, graph instanceof Uint8Array ? graph : encodeModel(graph));
  return file;
}

const inspect = (graph, words = [], target = undefined) =>
  inspectModel(save(graph), (inputs) => feedsFrom(inputs, words), target && parseTarget(target));

const LAYERS = {
  inputs: { x: floats("rows", 16) },
  constants: { w1: ramp(16, 32), bias: tensor("float32", new Float32Array(32).fill(1)), w2: ramp(32, 8) },
  nodes: [
    node("MatMul", ["x", "w1"], ["first"]),
    node("Add", ["first", "bias"], ["biased"]),
    node("Relu", ["biased"], ["hidden"]),
    node("MatMul", ["hidden", "w2"], ["second"]),
    node("Softmax", ["second"], ["y"]),
  ],
  outputs: ["y"],
};

test("a model's steps, their nodes and its memory, measured and estimated", async () => {
  for (const target of [undefined, "sm_90a"]) {
    const report = await inspect(LAYERS, ["rows=64"], target);
    const { timing, segments } = report.execution;
    const [{ steps, blocks, peak, arenaBytes }] = segments;
    assert.deepEqual([report.runs, report.nodes, report.notes, segments.length], [true, 5, [], 1]);
    assert.deepEqual(report.weights, { tensors: 3, elements: 800, bytes: 3200 });
    assert.equal(report.outputs[0].actual, "f32[64, 8]");
    assert.deepEqual(
      steps.map(({ fused, result, node }) => [`${fused}`, result, node.name]),
      [
        ["bias,relu", "f32[64, 32]", "first"],
        ["", "f32[64, 8]", "second"],
        ["", "f32[64, 8]", "y"],
      ],
    );
    assert.ok(steps.every((it) => it.milliseconds > 0 && it.launches > 0 && it.algorithms.length > 0));
    const temporaries = blocks.filter(({ holds }) => holds !== "workspace");
    assert.deepEqual(
      temporaries.map((it) => [it.bytes, it.firstStep, it.lastStep]),
      [
        [8192, 0, 1],
        [2048, 1, 2],
      ],
    );
    assert.ok(peak.bytes >= 10240 && peak.bytes <= arenaBytes);
    assert.equal(timing.source, target ? "estimate" : "measured");
    for (const shown of [modelText(report), modelPage(report)]) {
      assert.match(shown, target ? /estimates.*Nothing here was measured on a GPU/ : /Measured on the CPU/);
      assert.match(shown, /\+ bias, relu/);
    }
    assert.equal(modelPage(report).match(/<rect /g).length, blocks.length);
    assert.match(modelText(report, 2), /The slowest 2 of 3 steps/);
  }
});

test("an estimate lies above the GPU's roofline, and near it for a large product", async () => {
  const inputs = { a: floats(8192, 8192), b: floats(8192, 8192) };
  const report = await inspect({ inputs, nodes: [node("MatMul", ["a", "b"], ["y"])], outputs: ["y"] }, [], "sm_80");
  const share = (2 * 8192 ** 3) / 19.5e9 / report.execution.segments[0].steps[0].milliseconds;
  assert.ok(share > 0.3 && share <= 1, `${share}`);
});

test("a plan for a GPU takes the sizes that depend on data from the CPU", async () => {
  const nodes = [node("Neg", ["n"], ["size"]), node("Expand", ["x", "size"], ["wide"]), node("Exp", ["wide"], ["y"])];
  const inputs = { x: floats(1), n: { type: "int64", dims: [2] } };
  const report = await inspect({ inputs, nodes, outputs: ["y"] }, ["n=-3,-5"], "sm_80");
  assert.equal(report.outputs[0].actual, "f32[3, 5]");
  assert.equal(report.execution.segments.length, 2);
  assert.match(modelText(report), /one run on the CPU[\s\S]*Segments/);
});

test("a loop's body counts as often as it runs", async () => {
  const body = {
    inputs: ["i", "go", "v"],
    nodes: [node("Identity", ["go"], ["more"]), node("Softmax", ["v"], ["next"])],
    outputs: ["more", "next"],
  };
  const inputs = { x: floats(2, 4), n: { type: "int64", dims: [] } };
  const graph = { inputs, nodes: [node("Loop", ["n", "", "x"], ["y"], { body })], outputs: ["y"] };
  const { segments } = (await inspect(graph, ["n=7"], "sm_80")).execution;
  const softmaxes = segments.flatMap(({ steps, runs }) => steps.map((it) => (it.operator === "softmax" ? runs : 0)));
  assert.equal(
    softmaxes.reduce((a, b) => a + b),
    7,
  );
});

test("a decoder's axes are guessed to agree, whatever the exporter called them", () => {
  const inputs = [
    { name: "input_ids", type: "i64", shape: ["s0", "s1"] },
    { name: "attention_mask", type: "i64", shape: ["s2", "s3"] },
    { name: "past_key_values.0.key", type: "f32", shape: ["s0", 2, "s4", 8] },
  ];
  const shapes = (...words) => feedsFrom(inputs, words)[0].feeds.map(({ shape }) => shape.join("x"));
  assert.deepEqual(shapes(), ["1x1", "1x64", "1x2x63x8"]);
  assert.deepEqual(shapes("s0=3", "s1=5", "s4=0"), ["3x5", "3x5", "3x2x0x8"]);
  assert.deepEqual(shapes("input_ids=7,8,9", "attention_mask=@1x10"), ["1x3", "1x10", "1x2x7x8"]);
  for (const [word, message] of [
    ["s9=1", /"s9" is not among the dynamic axes \["s0"/],
    ["s0=-1", /takes a size/],
    ["4", /is not name=value/],
    ["input_ids=@4", /has the shape \["s0", "s1"\], got \[4\]/],
    ["input_ids=@1x4:f32", /is a contiguous i64/],
    ["input_ids=1.5", /takes whole numbers/],
    ["input_ids=many", /takes a tensor/],
  ])
    assert.throws(() => shapes(word), { name: "WarpsmithError", message });
});

test("smaller sizes are tried where the first guess fails, and given ones are not", async () => {
  const nodes = [node("Add", ["x", "positions"], ["y"])];
  const graph = { inputs: { x: floats(1, "length") }, constants: { positions: ramp(1, 16) }, nodes, outputs: ["y"] };
  assert.match((await inspect(graph, [], "sm_80")).notes.join(" "), /Guessed length=16.*The first guess failed: Add/);
  await assert.rejects(inspect(graph, ["length=5"], "sm_80"), { code: "INVALID_SHAPE" });
});

test("names from a file stay text", async () => {
  const name = `"'><script>alert(1)</script><img src=x onerror=y>\x1b[2J\x9b\u202e\r\nFORGED${"x".repeat(10_000)}`;
  const graph = (operator) => ({
    inputs: { [name]: floats(`${name}a`, 4) },
    nodes: [node(operator, [name], [`${name}b`]), node("Softmax", [`${name}b`], [`${name}c`])],
    outputs: { [`${name}c`]: floats(name, 4) },
  });
  for (const operator of ["Softmax", name]) {
    const report = await inspect(graph(operator), [], "sm_80");
    assert.equal(report.runs, operator === "Softmax");
    const page = modelPage(report);
    assert.match(page, /&#34;&#39;&#62;&#60;script/);
    assert.doesNotMatch(page, /<script|<img/);
    for (const shown of [page, modelText(report), JSON.stringify(report, null, 2)]) {
      assert.doesNotMatch(shown, /(?!\n)[\p{Cc}\p{Bidi_Control}]|^\s*FORGED|x{400}/mu);
      assert.ok(shown.length < 20_000);
    }
  }
});

test("the command lists all that a model lacks, and refuses a damaged file in a line", () => {
  const warpsmith = (...args) =>
    spawnSync(process.execPath, [join(ROOT, "dist/cli/main.js"), "inspect", ...args], { encoding: "utf8" });
  const nodes = [node("Levitate", ["x"], ["a"]), node("Relu", ["a"], ["b"], { slope: 2 }), node("Hover", ["b"], ["y"])];
  const page = join(folder, "model.html");
  const lacking = warpsmith(save({ inputs: { x: floats(4) }, nodes, outputs: ["y"] }), "--html", page);
  assert.equal(lacking.status, 1);
  for (const shown of [lacking.stdout, readFileSync(page, "utf8")])
    assert.match(shown, /cannot run[\s\S]*Levitate[\s\S]*slope[\s\S]*Hover/);
  const damaged = warpsmith(save(encodeModel(LAYERS).subarray(0, 500)));
  assert.deepEqual([damaged.status, damaged.stdout], [1, ""]);
  assert.match(damaged.stderr, /^warpsmith: .*model\.onnx: .*\n$/);
});

test("doctor's model passes on a sound device, and fails on one that gives zeros", async () => {
  const device = openDevice("cpu", { threads: 1 });
  assert.equal(await checkModel(device), undefined);
  device.backend.read = async (_from, _offset, length) => new Uint8Array(length);
  assert.match(await checkModel(device), /^it gave 0,0,0,0/);
  device.dispose();
});
