// What onnxruntime cannot show. `test/models/onnx-indexing.js` holds random nodes to it.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { openDevice } from "warpsmith";
import { node, runGraph, runNode, tensor } from "../support/onnx.js";
import { assertRejects } from "../support/tensors.js";

const device = openDevice("cpu", { threads: 1 });
after(() => device.dispose());

const floats = (...args) => tensor("float32", ...args);
const integers = (...args) => tensor("int64", ...args);
const outputOf = async (...call) => {
  const [{ dims, data }] = await runNode(device, ...call);
  return [dims, [...data]];
};
const matrix = floats([1, 2, 3, 4, 5, 6], [2, 3]);

test("an index that is out of range on its own axis is refused, though the flat one is not", async () => {
  assert.deepEqual(await outputOf("GatherND", [matrix, integers([-1, -3], [1, 2])]), [[1], [4]]);
  await assertRejects(runNode(device, "GatherND", [matrix, integers([0, 3], [1, 2])]), "INVALID_ARGUMENT", /got 3$/);
  const misfit = runNode(device, "ScatterND", [matrix, integers([0], [1, 1]), floats([1, 2, 3], [3, 1])]);
  await assertRejects(misfit, "INVALID_SHAPE", /updates must be \[1, 3\]/);
});

test("a bad index is reported as the model gave it", async () => {
  for (const index of [2, -3, 2 ** 32]) {
    const indices = integers([index], [1, 1]);
    for (const [operator, ...updates] of [
      ["Gather"],
      ["GatherElements"],
      ["GatherND"],
      ["ScatterElements", floats([0], [1, 1])],
      ["ScatterND", floats([0, 0, 0], [1, 3])],
    ]) {
      const run = runNode(device, operator, [matrix, indices, ...updates]);
      await assertRejects(run, "INVALID_ARGUMENT", new RegExp(`from -2 to 1, got ${index}$`));
    }
  }
});

test("the mean of integers rounds down, and its sum does not overflow", async () => {
  const large = 2n ** 63n - 1n;
  const inputs = [integers([large, -2]), integers([0, 0, 1]), integers([large, large - 1n, -3])];
  const result = await outputOf("ScatterElements", inputs, { reduction: "mean" });
  assert.deepEqual(result, [[2], [large - 1n, -3n]]);
});

test("TensorScatter wraps round only if it is circular", async () => {
  const inputs = [matrix, floats([7, 8, 9, 10], [2, 2]), integers([0, 2])];
  const result = await outputOf("TensorScatter", inputs, { axis: 1, mode: "circular" }, { opset: 24 });
  assert.deepEqual(result[1], [7, 8, 3, 10, 5, 9]);
  await assertRejects(
    runNode(device, "TensorScatter", inputs, { axis: 1 }, { opset: 24 }),
    "INVALID_ARGUMENT",
    /got 3/,
  );
});

test("TopK and Unique order uint64 as unsigned", async () => {
  const x = tensor("uint64", [2n ** 63n, 1n]);
  assert.deepEqual(await outputOf("TopK", [x, integers([1])], {}, { outputs: 2 }), [[1], [2n ** 63n]]);
  assert.deepEqual(await outputOf("Unique", [x]), [[2], [1n, 2n ** 63n]]);
});

test("an assignment through a mask, which may select nothing", async () => {
  const nodes = [
    node("NonZero", ["mask"], ["columns"]),
    node("Transpose", ["columns"], ["places"]),
    node("GatherND", ["x", "places"], ["picked"]),
    node("ScatterND", ["x", "places", "picked"], ["y"], { reduction: "add" }),
  ];
  for (const mask of [
    [0, 1, 0, 1, 0, 0],
    [0, 0, 0, 0, 0, 0],
  ]) {
    const { y } = await runGraph(device, { nodes, outputs: ["y"] }, { x: matrix, mask: tensor("bool", mask, [2, 3]) });
    assert.deepEqual(
      [...y.data],
      mask.map((isSet, i) => (1 + isSet) * matrix.data[i]),
    );
  }
});

test("empty inputs give empty results", async () => {
  const empty = (...dims) => floats([], dims);
  for (const [operator, inputs, dims] of [
    ["TopK", [matrix, integers([0])], [2, 0]],
    ["DFT", [empty(0, 4, 1)], [0, 4, 2]],
    ["GridSample", [floats([1], [1, 1, 1, 1]), empty(1, 0, 3, 2)], [1, 1, 0, 3]],
    ["Compress", [empty(0), tensor("bool", [])], [0]],
    ["Unique", [empty(0)], [0]],
    ["NonMaxSuppression", [empty(1, 0, 4), empty(1, 2, 0), integers([5])], [0, 3]],
  ])
    assert.deepEqual(await outputOf(operator, inputs), [dims, []], operator);
});
