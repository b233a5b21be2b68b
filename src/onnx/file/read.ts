// From the bytes of a file to a model.
import type { AttributeProto, GraphProto, NodeProto, TensorProto, ValueInfoProto } from "onnx-buf";
import { encodeValues } from "../../core/dtypes.js";
import { fail } from "../../core/errors.js";
import { product } from "../../core/integers.js";
import { dtypeOf, type ElementType, TYPE_OF_CODE } from "../element-types.js";
import type { Attribute, OnnxGraph, OnnxModel, OnnxNode, StoredTensor, ValueInfo } from "../model.js";

const text = (bytes: Uint8Array): string => new TextDecoder().decode(bytes);
const bytesOf = (array: ArrayBufferView): Uint8Array =>
  new Uint8Array(array.buffer, array.byteOffset, array.byteLength);

function typeOf(code: number): ElementType {
  return TYPE_OF_CODE[code] ?? fail("UNSUPPORTED", `the element type ${code} is not supported`);
}

function rawOf(proto: TensorProto, type: ElementType): Uint8Array {
  if (proto.rawData.length > 0) return proto.rawData;
  if (type === "f32") return bytesOf(Float32Array.from(proto.floatData));
  if (type === "f64") return bytesOf(Float64Array.from(proto.doubleData));
  if (type === "i64") return bytesOf(BigInt64Array.from(proto.int64Data));
  if (type === "u64") return bytesOf(BigUint64Array.from(proto.uint64Data));
  if (type === "u32") return bytesOf(Uint32Array.from(proto.uint64Data, Number));
  if (type === "i32") return bytesOf(Int32Array.from(proto.int32Data));
  return bytesOf((type.endsWith("16") ? Uint16Array : Uint8Array).from(proto.int32Data));
}

function readTensor(proto: TensorProto): StoredTensor {
  const type = typeOf(proto.dataType);
  const shape = proto.dims.map(Number);
  const raw = rawOf(proto, type);
  if (type === "i16" || type === "u16") {
    const values = new (type === "i16" ? Int16Array : Uint16Array)(Uint8Array.from(raw).buffer);
    return { type, shape, bytes: encodeValues(values, dtypeOf(type)) };
  }
  if (type !== "i4" && type !== "u4") return { type, shape, bytes: raw };
  const bytes = new Uint8Array(product(shape));
  for (let i = 0; i < bytes.length; i++) {
    const nibble = (raw[i >> 1] >> (4 * (i & 1))) & 15;
    bytes[i] = type === "i4" ? (nibble << 28) >> 28 : nibble;
  }
  return { type, shape, bytes };
}

function readValueInfo({ name, type }: ValueInfoProto): ValueInfo {
  if (!type?.value.case) return { name };
  if (type.value.case !== "tensorType") return fail("UNSUPPORTED", `${name} is not a tensor`);
  const { elemType, shape } = type.value.value;
  return {
    name,
    type: typeOf(elemType),
    shape: shape?.dim.map(({ value }) => (value.case === "dimValue" ? Number(value.value) : (value.value ?? ""))),
  };
}

type Opsets = ReadonlyMap<string, number>;

function readAttribute(proto: AttributeProto, opsets: Opsets): Attribute {
  if (proto.t) return readTensor(proto.t);
  if (proto.g) return readGraph(proto.g, opsets);
  const forms: Record<number, () => Attribute> = {
    1: () => proto.f,
    2: () => Number(proto.i),
    3: () => text(proto.s),
    6: () => proto.floats,
    7: () => proto.ints.map(Number),
    8: () => proto.strings.map(text),
  };
  return forms[proto.type]?.() ?? fail("UNSUPPORTED", `the attribute ${proto.name} has a type that is not supported`);
}

function readNode({ name, domain, opType, input, output, attribute }: NodeProto, opsets: Opsets): OnnxNode {
  return {
    name,
    operator: domain === "" || domain === "ai.onnx" ? opType : `${domain}.${opType}`,
    opset: opsets.get(domain) ?? 1,
    inputs: input,
    outputs: output,
    attributes: new Map(attribute.map((it) => [it.name, readAttribute(it, opsets)])),
  };
}

function constantOf({ attributes }: OnnxNode): StoredTensor {
  const [[name, value]] = attributes;
  if (name === "value") return value as StoredTensor;
  const values = [value].flat() as number[];
  const type = name.startsWith("value_int") ? "i64" : "f32";
  return { type, shape: Array.isArray(value) ? [values.length] : [], bytes: encodeValues(values, type) };
}

function readGraph(proto: GraphProto, opsets: Opsets): OnnxGraph {
  const constants = new Map(proto.initializer.map((it) => [it.name, readTensor(it)]));
  const nodes = proto.node.map((it) => readNode(it, opsets));
  for (const node of nodes) if (node.operator === "Constant") constants.set(node.outputs[0], constantOf(node));
  return {
    inputs: proto.input.filter(({ name }) => !constants.has(name)).map(readValueInfo),
    outputs: proto.output.map(readValueInfo),
    constants,
    nodes: nodes.filter(({ operator }) => operator !== "Constant"),
  };
}

export async function readModel(bytes: Uint8Array): Promise<OnnxModel> {
  const [{ fromBinary }, { ModelProtoSchema }] = await Promise.all([import("@bufbuild/protobuf"), import("onnx-buf")]);
  const proto = fromBinary(ModelProtoSchema, bytes);
  const opsets = new Map(proto.opsetImport.map(({ domain, version }) => [domain, Number(version)]));
  return { graph: readGraph(proto.graph ?? fail("INVALID_FILE", "the model has no graph"), opsets) };
}
