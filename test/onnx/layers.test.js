// What neither ONNX's node tests nor test/models/onnx-layers.js hold the layers to.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { openDevice } from "warpsmith";
import { constant, float, runNode, tensor } from "../support/onnx.js";
import { assertRejects } from "../support/tensors.js";

const device = openDevice("cpu", { threads: 1 });
after(() => device.dispose());

const floats = (values, dims) => tensor("float32", values, dims);
const zeros = (...dims) => floats(new Array(dims.reduce((a, b) => a * b)).fill(0), dims);
const resized = (x, sizes, attributes) =>
  runNode(device, "Resize", [x, undefined, undefined, tensor("int64", sizes)], attributes);

async function check(running, dims, values) {
  const [y] = await running;
  assert.deepEqual(y.dims, dims);
  for (const [i, value] of values.entries())
    assert.ok(y.data[i] === value || Math.abs(y.data[i] - value) < 1e-6, `got ${y.data}`);
}

const refuses = (running, code, message) => assert.rejects(running, { code, message });

test("Resize takes any axis and any type, and rounds blended integers into their range", async () => {
  await check(resized(tensor("int64", [1, 2]), [4]), [4], [1n, 1n, 2n, 2n]);
  await check(resized(floats([0, 4], [2, 1, 1]), [4, 1, 1], { mode: "linear" }), [4, 1, 1], [0, 1, 3, 4]);
  await check(
    resized(tensor("uint8", [0, 255], [1, 1, 2]), [1, 1, 4], { mode: "cubic" }),
    [1, 1, 4],
    [0, 58, 197, 255],
  );
  await check(resized(tensor("int8", [-3, 4]), [4], { mode: "linear" }), [4], [-3, -1, 2, 4]);
  await check(resized(zeros(0, 1, 2), [0, 1, 4]), [0, 1, 4], []);
});

test("an infinity reaches only the positions that weigh it", async () => {
  const attributes = { mode: "linear", coordinate_transformation_mode: "asymmetric" };
  await check(resized(floats([1, Infinity]), [4], attributes), [4], [1, Infinity, Infinity, Infinity]);
  const blocks = [floats([Infinity, 1, 2, 3], [1, 2, 2]), tensor("int64", [3]), tensor("int64", [2])];
  await check(runNode(device, "Col2Im", blocks), [1, 1, 3], [Infinity, 3, 3]);
});

test("Resize keeps the aspect ratio over the axes that it names", async () => {
  const attributes = { axes: [-1, 1], keep_aspect_ratio_policy: "not_larger" };
  await check(resized(floats([1, 2], [1, 1, 2]), [4, 9], attributes), [1, 2, 4], [1, 1, 2, 2, 1, 1, 2, 2]);
});

test("before opset 21, GroupNormalization has a scale and a bias for each group", async () => {
  const inputs = [floats([0, 2, 5, 1], [1, 4, 1]), floats([2, 3]), floats([10, 20])];
  await check(
    runNode(device, "GroupNormalization", inputs, { num_groups: 2, epsilon: float(0) }, { opset: 18 }),
    [1, 4, 1],
    [8, 12, 23, 17],
  );
});

test("an even LRN takes the odd channel from behind", async () => {
  const attributes = { size: 2, alpha: float(2), beta: float(1), bias: float(0) };
  await check(runNode(device, "LRN", [floats([1, 2, 4], [1, 3])], attributes), [1, 3], [1 / 5, 2 / 20, 4 / 16]);
});

test("FusedConv refuses an unknown auto_pad, and a parameter that its activation lacks", async () => {
  const one = floats([1], [1, 1, 1]);
  const run = (attributes) => runNode(device, "com.microsoft.FusedConv", [one, one], attributes);
  await assertRejects(run({ auto_pad: "SAME" }), "UNSUPPORTED", /auto_pad/);
  await assertRejects(run({ activation: "Elu", activation_params: float([1, 2]) }), "INVALID_FILE", /parameters/);
});

test("FusedConv adds its fourth input before the activation", async () => {
  const inputs = [floats([1, 2], [1, 1, 2]), constant(floats([3], [1, 1, 1])), undefined, floats([-4, 1], [1, 1, 2])];
  await check(runNode(device, "com.microsoft.FusedConv", inputs, { activation: "Relu" }), [1, 1, 2], [0, 7]);
});

test("a layer of no steps keeps its first state, and no boxes give no bins", async () => {
  for (const [operator, gates] of Object.entries({ RNN: 1, GRU: 3 })) {
    const inputs = [
      zeros(0, 1, 1),
      zeros(1, gates, 1),
      zeros(1, gates, 1),
      undefined,
      undefined,
      floats([5], [1, 1, 1]),
    ];
    const [output, last] = await runNode(device, operator, inputs, { direction: "reverse" }, { outputs: 2 });
    assert.deepEqual([output.dims, [...last.data]], [[0, 1, 1, 1], [5]]);
  }
  await check(runNode(device, "RoiAlign", [zeros(1, 2, 3, 3), zeros(0, 4), tensor("int64", [])]), [0, 2, 1, 1], []);
});

test("RoiAlign weighs a cell once for each sample that shares it, and counts the samples outside", async () => {
  const inputs = [
    floats([0, 8, 16, 24], [1, 1, 1, 4]),
    floats([0, 0, 4, 1, 2, 0, 6, 1], [2, 4]),
    tensor("int64", [0, 0]),
  ];
  await check(
    runNode(device, "RoiAlign", inputs, { sampling_ratio: 8 }),
    [2, 1, 1, 1],
    [12, (14 + 18 + 22 + 24 + 24) / 8],
  );
});

test("malformed and unsupported layers are refused by name", async () => {
  const x = zeros(1, 1, 4);
  const run = (...call) => runNode(device, ...call);
  const cell = [zeros(2, 1, 1), zeros(1, 1, 1), zeros(1, 1, 1)];
  const box = (edge, image = 0) => [zeros(1, 1, 2, 2), floats([0, 0, edge, edge], [1, 4]), tensor("int64", [image])];
  await refuses(run("Conv", [x, x], { pads: [1] }), "INVALID_FILE", /pads must be 2 integers/);
  await refuses(run("Conv", [x, x], { kernel_shape: [3] }), "INVALID_SHAPE", /kernel_shape/);
  await refuses(run("MaxPool", [x], { kernel_shape: [2], auto_pad: "FULL" }), "UNSUPPORTED", /auto_pad/);
  await refuses(run("Resize", [x]), "INVALID_ARGUMENT", /one of scales and sizes/);
  await refuses(resized(x, [8]), "INVALID_SHAPE", /sizes must hold 3/);
  await refuses(resized(x, [1, 1, 2 ** 30]), "UNSUPPORTED", /table/);
  await refuses(run("RNN", cell, { activations: ["Cosine"] }), "UNSUPPORTED", /"Cosine"/);
  await refuses(run("RNN", [...cell, undefined, tensor("int32", [3])]), "INVALID_ARGUMENT", /from 0 to 2/);
  await refuses(run("LSTM", cell), "INVALID_SHAPE", /W must be \[1, 4, 1\]/);
  await refuses(run("RoiAlign", box(1, 1)), "INVALID_ARGUMENT", /image/);
  await refuses(run("RoiAlign", box(Number.NaN)), "INVALID_ARGUMENT", /finite/);
  await refuses(run("RoiAlign", box(1e9)), "UNSUPPORTED", /samples/);
  await refuses(
    run("NegativeLogLikelihoodLoss", [zeros(1, 2), tensor("int64", [2])]),
    "INVALID_ARGUMENT",
    /from 0 to 1/,
  );
});
