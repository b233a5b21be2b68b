// Moves feeds to the device and results back. Any object with a `type`, `dims` and `data` is a tensor here, so that
// onnxruntime's own work too.
import { encodeValues } from "../core/dtypes.js";
import { blame, fail, show } from "../core/errors.js";
import { product } from "../core/integers.js";
import { type Shape, sameShape, showShape } from "../core/shapes.js";
import { copy } from "../ops/elementwise/copy.js";
import type { Device } from "../runtime/device.js";
import { checkResident } from "../runtime/memory/resource.js";
import { Tensor } from "../runtime/tensor.js";
import { bytesOf, dtypeOf, type ElementType, narrow, widen } from "./element-types.js";
import type { ValueInfo } from "./model.js";
import { Operand, Sequence } from "./operand.js";
import { OnnxTensor, readData } from "./tensor.js";
import { checkArray, checkDims, nameOfType, typeNamed, viewAs } from "./tensor-types.js";

/** A caller's tensor, once it has been checked. */
export interface Given {
  readonly type: ElementType;
  readonly shape: Shape;
  readonly contents: Uint8Array | Tensor;
}

function checkTensor(value: unknown, device: Device): Given {
  const tensor = value as OnnxTensor;
  if (typeof tensor?.type !== "string") {
    const advice = value instanceof Tensor ? "; wrap it with Tensor.fromGpuBuffer" : "";
    fail("INVALID_ARGUMENT", `it must be a Tensor of warpsmith/onnx or onnxruntime, got ${show(value)}${advice}`);
  }
  const { type } = typeNamed(tensor.type);
  const { location = "cpu" } = tensor;
  if (location === "none") fail("DISPOSED", "it has been disposed");
  if (location === "cpu" || location === "cpu-pinned") {
    const data = checkArray(tensor.type, tensor.data);
    return { type, shape: checkDims(tensor.type, data, tensor.dims), contents: bytesOf(data) };
  }
  const contents: unknown = location === "gpu-buffer" && tensor.gpuBuffer;
  if (!(contents instanceof Tensor))
    return fail("UNSUPPORTED", "it is on another runtime's device; await its getData()");
  checkResident("it", contents, device);
  return { type, shape: contents.shape, contents };
}

/** `role` is `"input"` or `"fetch"`. Like onnxruntime, it lets axes of one name have different sizes. */
export function checkGiven(role: string, declared: ValueInfo, value: unknown, device: Device): Given {
  try {
    const given = checkTensor(value, device);
    const { type = given.type, shape = given.shape } = declared;
    if (given.type !== type) fail("INVALID_ARGUMENT", `it must be ${nameOfType(type)}, got ${nameOfType(given.type)}`);
    if (shape.length === given.shape.length && shape.every((it, i) => typeof it === "string" || it === given.shape[i]))
      return given;
    const wanted = shape.map((size) => (size === "" ? "?" : size)).join(", ");
    return fail("INVALID_SHAPE", `it must have the shape [${wanted}], got ${showShape(given.shape)}`);
  } catch (error) {
    return blame(`the ${role} ${show(declared.name)}`, error);
  }
}

/** The caller owns the result, and `given` may then be changed on the host, or disposed. */
export function upload({ type, shape, contents }: Given, device: Device): Operand {
  if (contents instanceof Tensor) return Operand.of(contents.viewAt(contents), type);
  const bytes = widen(type, contents, product(shape));
  return Operand.of(device.tensorFromBytes(bytes, { shape, dtype: dtypeOf(type) }), type);
}

/** onnxruntime's name for the type of a result. */
export function resultTypeOf(result: Operand): OnnxTensor.Type {
  const name = result instanceof Sequence ? undefined : nameOfType(result.type);
  const what = result instanceof Sequence ? "sequences" : result.type;
  return (name ?? fail("UNSUPPORTED", `outputs of ${what} are not supported`)) as OnnxTensor.Type;
}

export async function download(result: Operand): Promise<OnnxTensor> {
  const { type, shape, values } = result;
  const name = resultTypeOf(result);
  const data = values
    ? viewAs(name, narrow(type, encodeValues(values, dtypeOf(type))))
    : await readData(result.tensor, name);
  return new OnnxTensor(name, data as OnnxTensor.DataType, shape);
}

/** Writes a result into a tensor that the caller made for it. */
export async function fill({ type, shape, contents }: Given, result: Operand, name: string): Promise<void> {
  const got = `${resultTypeOf(result)}${showShape(result.shape)}`;
  if (type !== result.type || !sameShape(shape, result.shape))
    fail(
      "INVALID_SHAPE",
      `the output ${show(name)} is ${got}, but its fetch is ${nameOfType(type)}${showShape(shape)}`,
    );
  if (contents instanceof Tensor) {
    copy(result.tensor, { out: contents });
    return;
  }
  const bytes = narrow(type, await result.tensor.readBytes());
  if (contents.length !== bytes.length) fail("DISPOSED", `the fetch ${show(name)} lost its memory during the run`);
  contents.set(bytes);
}
