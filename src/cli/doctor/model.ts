// Runs a tiny ONNX model, which takes the file reader, the graph compiler and a background run.
import { messageOf } from "../../core/errors.js";
import type { Device } from "../../index.js";
import { InferenceSession } from "../../onnx/session.js";
import { OnnxTensor } from "../../onnx/tensor.js";

/** A protobuf field of fewer than 128 bytes. */
function field(number: number, ...parts: (string | Buffer)[]): Buffer {
  const contents = Buffer.concat(parts.map((part) => Buffer.from(part)));
  return Buffer.concat([Buffer.of((number << 3) | 2, contents.length), contents]);
}

const node = (operator: string, inputs: string[], output: string): Buffer =>
  field(1, ...inputs.map((name) => field(1, name)), field(2, output), field(4, operator));

/** What is wrong with the device's `relu(x · x)`, if anything. */
export async function checkModel(device: Device): Promise<string | undefined> {
  const nodes = [node("MatMul", ["x", "x"], "square"), node("Relu", ["square"], "y")];
  const graph = field(7, ...nodes, field(11, field(1, "x")), field(12, field(1, "y")));
  const opset17 = field(8, Buffer.of(2 << 3, 17));
  try {
    const session = await InferenceSession.create(Buffer.concat([graph, opset17]), { device });
    const x = new OnnxTensor("float32", [1, -2, 3, 4], [2, 2]);
    const { y } = await session.run({ x }).finally(() => session.release());
    return `${y.data}` === "0,0,15,10" ? undefined : `it gave ${y.data} for 0,0,15,10`;
  } catch (error) {
    return messageOf(error);
  }
}
