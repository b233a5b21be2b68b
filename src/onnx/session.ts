import { readFile } from "node:fs/promises";
import { encodeValues } from "../core/dtypes.js";
import { fail } from "../core/errors.js";
import type { Device } from "../runtime/device.js";
import { openDevice } from "../runtime/open-device.js";
import { Attributes } from "./attributes.js";
import { dtypeOf } from "./element-types.js";
import { readModel } from "./file/read.js";
import { Interpreter } from "./interpreter.js";
import { Operand } from "./operand.js";
import { translationOf } from "./operators/index.js";
import { Store } from "./store.js";
import { OnnxTensor, TENSOR_TYPES, type TensorType } from "./tensor.js";

function upload(device: Device, { type: name, data, dims }: OnnxTensor): Operand {
  const [type] = TENSOR_TYPES[name];
  const dtype = dtypeOf(type);
  const bytes =
    dtype === "i32" ? encodeValues(data, dtype) : new Uint8Array(data.buffer, data.byteOffset, data.byteLength);
  return Operand.of(device.tensorFromBytes(bytes, { shape: dims, dtype }), type);
}

async function download({ type, shape, tensor }: Operand): Promise<OnnxTensor> {
  const name = (Object.keys(TENSOR_TYPES) as TensorType[]).find((it) => TENSOR_TYPES[it][0] === type);
  const Data = TENSOR_TYPES[name ?? fail("UNSUPPORTED", `outputs of ${type} are not supported`)][1];
  const { buffer } = Uint8Array.from(await tensor.readBytes());
  tensor.dispose();
  const data = tensor.dtype === "i32" ? (Data as Int32ArrayConstructor).from(new Int32Array(buffer)) : new Data(buffer);
  return new OnnxTensor(name as TensorType, data, shape);
}

export class InferenceSession {
  private constructor(private readonly interpreter: Interpreter) {}

  static async create(source: string | Uint8Array, options: { device?: Device } = {}): Promise<InferenceSession> {
    const { graph } = await readModel(typeof source === "string" ? await readFile(source) : source);
    for (const node of graph.nodes) {
      const { attributes = [], check } = translationOf(node);
      for (const name of node.attributes.keys())
        if (!attributes.includes(name)) fail("UNSUPPORTED", `${node.operator}: the attribute ${name} is not supported`);
      check?.(new Attributes(node));
    }
    return new InferenceSession(new Interpreter(graph, new Store(options.device ?? openDevice())));
  }

  get inputNames(): string[] {
    return this.interpreter.inputs.map(({ name }) => name);
  }

  get outputNames(): string[] {
    return this.interpreter.outputs.map(({ name }) => name);
  }

  async run(feeds: Readonly<Record<string, OnnxTensor>>): Promise<Record<string, OnnxTensor>> {
    const { interpreter } = this;
    const inputs = this.inputNames.map((name) => upload(interpreter.store.device, feeds[name]));
    try {
      const outputs = await Promise.all((await interpreter.run(inputs, new Map())).map(download));
      return Object.fromEntries(this.outputNames.map((name, i) => [name, outputs[i]]));
    } finally {
      for (const { tensor } of inputs) tensor.dispose();
    }
  }

  async release(): Promise<void> {
    this.interpreter.store.dispose();
  }
}
