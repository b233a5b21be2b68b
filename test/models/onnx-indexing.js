// Random nodes that index, transform and select, beside onnxruntime.
import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { join } from "node:path";
import { after, test } from "node:test";
import { gather, openDevice } from "warpsmith";
import { countOf } from "../support/arrays.js";
import { Dice, scaled } from "../support/fuzz.js";
import { encodeModel, node, runGraph, tensor } from "../support/onnx.js";
import { assertValuesClose } from "../support/tensors.js";
import { ROOT } from "../support/tools.js";

const peer = createRequire(join(ROOT, "bench/peer-packages/"))("onnxruntime-node");
const device = openDevice("cpu", { threads: 1 });
after(() => device.dispose());

// The first check of a range makes a flag, which the device keeps.
device.scope(() => void gather(device.zeros({ shape: [1] }), device.zeros({ shape: [1], dtype: "i32" })));
const idleBytes = device.memory().liveBytes;

const dice = new Dice("indexing");
const between = (low, high) => low + dice.below(high - low + 1);
const list = (length, item) => Array.from({ length }, (_, i) => item(i));
const shapeOf = (rank, most = 5) => list(rank, () => between(1, most));
const filled = (type, dims, item) => tensor(type, list(countOf(dims), item), dims);
const floats = (dims, most = 1) => filled("float32", dims, () => (most * between(-9999, 9999)) / 9973);
const numbers = (type, dims) => filled(type, dims, () => between(-3, 3));
const integer = (value, dims = []) => tensor("int64", [value], dims);
const numericType = () => dice.pick(["float32", "float64", "int32", "int64"]);
const flag = () => dice.below(2);
const place = (size) => between(-size, size - 1);

function elements() {
  const dims = shapeOf(between(1, 4));
  const axis = place(dims.length);
  const moved = dims.map((size) => between(1, size)).with(axis, between(1, 6));
  const type = numericType();
  const indices = filled(dice.pick(["int32", "int64"]), moved, () => place(dims.at(axis)));
  return { inputs: [numbers(type, dims), indices, numbers(type, moved)], attributes: { axis } };
}

function slices(batchAxes) {
  const dims = shapeOf(batchAxes + between(1, 3));
  const depth = between(1, dims.length - batchAxes);
  const outer = [...dims.slice(0, batchAxes), ...shapeOf(between(0, 2))];
  const indices = filled("int64", [...outer, depth], (i) => place(dims[batchAxes + (i % depth)]));
  const type = numericType();
  return [numbers(type, dims), indices, numbers(type, [...outer, ...dims.slice(batchAxes + depth)])];
}

const reduction = () => dice.pick(["none", "add", "mul", "min", "max"]);

