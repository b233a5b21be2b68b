// If, Loop, Scan and sequences.
import assert from "node:assert/strict";
import { afterEach, test } from "node:test";
import { openDevice } from "warpsmith";
import { InferenceSession } from "warpsmith/onnx";
import { TRANSLATIONS } from "#internal/onnx";
import { encodeModel, node, runGraph, tensor } from "../support/onnx.js";

const device = openDevice("cpu", { threads: 1 });
afterEach(() => assert.equal(device.memory().liveBytes, 0));

const floats = (values, dims) => tensor("float32", values, dims);
const int = (value) => tensor("int64", [value], []);
const bool = (value) => tensor("bool", [value], []);

/** Each output as its dims and its numbers. */
async function run(graph, feeds, options) {
  const results = await runGraph(device, graph, feeds, options);
  return Object.values(results).map(({ dims, data }) => [dims, Array.from(data, Number)]);
}

/** Adds `x` to a sum while that is under 100, and keeps each sum and each iteration's number. */
const SUMMING = {
  inputs: ["i", "going", "sum"],
  constants: { limit: floats([100], []) },
  nodes: [node("Add", ["sum", "x"], ["next"]), node("Less", ["next", "limit"], ["more"])],
  outputs: ["more", "next", "next", "i"],
};

test("If takes a branch by a feed or by what the device computes, and never translates the other", async () => {
  const branches = {
    then_branch: { nodes: [node("MatMul", ["past", "x"], ["y"])], outputs: ["y"] },
    else_branch: { nodes: [], outputs: ["x"] },
  };
  const nodes = [node("Not", ["c"], ["d"]), node("If", ["c"], ["a"], branches), node("If", ["d"], ["b"], branches)];
  const feeds = { x: floats([1, 2]), past: floats([3, 4], [1, 2]) };
  const graph = { inputs: ["c", "x", "past"], nodes, outputs: ["a", "b"] };
  const session = await InferenceSession.create(encodeModel(graph), { device });
  for (const c of [1, 0, 1]) {
    const { a, b } = await session.run({ c: bool(c), ...feeds });
    assert.deepEqual([...a.data, ...b.data], c ? [11, 1, 2] : [1, 2, 11]);
  }
  const { a } = await session.run({ ...feeds, c: bool(0), past: floats([], [1, 0]) }, ["a"]);
  assert.deepEqual([...a.data], [1, 2]);
  await session.release();
});

test("Loop ends at its trip count or its condition, and may make no trip", async () => {
  const loop = (inputs) => ({
    nodes: [node("Loop", inputs, ["y", "ys", "is"], { body: SUMMING })],
    outputs: ["y", "ys", "is"],
  });
  const x = floats([30], [1]);
  const expected = (...sums) => [
    [[1], [sums.at(-1) ?? 30]],
    [[sums.length, 1], sums],
    [[sums.length], [...sums.keys()]],
  ];
  assert.deepEqual(await run(loop(["n", "", "x"]), { n: int(2), x }), expected(60, 90));
  assert.deepEqual(await run(loop(["", "c", "x"]), { c: bool(1), x }), expected(60, 90, 120));
  assert.deepEqual(await run(loop(["n", "c", "x"]), { n: int(9), c: bool(0), x }), expected());
  assert.deepEqual(await run(loop(["n", "c", "x"]), { n: int(0), c: bool(1), x }), expected());
});

test("a Loop inside an If inside a Loop sees every scope, and its state may grow", async () => {
  const inner = {
    inputs: ["j", "c", "s"],
    nodes: [node("Concat", ["s", "x"], ["t"], { axis: 0 })],
    outputs: ["c", "t"],
  };
  const then_branch = { nodes: [node("Loop", ["i", "", "s"], ["t"], { body: inner })], outputs: ["t"] };
  const nodes = [node("If", ["c"], ["u"], { then_branch, else_branch: { nodes: [], outputs: ["s"] } })];
  const body = { inputs: ["i", "c", "s"], nodes, outputs: ["c", "u"] };
  const graph = { nodes: [node("Loop", ["n", "", "x"], ["y"], { body })], outputs: ["y"] };
  assert.deepEqual(await run(graph, { n: int(3), x: floats([5]) }), [[[4], [5, 5, 5, 5]]]);
  const stacking = { ...inner, outputs: ["c", "t", "t"] };
  const ragged = { nodes: [node("Loop", ["n", "", "x"], ["y", "ys"], { body: stacking })], outputs: ["ys"] };
  await assert.rejects(run(ragged, { n: int(2), x: floats([5]) }), { message: /f32\[2\] at first, and f32\[3\]/ });
});

test("a loop with a counter traces its body once", async (t) => {
  const body = {
    inputs: ["i", "c", "n"],
    constants: { one: int(1) },
    nodes: [node("Add", ["n", "one"], ["m"]), node("Add", ["m", "i"], ["next"])],
    outputs: ["c", "next"],
  };
  const graph = {
    constants: { zero: int(0) },
    nodes: [node("Loop", ["n", "", "zero"], ["y"], { body })],
    outputs: ["y"],
  };
  const lower = t.mock.method(TRANSLATIONS.get("Add"), "lower");
  assert.deepEqual(await run(graph, { n: int(20) }), [[[], [210]]]);
  assert.equal(lower.mock.callCount(), 2);
});

