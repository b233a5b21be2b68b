// Writes ONNX models for tests, and runs them.
import { create, toBinary } from "@bufbuild/protobuf";
import { ModelProtoSchema } from "onnx-buf";
import { InferenceSession, Tensor } from "warpsmith/onnx";

const TYPES = {
  float32: [1, Float32Array],
  uint8: [2, Uint8Array],
  int8: [3, Int8Array],
  uint16: [4, Uint16Array],
  int16: [5, Int16Array],
  int32: [6, Int32Array],
  int64: [7, BigInt64Array],
  bool: [9, Uint8Array],
  float16: [10, Uint16Array],
  float64: [11, Float64Array],
  uint32: [12, Uint32Array],
  uint64: [13, BigUint64Array],
  bfloat16: [16, Uint16Array],
  uint4: [21, Uint8Array],
  int4: [22, Uint8Array],
};

export const typeCode = (type) => TYPES[type][0];

/** `{ type, data, dims }`, for a feed, a constant or an attribute. 16-bit floats take their bits, and 4-bit types bytes. */
export function tensor(type, values, dims = [values.length]) {
  const data = type.endsWith("int64") ? TYPES[type][1].from([...values], BigInt) : TYPES[type][1].from(values);
  return { type, data, dims };
}

/** Marks a float attribute, or a list of them. Plain numbers are integers. */
export const float = (value) => ({ float: value });

/** `operator` may start with its domain, as in `com.microsoft.Gelu`. */
export const node = (operator, inputs, outputs, attributes = {}) => ({ operator, inputs, outputs, attributes });

const text = (string) => new TextEncoder().encode(string);

function tensorProto({ type, data, dims }, name = "") {
  const rawData = new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  return { name, dataType: typeCode(type), dims: dims.map(BigInt), rawData };
}

function attributeProto([name, value]) {
  if (typeof value === "number") return { name, type: 2, i: BigInt(value) };
  if (typeof value === "string") return { name, type: 3, s: text(value) };
  if (Array.isArray(value))
    return typeof value[0] === "string"
      ? { name, type: 8, strings: value.map(text) }
      : { name, type: 7, ints: value.map(BigInt) };
  if ("float" in value)
    return Array.isArray(value.float) ? { name, type: 6, floats: value.float } : { name, type: 1, f: value.float };
  return "nodes" in value ? { name, type: 5, g: graphProto(value) } : { name, type: 4, t: tensorProto(value) };
}

export function nodeProto({ operator, inputs, outputs, attributes }) {
  const dot = operator.lastIndexOf(".");
  return {
    domain: operator.slice(0, Math.max(dot, 0)),
    opType: operator.slice(dot + 1),
    input: inputs,
    output: outputs,
    attribute: Object.entries(attributes).map(attributeProto),
  };
}

function valueInfoProto([name, { type, dims } = {}]) {
  const sizeOf = (size) =>
    typeof size === "string" ? { case: "dimParam", value: size } : { case: "dimValue", value: BigInt(size) };
  const shape = dims && { dim: dims.map((size) => ({ value: sizeOf(size) })) };
  return { name, type: type && { value: { case: "tensorType", value: { elemType: typeCode(type), shape } } } };
}

/** `inputs` and `outputs` map names to `{ type, dims }`, where a string is a dynamic axis; or they list bare names. */
export function graphProto({ nodes, inputs = {}, outputs, constants = {} }) {
  const infos = (values) =>
    (Array.isArray(values) ? values.map((name) => [name]) : Object.entries(values)).map(valueInfoProto);
  return {
    name: "test",
    node: nodes.map(nodeProto),
    input: infos(inputs),
    output: infos(outputs),
    initializer: Object.entries(constants).map(([name, value]) => tensorProto(value, name)),
  };
}

/** The bytes of a model of one graph. `more` holds other fields of `ModelProto`. */
export function encodeModel(graph, { opset = 21, ...more } = {}) {
  const opsetImport = [
    { domain: "", version: BigInt(opset) },
    { domain: "com.microsoft", version: 1n },
  ];
  return toBinary(
    ModelProtoSchema,
    create(ModelProtoSchema, { irVersion: 10n, opsetImport, graph: graphProto(graph), ...more }),
  );
}

/** Runs a graph once on `feeds`, which also declare its inputs unless it does so itself. */
export async function runGraph(device, graph, feeds, options) {
  const session = await InferenceSession.create(encodeModel({ inputs: feeds, ...graph }, options), { device });
  try {
    const entries = Object.entries(feeds).map(([name, { type, data, dims }]) => [name, new Tensor(type, data, dims)]);
    return await session.run(Object.fromEntries(entries));
  } finally {
    await session.release();
  }
}

/** Marks an input of `runNode` as one of the model's constants. */
export const constant = (value) => ({ ...value, isConstant: true });

/** The outputs of one node, as a list. An undefined input is left out. */
export async function runNode(device, operator, inputs, attributes = {}, { outputs = 1, opset } = {}) {
  const named = inputs.map((value, i) => [value ? `x${i}` : "", value]);
  const pick = (isConstant) =>
    Object.fromEntries(named.filter(([, it]) => it && Boolean(it.isConstant) === isConstant));
  const names = Array.from({ length: outputs }, (_, i) => `y${i}`);
  const nodes = [
    node(
      operator,
      named.map(([name]) => name),
      names,
      attributes,
    ),
  ];
  const results = await runGraph(device, { nodes, constants: pick(true), outputs: names }, pick(false), { opset });
  return names.map((name) => results[name]);
}