/** Each draws a node's `{ inputs, attributes, opset, outputs }`. */
const NODES = {
  LogSoftmax: () => ({ inputs: [floats(shapeOf(3), 9)], attributes: { axis: place(3) }, opset: dice.pick([11, 13]) }),
  TopK() {
    const dims = dice.pick([shapeOf(3), [2, between(1, 3000), 1]]);
    const k = between(1, dims[1]);
    if (flag()) return { inputs: [numbers("float32", dims)], attributes: { k, axis: 1 }, opset: 9, outputs: 2 };
    const attributes = { axis: -2, largest: flag() };
    return { inputs: [numbers(numericType(), dims), integer(k, [1])], attributes, outputs: 2 };
  },
  GatherElements() {
    const { inputs, attributes } = elements();
    return { inputs: inputs.slice(0, 2), attributes };
  },
  Scatter: () => ({ ...elements(), opset: 10 }),
  ScatterElements() {
    const { inputs, attributes } = elements();
    return { inputs, attributes: { ...attributes, reduction: reduction() } };
  },
  GatherND() {
    const axes = dice.below(3);
    return { inputs: slices(axes).slice(0, 2), attributes: { batch_dims: axes } };
  },
  ScatterND: () => ({ inputs: slices(0), attributes: { reduction: reduction() } }),
  Einsum() {
    const type = numericType();
    const [b, i, j, k] = shapeOf(4);
    const [equation, ...shapes] = dice.pick([
      ["bij,bjk->bki", [b, i, j], [1, j, k]],
      ["...j,kj", [b, i, j], [k, j]],
      ["iji,jk,kb->ib", [i, j, i], [j, k], [k, b]],
      ["i,j->ji", [i], [j]],
    ]);
    return { inputs: shapes.map((dims) => numbers(type, dims)), attributes: { equation } };
  },
  DFT() {
    const onesided = flag();
    const inverse = onesided ? 0 : flag();
    const x = floats([2, between(1, 700), 2, onesided ? 1 : between(1, 2)]);
    const length = flag() ? integer(between(x.dims[1], 1200)) : undefined;
    if (flag()) return { inputs: [x, length], attributes: { onesided, inverse }, opset: 17, tolerance: 1e-3 };
    return { inputs: [x, length, integer(-3)], attributes: { onesided, inverse }, tolerance: 1e-3 };
  },
  STFT() {
    const length = dice.pick([16, 20, 400]);
    const signal = floats([2, length + between(0, 300), ...(flag() ? [1] : [])]);
    const inputs = [signal, integer(between(5, 160)), flag() ? floats([length]) : undefined, integer(length)];
    return { inputs, attributes: { onesided: flag() }, tolerance: 1e-3 };
  },
  ...Object.fromEntries(
    ["HannWindow", "HammingWindow", "BlackmanWindow"].map((name) => [
      name,
      () => ({ inputs: [integer(between(3, 99))], attributes: { periodic: flag() } }),
    ]),
  ),
  MelWeightMatrix() {
    const edges = [between(1, 300), between(3000, 7900)].map((hertz) => tensor("float32", [hertz], []));
    return { inputs: [...[between(1, 80), between(8, 512), 16000].map((it) => integer(it)), ...edges] };
  },
  GridSample() {
    const axes = between(2, 3);
    const opset = axes === 2 && flag() ? 16 : 20;
    const mode = dice.pick(opset === 16 ? ["nearest", "bilinear", "bicubic"] : ["nearest", "linear"]);
    const attributes = { mode, padding_mode: dice.pick(["zeros", "border", "reflection"]), align_corners: flag() };
    const x = floats([2, 3, ...list(axes, () => between(2, 6))]);
    return { inputs: [x, floats([2, ...shapeOf(axes), axes], 2.5)], attributes, opset };
  },
  AffineGrid() {
    const axes = between(2, 3);
    const size = tensor("int64", [2, 3, ...list(axes, () => between(2, 5))]);
    return { inputs: [floats([2, axes, axes + 1]), size], attributes: { align_corners: flag() } };
  },
  NonZero: () => ({
    inputs: [
      numbers(
        dice.pick(["float32", "int64"]),
        list(between(0, 3), () => between(0, 4)),
      ),
    ],
  }),
  Compress() {
    const inputs = [numbers(numericType(), shapeOf(3)), filled("bool", [between(1, 9)], flag)];
    return { inputs, attributes: flag() ? { axis: place(3) } : {} };
  },
  Unique() {
    const attributes = { sorted: flag(), ...(flag() && { axis: place(3) }) };
    return { inputs: [filled(dice.pick(["float32", "int64"]), shapeOf(3, 3), flag)], attributes, outputs: 4 };
  },
  NonMaxSuppression() {
    const count = between(1, 40);
    const boxes = filled("float32", [2, count, 4], () => between(1, 999) / 97);
    const scores = filled("float32", [2, 3, count], () => between(0, 20) / 20);
    const thresholds = list(dice.below(3), () => tensor("float32", [between(0, 9) / 10]));
    return {
      inputs: [boxes, scores, integer(between(0, 30), [1]), ...thresholds],
      attributes: { center_point_box: flag() },
    };
  },
};

for (const [operator, draw] of Object.entries(NODES))
  test(operator, async () => {
    for (let round = 0; round < scaled(12); round++) {
      const { inputs, attributes, opset, outputs = 1, tolerance = 2e-5 } = draw();
      const names = inputs.map((input, i) => (input ? `x${i}` : ""));
      const feeds = Object.fromEntries(inputs.flatMap((input, i) => (input ? [[names[i], input]] : [])));
      const results = list(outputs, (i) => `y${i}`);
      const graph = { nodes: [node(operator, names, results, attributes)], inputs: feeds, outputs: results };
      const options = { intraOpNumThreads: 1, logSeverityLevel: 4 };
      const session = await peer.InferenceSession.create(encodeModel(graph, { opset }), options);
      const theirs = Object.entries(feeds).map(([name, { type, data, dims }]) => [
        name,
        new peer.Tensor(type, data, dims),
      ]);
      const want = await session.run(Object.fromEntries(theirs));
      await session.release();
      const got = await runGraph(device, graph, feeds, { opset });
      const what = JSON.stringify({ attributes, opset, dims: inputs.map((it) => it?.dims) });
      for (const name of results) {
        assert.deepEqual([got[name].type, got[name].dims], [want[name].type, want[name].dims], what);
        const values = [got, want].map((it) => Array.from(it[name].data, Number));
        assert.doesNotThrow(() => assertValuesClose(...values, got[name].type === "float32" ? tolerance : 0), what);
      }
      assert.equal(device.memory().liveBytes, idleBytes, what);
    }
  });