test("a loop that reads one sequence and appends to another traces its body once", async (t) => {
  const nodes = [
    node("SequenceAt", ["items", "i"], ["item"]),
    node("Neg", ["item"], ["negated"]),
    node("SequenceInsert", ["list", "negated"], ["longer"]),
    node("Identity", ["longer"], ["next"]),
  ];
  const body = { inputs: ["i", "c", "list"], nodes, outputs: ["c", "next"] };
  const outer = [
    node("SplitToSequence", ["x"], ["items"]),
    node("SequenceEmpty", [], ["none"]),
    node("Loop", ["n", "", "none"], ["all"], { body }),
    node("ConcatFromSequence", ["all"], ["y"], { axis: 0 }),
  ];
  const lower = t.mock.method(TRANSLATIONS.get("Neg"), "lower");
  // The items are 16 bytes apart, since a tensor's alignment is part of its signature.
  const values = Array.from({ length: 40 }, (_, i) => i + 1);
  const results = await run({ nodes: outer, outputs: ["y"] }, { n: int(10), x: floats(values, [10, 4]) });
  assert.deepEqual(results, [[[10, 4], values.map((it) => -it)]]);
  assert.equal(lower.mock.callCount(), 1);
});

test("an endless loop can be aborted", async () => {
  const body = { inputs: ["i", "c"], nodes: [], outputs: ["c", "i"] };
  const model = encodeModel({ nodes: [node("Loop", ["", ""], ["y"], { body })], outputs: ["y"] });
  const session = await InferenceSession.create(model, { device });
  await assert.rejects(session.run({}, { signal: AbortSignal.timeout(5) }), { name: "TimeoutError" });
  await session.release();
});

test("Scan follows its axes and directions, and may be empty", async () => {
  const body = { inputs: ["s", "a", "b"], nodes: [node("Sum", ["s", "a", "b"], ["t"])], outputs: ["t", "t", "a"] };
  const attributes = {
    body,
    num_scan_inputs: 2,
    scan_input_axes: [-1, 0],
    scan_input_directions: [1, 0],
    scan_output_axes: [1, 0],
    scan_output_directions: [0, 1],
  };
  const graph = { nodes: [node("Scan", ["s", "a", "b"], ["y", "ys", "as"], attributes)], outputs: ["y", "ys", "as"] };
  const s = floats([0, 0]);
  assert.deepEqual(await run(graph, { s, a: floats([1, 2, 3, 4, 5, 6], [2, 3]), b: floats([10, 20, 30]) }), [
    [[2], [66, 75]],
    [
      [2, 3],
      [13, 35, 66, 16, 41, 75],
    ],
    [
      [3, 2],
      [1, 4, 2, 5, 3, 6],
    ],
  ]);
  const empty = await run(graph, { s, a: floats([], [2, 0]), b: floats([]) });
  assert.equal(JSON.stringify(empty), "[[[2],[0,0]],[[2,0],[]],[[0,2],[]]]");
  await assert.rejects(run(graph, { s, a: floats([1, 2], [2, 1]), b: s }), { message: /one length, got 1, 2/ });
  await assert.rejects(run(graph, { s, a: s, b: s }, { opset: 8 }), { code: "UNSUPPORTED", message: /opset 8/ });
});

test("sequences are split, indexed, grown in a loop and joined", async () => {
  const body = {
    inputs: ["i", "c", "list"],
    nodes: [
      node("SequenceAt", ["columns", "i"], ["item"]),
      node("SequenceInsert", ["list", "item", "zero"], ["longer"]),
    ],
    outputs: ["c", "longer"],
  };
  const nodes = [
    node("SplitToSequence", ["x"], ["columns"], { axis: 1, keepdims: 0 }),
    node("SequenceLength", ["columns"], ["n"]),
    node("SequenceEmpty", [], ["none"]),
    node("Loop", ["n", "", "none"], ["reversed"], { body }),
    node("ConcatFromSequence", ["reversed"], ["y"], { axis: -1, new_axis: 1 }),
    node("SplitToSequence", ["x", "two"], ["parts"], { axis: 1 }),
    node("SequenceErase", ["parts", "zero"], ["rest"]),
    node("SequenceAt", ["rest", "at"], ["last"]),
    node("SequenceConstruct", ["last", "last"], ["pair"]),
    node("ConcatFromSequence", ["pair"], ["z"], { axis: 1 }),
  ];
  const graph = { constants: { zero: int(0), two: int(2) }, nodes, outputs: ["y", "z"] };
  const x = floats([1, 2, 3, 4, 5, 6], [2, 3]);
  assert.deepEqual(await run(graph, { x, at: int(-1) }), [
    [
      [2, 3],
      [3, 2, 1, 6, 5, 4],
    ],
    [
      [2, 2],
      [3, 3, 6, 6],
    ],
  ]);
  await assert.rejects(run(graph, { x, at: int(1) }), { message: /position 1 lies outside a sequence of 1/ });
  await assert.rejects(run({ ...graph, outputs: ["pair"] }, { x, at: int(0) }), { code: "UNSUPPORTED" });
});
