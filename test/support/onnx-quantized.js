// Random nodes of quantized models. Each is `[title, operator, inputs, attributes, { outputs, opset, slack }]`, where
// `slack` is how far a result may be from another runtime's: in codes, or as a share of the largest float.
import { encodeValues } from "#internal/core";
import { countOf } from "./arrays.js";
import { constant, float, tensor, typeCode } from "./onnx.js";
import { randomSource } from "./tensors.js";

const signed = randomSource(1);
const random = () => (signed() + 1) / 2;

const RANGES = { uint8: [0, 255], int8: [-128, 127], uint16: [0, 65535], int16: [-32768, 32767], int32: [-9999, 9999] };
const draw = (dims, pick) => Array.from({ length: countOf(dims) }, pick);

export function codes(type, dims, [low, high] = RANGES[type]) {
  return tensor(
    type,
    draw(dims, () => low + Math.floor(random() * (high - low + 1))),
    dims,
  );
}

export function floats(dims, low = -2, high = 2, type = "float32") {
  const values = draw(dims, () => low + random() * (high - low));
  return tensor(type, type === "float16" ? new Uint16Array(encodeValues(values, "f16").buffer) : values, dims);
}

const nibbles = (type, dims) => constant({ ...codes("uint8", [Math.ceil(countOf(dims) / 2)]), type, dims });
const scales = (dims = [], type = "float32") => floats(dims, 0.01, 0.03, type);
/** A scale and a zero point, as constants. */
const scaling = (type, dims = [], gain = 1) =>
  [floats(dims, 0.01 * gain, 0.03 * gain), codes(type, dims)].map(constant);
/** Without VNNI, onnxruntime's sums of u8 × i8 saturate in pairs unless the weights keep to seven bits. */
const weights = (type, dims) => constant(codes(type, dims, type === "int8" ? [-64, 63] : undefined));
const BYTES = ["uint8", "int8"];
const CODE = { slack: 1 };

function* conversions() {
  const x = floats([3, 5, 7], -4, 4);
  for (const type of [...BYTES, "uint16", "int16"]) {
    const gain = type.endsWith("16") ? 0.01 : 1;
    for (const [dims, attributes] of [
      [[], {}],
      [[1], {}],
      [[5], {}],
      [[3], { axis: -3 }],
      [[3, 3, 7], { block_size: 2 }],
      [[3, 5, 1], { axis: 2, block_size: 9 }],
    ]) {
      yield [`${type} [${dims}]`, "QuantizeLinear", [x, ...scaling(type, dims, gain)], attributes];
      yield [`${type} [${dims}]`, "DequantizeLinear", [codes(type, x.dims), ...scaling(type, dims)], attributes];
    }
    yield [type, "QuantizeLinear", [x, scales()], { output_dtype: typeCode(type) }];
    yield [type, "com.microsoft.QuantizeLinear", [x, ...scaling(type)]];
    yield [type, "com.microsoft.DequantizeLinear", [codes(type, [9]), ...scaling(type)]];
  }
  const scale = scales();
  const ties = tensor(
    "float32",
    Array.from({ length: 255 }, (_, i) => (i + 0.5) * scale.data[0]),
  );
  yield ["ties", "QuantizeLinear", [ties, scale], {}, { opset: 10 }];
  yield ["extremes", "QuantizeLinear", [tensor("float32", [NaN, Infinity, -Infinity, 1e30, -0]), ...scaling("int8")]];
  yield ["rank 0", "QuantizeLinear", [floats([]), ...scaling("int8")], {}, { opset: 13 }];
  yield ["empty", "QuantizeLinear", [floats([0, 3]), ...scaling("int8", [3])]];
  yield ["f16", "QuantizeLinear", [floats([99], -2, 2, "float16"), scales([], "float16"), codes("int8", [])]];
  yield ["f16", "DequantizeLinear", [codes("int8", [2, 9]), scales([9], "float16")]];
  yield ["i32", "DequantizeLinear", [codes("int32", [9], [-2e9, 2e9]), scales([9])], { axis: 0 }];
  for (const type of ["int4", "uint4"])
    yield [
      type,
      "DequantizeLinear",
      [nibbles(type, [37, 3]), scales([3, 3]), nibbles(type, [3, 3])],
      { axis: 0, block_size: 16 },
    ];
  const halves = Array.from({ length: 511 }, (_, i) => (i / 2 - 100) * 0.37);
  for (const [title, values] of Object.entries({
    mixed: x,
    ties: tensor("float32", halves),
    positive: floats([40], 1, 9),
    negative: floats([40], -9, -1),
    zeros: tensor("float32", [0, 0]),
    "rank 0": floats([]),
  }))
    yield [title, "DynamicQuantizeLinear", [values], {}, { outputs: 3 }];
}

