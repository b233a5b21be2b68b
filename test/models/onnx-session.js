// Sessions beside onnxruntime-node, in one process: metadata, its own tensors as feeds, and control flow on each device.
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { test } from "node:test";
import { InferenceSession } from "warpsmith/onnx";
import { onEachDevice } from "../support/devices.js";
import { Dice } from "../support/fuzz.js";
import { encodeModel, node, tensor } from "../support/onnx.js";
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
