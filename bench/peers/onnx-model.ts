// Writes the few Protocol Buffers messages that an ONNX model of f32 tensors needs.
import type { Shape } from "warpsmith";
import type { OnnxNode } from "../workload.js";

export interface OnnxTensor {
  readonly name: string;
  readonly shape: Shape;
  /** Present for a weight, which is stored in the model. */
  readonly values?: Float32Array;
}

const IR_VERSION = 10;
const OPSET = 20;
const FLOAT = 1;
const ATTRIBUTE_TYPES = { float: 1, int: 2, ints: 7 } as const;

function varint(value: number): Buffer {
  const bytes: number[] = [];
  for (let rest = BigInt.asUintN(64, BigInt(value)); bytes.length === 0 || rest > 0n; rest >>= 7n)
    bytes.push(Number(rest & 0x7fn) | (rest > 0x7fn ? 0x80 : 0));
  return Buffer.from(bytes);
}

const int = (field: number, value: number): Buffer => Buffer.concat([varint(field << 3), varint(value)]);
const float = (field: number, value: number): Buffer =>
  Buffer.concat([varint((field << 3) | 5), Buffer.from(Float32Array.of(value).buffer)]);
const text = (field: number, value: string): Buffer => message(field, Buffer.from(value));

function message(field: number, ...parts: readonly Uint8Array[]): Buffer {
  return Buffer.concat([varint((field << 3) | 2), varint(parts.reduce((sum, part) => sum + part.length, 0)), ...parts]);
}

function attribute([name, value]: [string, NonNullable<OnnxNode["attributes"]>[string]]): Buffer {
  if (typeof value === "number") return message(5, text(1, name), int(3, value), int(20, ATTRIBUTE_TYPES.int));
  if ("float" in value) return message(5, text(1, name), float(2, value.float), int(20, ATTRIBUTE_TYPES.float));
  return message(5, text(1, name), ...value.map((item) => int(8, item)), int(20, ATTRIBUTE_TYPES.ints));
}

function node({ op, domain = "", inputs, outputs, attributes = {} }: OnnxNode): Buffer {
  return message(
    1,
    ...inputs.map((name) => text(1, name)),
    ...outputs.map((name) => text(2, name)),
    text(4, op),
    ...Object.entries(attributes).map(attribute),
    text(7, domain),
  );
}

function valueInfo(field: number, name: string, shape?: Shape): Buffer {
  const dims = shape ? [message(2, ...shape.map((size) => message(1, int(1, size))))] : [];
  return message(field, text(1, name), message(2, message(1, int(1, FLOAT), ...dims)));
}

function tensor({ name, shape, values }: OnnxTensor): Buffer {
  if (!values) return valueInfo(11, name, shape);
  return message(
    5,
    ...shape.map((size) => int(1, size)),
    int(2, FLOAT),
    text(8, name),
    message(9, new Uint8Array(values.buffer, values.byteOffset, values.byteLength)),
  );
}

export function encodeModel(nodes: readonly OnnxNode[], tensors: readonly OnnxTensor[]): Buffer {
  const results = nodes.flatMap(({ outputs }) => outputs.filter((name) => /^y(_|$)/.test(name)));
  const graph = message(
    7,
    ...nodes.map(node),
    text(2, "workload"),
    ...tensors.map(tensor),
    ...results.map((name) => valueInfo(12, name)),
  );
  return Buffer.concat([
    int(1, IR_VERSION),
    graph,
    message(8, int(2, OPSET)),
    message(8, text(1, "com.microsoft"), int(2, 1)),
  ]);
}