function* products() {
  for (const [left, right] of [
    ["uint8", "uint8"],
    ["uint8", "int8"],
    ["int8", "int8"],
  ]) {
    const title = `${left} × ${right}`;
    for (const [a, b, zeros] of [
      [[2, 5, 70], [70, 9], [9]],
      [[3, 1500], [1500, 5], []],
      [[2, 6000], [6000, 3], [3]],
      [
        [2, 1, 3, 300],
        [4, 300, 5],
        [4, 1, 5],
      ],
      [[33], [33, 4], [1]],
      [[4, 33], [33], []],
      [[0, 8], [8, 3], []],
    ]) {
      const inputs = [codes(left, a), weights(right, b), codes(left, []), weights(right, zeros)];
      yield [`${title} [${a}]`, "MatMulInteger", inputs];
      yield [`${title} [${a}], fed`, "MatMulInteger", inputs.map((it) => ({ ...it, isConstant: false }))];
    }
    const a = [codes(left, [7, 40]), ...scaling(left)];
    const b = [weights(right, [40, 9]), ...scaling(right, [9])];
    const y = scaling(left, [], 40);
    yield [title, "QLinearMatMul", [...a, ...b, ...y]];
    yield [title, "com.microsoft.QGemm", [...a, ...b, codes("int32", [9]), ...y], { alpha: float(0.7) }];
    const turned = [codes(left, [40, 7]), ...scaling(left), weights(right, [9, 40]), ...scaling(right, [9])];
    yield [`${title} to floats`, "com.microsoft.QGemm", turned, { transA: 1, transB: 1 }, { slack: 1e-6 }];
    yield [
      title,
      "com.microsoft.MatMulIntegerToFloat",
      [a[0], b[0], a[1], b[1], a[2], b[2], floats([9])],
      {},
      { slack: 1e-6 },
    ];
    yield [title, "com.microsoft.DynamicQuantizeMatMul", [floats([2, 3, 40]), ...b, floats([9])], {}, { slack: 1e-6 }];
    for (const [input, filter, attributes] of [
      [[2, 16, 9, 8], [16, 16, 3, 3], { pads: [1, 1, 1, 1] }],
      [[1, 6, 9, 8], [6, 1, 3, 3], { group: 6, strides: [2, 1], auto_pad: "SAME_UPPER" }],
      [[1, 600, 12], [4, 300, 7], { group: 2, dilations: [2], pads: [3, 1] }],
      [[1, 2, 3, 4, 5], [3, 2, 1, 2, 2], {}],
    ]) {
      const [x, w] = [codes(left, input), weights(right, filter)];
      const channels = [filter[0]];
      const zero = weights(right, []);
      yield [`${title} [${filter}]`, "ConvInteger", [x, w, codes(left, []), zero], attributes];
      const rest = [constant(scales(channels)), zero, ...scaling(left, [], 200), constant(codes("int32", channels))];
      yield [`${title} [${filter}]`, "QLinearConv", [x, ...scaling(left), w, ...rest], attributes];
    }
    const image = [codes(left, [1, 5, 6, 4]), ...scaling(left), weights(right, [3, 4, 2, 2]), ...scaling(right), ...y];
    yield [title, "com.microsoft.QLinearConv", image, { channels_last: 1 }];
  }
}

function* wrapped() {
  for (const type of BYTES) {
    const operand = (...dims) => [codes(type, dims), ...scaling(type)];
    const of = (name, inputs, attributes = {}) => [type, `com.microsoft.QLinear${name}`, inputs, attributes, CODE];
    const image = () => [...operand(2, 3, 6, 7), ...scaling(type)];
    const chances = [tensor("float32", [1 / 256], []), tensor(type, [RANGES[type][0]], [])].map(constant);
    yield of("Add", [...operand(4, 9), ...operand(9), ...scaling(type, [], 2)]);
    yield of("Mul", [...operand(4, 1), ...operand(9), ...scaling(type, [], 3)]);
    yield of("Sigmoid", [...operand(50), ...chances]);
    yield of("LeakyRelu", image(), { alpha: float(0.2) });
    for (const opset of [11, 13]) yield of("Softmax", [...operand(2, 3, 4), ...chances], { axis: 1, opset });
    for (const channels_last of [0, 1]) {
      yield of("GlobalAveragePool", image(), { channels_last });
      yield of("AveragePool", image(), { channels_last, kernel_shape: [3, 2], strides: [2, 2], pads: [1, 0, 1, 0] });
    }
    yield of("Concat", [...scaling(type), ...operand(2, 3), ...operand(2, 5)], { axis: -1 });
    yield of("Where", [codes("bool", [4, 5], [0, 1]), ...operand(4, 5), ...operand(5), ...scaling(type)]);
  }
}

