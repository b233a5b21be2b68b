// Sessions beside onnxruntime-node, in one process: metadata, its own tensors as feeds, and control flow on each device.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { test } from "node:test";
import { setImmediate } from "node:timers/promises";
import { InferenceSession } from "warpsmith/onnx";
import { onEachDevice } from "../support/devices.js";
import { Dice } from "../support/fuzz.js";
import { encodeModel, node, nodeProto, tensor } from "../support/onnx.js";
import { ROOT } from "../support/tools.js";

const peer = createRequire(join(ROOT, "bench/peer-packages/"))("onnxruntime-node");
const QUIET = { intraOpNumThreads: 1, logSeverityLevel: 4 };
const FLOATS = { type: "float32" };
const COUNT = { type: "int64", dims: [] };
const FLAG = { type: "bool", dims: [] };

const testOnEachDevice = (title, check) => onEachDevice("control flow", (device) => test(title, () => check(device)));

/** Whole numbers, so that both runtimes give the same bits. */
function randomFeed(dice, dims) {
  const length = dims.reduce((a, b) => a * b, 1);
  return new peer.Tensor(
    "float32",
    Float32Array.from({ length }, () => 1 + dice.below(9)),
    dims,
  );
}

async function compare(device, graph, cases) {
  const model = encodeModel(graph);
  const theirs = await peer.InferenceSession.create(model, QUIET);
  const ours = await InferenceSession.create(model, { ...QUIET, device });
  const plain = (results) => Object.entries(results).map(([name, { type, dims, data }]) => [name, type, dims, data]);
  // All at once, so that the runs' segments and iterations interleave.
  const results = await Promise.all(cases.map((feeds) => ours.run(feeds)));
  for (const [i, feeds] of cases.entries()) assert.deepEqual(plain(results[i]), plain(await theirs.run(feeds)));
  await Promise.all([ours.release(), theirs.release()]);
}

testOnEachDevice("a decoder that merges its two branches, with dummy and empty pasts", (device) => {
  const dice = new Dice("merged");
  const attend = (keys) => [node("MatMul", [keys, "w"], ["scores"]), node("Identity", [keys], ["present"])];
  const outputs = { scores: FLOATS, present: FLOATS };
  const then_branch = { nodes: [node("Concat", ["past", "x"], ["keys"], { axis: 1 }), ...attend("keys")], outputs };
  const graph = {
    inputs: { x: FLOATS, past: FLOATS, use_cache_branch: { type: "bool", dims: [1] } },
    constants: { w: randomFeed(dice, [8, 9]) },
    nodes: [
      node("If", ["use_cache_branch"], ["y", "cache"], { then_branch, else_branch: { nodes: attend("x"), outputs } }),
    ],
    outputs: { y: FLOATS, cache: FLOATS },
  };
  const cases = [0, 3, 0, 4, 5].map((length, i) => ({
    x: randomFeed(dice, [2, 1, 8]),
    past: randomFeed(dice, i === 0 ? [1, 0, 1] : [2, length, 8]),
    use_cache_branch: new peer.Tensor([i > 0]),
  }));
  return compare(device, graph, cases);
});

testOnEachDevice("a Loop whose shapes depend on data, with a sequence and a scan output", (device) => {
  const dice = new Dice("loop");
  const nodes = [
    node("Gather", ["x", "i"], ["row"]),
    node("Greater", ["row", "four"], ["mask"]),
    node("Compress", ["row", "mask"], ["large"]),
    node("SequenceInsert", ["list", "large"], ["longer"]),
    node("Add", ["sum", "row"], ["next"]),
    node("Identity", ["next"], ["kept"]),
    node("Identity", ["c"], ["d"]),
  ];
  const body = {
    inputs: { i: COUNT, c: FLAG, sum: FLOATS, list: {} },
    nodes,
    outputs: ["d", "next", "longer", "kept"],
  };
  const graph = {
    inputs: { n: COUNT, x: FLOATS, start: FLOATS },
    constants: { four: tensor("float32", [4], []) },
    nodes: [
      node("SequenceConstruct", ["start"], ["first"]),
      node("Loop", ["n", "", "start", "first"], ["total", "all", "sums"], { body }),
      node("ConcatFromSequence", ["all"], ["joined"], { axis: 0 }),
    ],
    outputs: { total: FLOATS, joined: FLOATS, sums: FLOATS },
  };
  const cases = [1, 6, 3].map((n) => ({
    n: new peer.Tensor("int64", [n], []),
    x: randomFeed(dice, [6, 5]),
    start: randomFeed(dice, [5]),
  }));
  return compare(device, graph, cases);
});

