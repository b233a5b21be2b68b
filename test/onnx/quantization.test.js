// What only plain references can show. `test/models/onnx-quantized.js` holds every quantized node to onnxruntime.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { openDevice } from "warpsmith";
import { range } from "#internal/core";
import { constant, node, runGraph, runNode, tensor, typeCode } from "../support/onnx.js";
import { codes, floats } from "../support/onnx-quantized.js";
import { assertValuesClose } from "../support/tensors.js";

const device = openDevice("cpu", { threads: 1 });
after(() => device.dispose());

const scalar = (type, value) => tensor(type, [value], []);
const sum = (count, term) => range(count).reduce((total, i) => total + term(i), 0);
const valuesOf = async (...call) => [...(await runNode(device, ...call))[0].data];

test("QuantizeLinear divides, rounds ties to even, and saturates", async () => {
  const x = tensor("float32", [0.5, 1.5, 2.5, -0.5, 999, -999, NaN]);
  const inputs = [x, scalar("float32", 1), scalar("int8", 1)];
  assert.deepEqual(await valuesOf("QuantizeLinear", inputs), [1, 3, 3, 1, 127, -128, -128]);
});

test("precision rounds the quotient", async () => {
  const inputs = [scalar("float32", 2.5001), scalar("float32", 1)];
  assert.deepEqual(await valuesOf("QuantizeLinear", inputs), [3]);
  assert.deepEqual(await valuesOf("QuantizeLinear", inputs, { precision: typeCode("float16") }), [2]);
});

test("narrow codes saturate at their own ends, and fp8 overflows only if told to", async () => {
  const feeds = { x: tensor("float32", [2.2, 1e6, -1e6]), scale: scalar("float32", 2) };
  for (const [attributes, expected] of [
    [{ output_dtype: typeCode("int4") }, [2, 14, -16]],
    [{ output_dtype: 17 }, [2.25, 896, -896]],
    [{ output_dtype: 17, saturate: 0 }, [2.25, NaN, NaN]],
    [{ output_dtype: 19, saturate: 0 }, [2, Infinity, -Infinity]],
  ]) {
    const nodes = [
      node("QuantizeLinear", ["x", "scale"], ["codes"], attributes),
      node("DequantizeLinear", ["codes", "scale"], ["y"]),
    ];
    assert.deepEqual([...(await runGraph(device, { nodes, outputs: ["y"] }, feeds)).y.data], expected);
  }
});

test("DynamicQuantizeLinear spans the values and zero", async () => {
  const outputs = await runNode(
    device,
    "DynamicQuantizeLinear",
    [tensor("float32", [-10, 1, 3, 500])],
    {},
    { outputs: 3 },
  );
  assert.deepEqual(
    outputs.map(({ data }) => [...data]),
    [[0, 5, 7, 255], [2], [5]],
  );
});

test("MatMulInteger is exact in one part, in several, and in f64, with a zero point for each row and column", async () => {
  for (const [k, mark] of [
    [200, constant],
    [1500, constant],
    [1500, (it) => it],
    [9000, constant],
  ]) {
    const a = codes("uint8", [2, k], [200, 255]);
    const b = codes("int8", [k, 3], [-128, -90]);
    const rows = tensor("uint8", [0, 3]);
    const columns = tensor("int8", [127, 100, -128]);
    const expected = range(2).flatMap((m) =>
      range(3).map((n) => sum(k, (i) => (a.data[m * k + i] - rows.data[m]) * (b.data[3 * i + n] - columns.data[n]))),
    );
    assert.deepEqual(await valuesOf("MatMulInteger", [a, mark(b), rows, mark(columns)]), expected);
  }
});

test("ConvInteger is exact past 2²⁴ in groups, and pads with the zero point", async () => {
  const depth = 300;
  const x = codes("uint8", [1, 2 * depth, 2], [200, 255]);
  const w = codes("uint8", [2, depth, 3], [200, 255]);
  const zeros = tensor("uint8", [1, 2]);
  const term = (k, at, c, i) =>
    (x.data[2 * (k * depth + c) + i] - 7) * (w.data[3 * (k * depth + c) + i + 1 - at] - zeros.data[k]);
  const expected = range(2).flatMap((k) => range(2).map((at) => sum(depth, (c) => sum(2, (i) => term(k, at, c, i)))));
  const inputs = [x, constant(w), scalar("uint8", 7), constant(zeros)];
  assert.deepEqual(await valuesOf("ConvInteger", inputs, { group: 2, pads: [1, 1] }), expected);
});

test("MatMulNBits keeps its weights packed, in any order of the groups", async () => {
  const K = 96;
  const N = 3;
  for (const bits of [2, 4, 8])
    for (const groups of [
      undefined,
      tensor(
        "int32",
        range(K).map((i) => i % 3),
      ),
    ]) {
      const x = floats([1, K]);
      const weight = codes("uint8", [N, 3, 4 * bits]);
      const scales = floats([N, 3]);
      const zeros = codes("uint8", [N, Math.ceil((3 * bits) / 8)]);
      const codeOf = ({ data }, n, i) =>
        (data[(n * data.length) / N + ((i * bits) >> 3)] >> ((i * bits) % 8)) % 2 ** bits;
      const expected = range(N).map((n) =>
        sum(K, (i) => {
          const group = groups?.data[i] ?? i >> 5;
          return x.data[i] * scales.data[3 * n + group] * (codeOf(weight, n, i) - codeOf(zeros, n, group));
        }),
      );
      const inputs = [x, ...[weight, scales, zeros, groups].map((it) => it && constant(it))];
      const attributes = { K, N, bits, block_size: 32, accuracy_level: 1 };
      assertValuesClose(await valuesOf("com.microsoft.MatMulNBits", inputs, attributes), expected, 1e-5);
    }
});

test("GatherBlockQuantized gives zeros for an index out of range", async () => {
  const table = [tensor("int8", range(20), [20]), tensor("int64", [17, 20, -21]), tensor("float32", [1, 2])];
  const attributes = { block_size: 16, quantize_axis: 0 };
  assert.deepEqual(await valuesOf("com.microsoft.GatherBlockQuantized", table, attributes), [34, 0, 0]);
});

test("malformed and unsupported nodes are refused by name, and leak nothing", async () => {
  const bytes = codes("uint8", [4, 4]);
  const nbits = { K: 4, N: 4, block_size: 16 };
  const { liveBytes } = device.memory();
  for (const [operator, inputs, attributes, code, message] of [
    ["DequantizeLinear", [bytes, floats([3])], {}, "INVALID_SHAPE", /along axis 1/],
    ["DequantizeLinear", [bytes, floats([4, 1])], { block_size: 3 }, "INVALID_SHAPE", /block of 3/],
    ["QuantizeLinear", [floats([4]), floats([])], { output_dtype: 1 }, "UNSUPPORTED", /codes of f32/],
    ["MatMulInteger", [bytes, codes("uint8", [3, 4])], {}, "INVALID_SHAPE", /agree on k/],
    ["MatMulInteger", [bytes, bytes, scalar("int8", 0)], {}, "INVALID_FILE", /zero point is i8/],
    ["com.microsoft.MatMulNBits", [floats([4]), bytes, floats([4])], nbits, "INVALID_SHAPE", /input 1 must be/],
    ["com.microsoft.MatMulNBits", [floats([4]), bytes, floats([4])], { ...nbits, bits: 3 }, "UNSUPPORTED", /bits is 3/],
  ])
    await assert.rejects(runNode(device, operator, inputs, attributes), { code, message });
  assert.equal(device.memory().liveBytes, liveBytes);
});