function* blocks() {
  const N = 11;
  for (const bits of [2, 4, 8])
    for (const [K, block_size, zeros, type, groups] of [
      [128, 32, "none", "float32"],
      [192, 128, "packed", "float32"],
      [45, 16, "packed", "float32"],
      [70, 64, "none", "float32"],
      [96, 32, "packed", "float16"],
      [80, 32, "float", "float32"],
      // With groups, onnxruntime 1.31 ignores packed zero points.
      [96, 32, "none", "float32", (_, i) => i % 3],
      [96, 32, "none", "float32", (_, i) => (i % 5) % 3],
    ]) {
      // onnxruntime has these only for four bits.
      if (bits !== 4 && (groups || zeros === "float")) continue;
      const count = Math.ceil(K / block_size);
      const stored = [
        codes("uint8", [N, count, (block_size * bits) / 8]),
        scales([N * count], type),
        { packed: codes("uint8", [N, Math.ceil((count * bits) / 8)]), float: floats([N, count], 6, 9) }[zeros],
        groups && tensor("int32", Array.from({ length: K }, groups)),
        floats([N], -2, 2, type),
      ];
      const inputs = [floats([2, 3, K], -2, 2, type), ...stored.map((it) => it && constant(it))];
      const options = { slack: type === "float16" ? 2e-3 : 1e-4 };
      yield [
        `${bits} bits, K ${K}, ${zeros}`,
        "com.microsoft.MatMulNBits",
        inputs,
        { K, N, bits, block_size },
        options,
      ];
    }
  for (const [K, quant_type] of [
    [128, 1],
    [37, 1],
    [64, 0],
  ]) {
    const stored = [codes("uint8", [Math.ceil((N * K) / 2)]), scales([Math.ceil((N * K) / 64)])].map(constant);
    const attributes = { K, N, block_size: 64, quant_type };
    yield [`K ${K}`, "com.microsoft.MatMulBnb4", [floats([3, K]), ...stored], attributes, { slack: 1e-4 }];
  }
  const GATHER = "com.microsoft.GatherBlockQuantized";
  const ids = tensor("int64", [0, 19, -1, 7, -20, 3], [2, 3]);
  for (const bits of [2, 4, 8]) {
    const table = [constant(codes("uint8", [20, (48 * bits) / 8])), ids, constant(scales([20, 3]))];
    const zeros = constant(codes("uint8", [20, Math.ceil((3 * bits) / 8)]));
    for (const inputs of [table, [...table, zeros]]) yield [`${bits} bits`, GATHER, inputs, { bits, block_size: 16 }];
  }
  for (const type of ["int4", "uint4"])
    for (const gather_axis of [0, 1]) {
      const inputs = [nibbles(type, [20, 37, 2]), ids, constant(scales([20, 3, 2])), nibbles(type, [20, 3, 2])];
      yield [`${type} along ${gather_axis}`, GATHER, inputs, { gather_axis, block_size: 16 }];
    }
}

function* layers() {
  for (const [type, dims] of [
    ["uint8", [2]],
    ["int8", [2, 24]],
  ]) {
    const zeros = constant(codes(type, dims, type === "int8" ? [0, 0] : [120, 130]));
    const parameters = [floats(dims, 0.002, 0.004), zeros, floats(dims, 0.002, 0.004), zeros].map(constant);
    const given = [
      floats([2, 48], -1, 1),
      tensor("int32", [5, 3]),
      floats([2, 2, 6], -1, 1),
      floats([2, 2, 6]),
      undefined,
    ];
    const inputs = [floats([5, 2, 9]), weights(type, [2, 9, 24]), weights(type, [2, 6, 24]), ...given, ...parameters];
    // onnxruntime rounds the hidden states of a batch with one step, and Warpsmith each with its own.
    yield [
      type,
      "com.microsoft.DynamicQuantizeLSTM",
      inputs,
      { direction: "bidirectional", hidden_size: 6 },
      { outputs: 3, slack: 5e-3 },
    ];
  }
  for (const [dims, mask, past] of [
    [[], tensor("int32", [5, 3])],
    [[24], undefined, floats([2, 2, 2, 3, 4])],
  ]) {
    const projection = [
      codes("uint8", [2, 5, 8]),
      weights("int8", [8, 24]),
      floats([24]),
      scales(),
      floats(dims, 0.002, 0.004),
    ];
    const inputs = [...projection, mask, codes("uint8", []), weights("int8", dims), past];
    const attributes = { num_heads: 2, unidirectional: past ? 1 : 0 };
    yield [
      past ? "past" : "mask",
      "com.microsoft.QAttention",
      inputs,
      attributes,
      { outputs: past ? 2 : 1, slack: 1e-5 },
    ];
  }
}

export const QUANTIZED_NODES = [...conversions(), ...products(), ...wrapped(), ...blocks(), ...layers()];