testOnEachDevice("Scan along any axes, in both directions", async (device) => {
  const dice = new Dice("scan");
  const nodes = [node("Add", ["s", "a"], ["t"]), node("Mul", ["t", "a"], ["u"])];
  const body = { inputs: { s: FLOATS, a: FLOATS }, nodes, outputs: { t: FLOATS, u: FLOATS } };
  for (let run = 0; run < 8; run++) {
    const dims = [0, 1, 2].map(() => 1 + dice.below(4));
    const axis = dice.below(6) - 3;
    const attributes = {
      body,
      num_scan_inputs: 1,
      scan_input_axes: [axis],
      scan_input_directions: [dice.below(2)],
      scan_output_axes: [dice.below(6) - 3],
      scan_output_directions: [dice.below(2)],
    };
    const feeds = { s0: randomFeed(dice, dims.toSpliced(axis, 1)), x: randomFeed(dice, dims) };
    const scan = node("Scan", ["s0", "x"], ["y", "ys"], attributes);
    await compare(device, { inputs: feeds, nodes: [scan], outputs: { y: FLOATS, ys: FLOATS } }, [feeds]);
  }
});

test("exported models have onnxruntime's names and input metadata", async () => {
  const folder = join(ROOT, "test/fixtures/onnx");
  const files = readdirSync(folder).filter((name) => /^(bert|gpt2|llama).*\.onnx$/.test(name));
  assert.ok(files.length > 0);
  for (const file of files) {
    const create = (runtime) => runtime.create(join(folder, file), QUIET);
    const [ours, theirs] = await Promise.all([InferenceSession, peer.InferenceSession].map(create));
    for (const field of ["inputNames", "outputNames", "inputMetadata"]) assert.deepEqual(ours[field], theirs[field]);
    await Promise.all([ours.release(), theirs.release()]);
  }
});

test("functions that double at each level, and millions of empty nodes, are refused", async () => {
  const call = (level, input, output) => node(`local.F${level}`, [input], [output]);
  const functions = Array.from({ length: 41 }, (_, level) => ({
    domain: "local",
    name: `F${level}`,
    input: ["x"],
    output: ["y"],
    node: (level < 40 ? [call(level + 1, "x", "t"), call(level + 1, "t", "y")] : [node("Neg", ["x"], ["y"])]).map(
      nodeProto,
    ),
  }));
  const doubling = encodeModel({ inputs: ["x"], nodes: [call(0, "x", "y")], outputs: ["y"] }, { functions });
  await assert.rejects(InferenceSession.create(doubling), { code: "INVALID_FILE", message: /functions inlined/ });
  // A graph of 2²² bytes, each two of them an empty node.
  const empty = Buffer.concat([Buffer.of(0x3a, 128, 128, 128, 2), Buffer.alloc(2 ** 22, "\n\0")]);
  await assert.rejects(InferenceSession.create(empty), { code: "INVALID_FILE", message: /messages/ });
});

testOnEachDevice("runs that are aborted at any point leave nothing behind", async (device) => {
  const nodes = [
    node("Neg", ["s"], ["t"]),
    node("NonZero", ["t"], ["at"]),
    node("SequenceInsert", ["list", "at"], ["longer"]),
  ];
  const body = { inputs: ["i", "c", "s", "list"], nodes, outputs: ["c", "t", "longer", "t"] };
  const loop = node("Loop", ["n", "", "x", "none"], ["y", "all", "ys"], { body });
  const graph = { inputs: ["n", "x"], nodes: [node("SequenceEmpty", [], ["none"]), loop], outputs: ["y", "ys"] };
  const feeds = { n: tensor("int64", [3], []), x: tensor("float32", [1, 0, 2]) };
  await device.synchronize();
  const { liveBytes } = device.memory();
  const options = { device, preferredOutputLocation: { y: "gpu-buffer" } };
  const session = await InferenceSession.create(encodeModel(graph), options);
  let aborted = 0;
  for (let turns = 0; turns < 40; turns++) {
    const controller = new AbortController();
    const outcome = session.run(feeds, { signal: controller.signal }).catch((reason) => reason);
    for (let i = 0; i < turns; i++) await setImmediate();
    controller.abort("stop");
    const results = await outcome;
    if (results === "stop") aborted++;
    else results.y.dispose();
  }
  assert.ok(aborted > 1);
  assert.deepEqual([...(await (await session.run(feeds)).y.getData(true))], [-1, -0, -2]);
  await session.release();
  await device.synchronize();
  assert.equal(device.memory().liveBytes, liveBytes);
});
