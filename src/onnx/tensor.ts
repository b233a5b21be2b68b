// onnxruntime's tensor: elements on the host or on a device, with a type and a shape.
import { blame, fail, show, within } from "../core/errors.js";
import { product } from "../core/integers.js";
import { checkShape, sameShape, showShape } from "../core/shapes.js";
import { Tensor } from "../runtime/tensor.js";
import { dtypeOf, type ElementType, narrow } from "./element-types.js";
import { checkArray, checkDims, impliedType, nameOfType, typeNamed, viewAs } from "./tensor-types.js";

export declare namespace OnnxTensor {
  /** Where Node has `Float16Array`, the data of `float16` is one. Elements of 4 bits come two to a byte. */
  interface DataTypeMap {
    float32: Float32Array;
    float64: Float64Array;
    float16: Uint16Array;
    int8: Int8Array;
    uint8: Uint8Array;
    int16: Int16Array;
    uint16: Uint16Array;
    int32: Int32Array;
    uint32: Uint32Array;
    int64: BigInt64Array;
    uint64: BigUint64Array;
    int4: Int8Array;
    uint4: Uint8Array;
    bool: Uint8Array;
    string: string[];
  }
  type Type = keyof DataTypeMap;
  type ElementTypeMap = {
    [T in Type]: T extends "bool" ? boolean : DataTypeMap[T][number];
  };
  type DataType = DataTypeMap[Type];
  type ElementType = ElementTypeMap[Type];
  /** `"gpu-buffer"` is the session's device, of any kind. `"none"` is that of a disposed tensor. */
  type DataLocation = "none" | "cpu" | "cpu-pinned" | "gpu-buffer";
}

export interface TypedTensor<T extends OnnxTensor.Type> {
  readonly type: T;
  readonly dims: readonly number[];
  /** The number of elements. */
  readonly size: number;
  readonly location: OnnxTensor.DataLocation;
  /** The elements of a tensor on the host, in row-major order. */
  readonly data: OnnxTensor.DataTypeMap[T];
  /** The Warpsmith tensor that holds the elements on a device. It is disposed with this one. */
  readonly gpuBuffer: Tensor;
  /** The elements, from wherever they are. The tensor is then on the host, and `releaseData` frees the device's copy. */
  getData(releaseData?: boolean): Promise<OnnxTensor.DataTypeMap[T]>;
  /** The same elements, and the same memory, in another shape. */
  reshape(dims: readonly number[]): TypedTensor<T>;
  dispose(): void;
  [Symbol.dispose](): void;
}

export interface OnnxTensor extends TypedTensor<OnnxTensor.Type> {}
export type OnnxValue = OnnxTensor;

type Dims = readonly number[];
type Plain = readonly number[] | readonly bigint[] | readonly boolean[] | readonly string[] | Uint8ClampedArray;
type Implied = Exclude<OnnxTensor.Type, "float16" | "bool" | "int4" | "uint4" | "string">;

export interface TensorConstructor {
  new <T extends OnnxTensor.Type>(type: T, data: OnnxTensor.DataTypeMap[T] | Plain, dims?: Dims): TypedTensor<T>;
  new (data: readonly boolean[], dims?: Dims): TypedTensor<"bool">;
  new (data: readonly string[], dims?: Dims): TypedTensor<"string">;
  new (data: Uint8ClampedArray, dims?: Dims): TypedTensor<"uint8">;
  new <D extends OnnxTensor.DataType>(
    data: D,
    dims?: Dims,
  ): TypedTensor<{ [T in Implied]: D extends OnnxTensor.DataTypeMap[T] ? T : never }[Implied]>;
  new (type: OnnxTensor.Type, data: OnnxTensor.DataType | Plain, dims?: Dims): OnnxTensor;
  /** A feed or a fetch that is a Warpsmith tensor, which it borrows. `dispose` is called when the result is disposed. */
  fromGpuBuffer<T extends OnnxTensor.Type>(
    tensor: Tensor,
    options?: { readonly dataType?: T; readonly dims?: Dims; dispose?(): void },
  ): TypedTensor<T>;
  fromPinnedBuffer<T extends OnnxTensor.Type>(type: T, data: OnnxTensor.DataTypeMap[T], dims?: Dims): TypedTensor<T>;
}

function dataOf(name: string, given: unknown): OnnxTensor.DataType {
  if (name === "string")
    return Array.isArray(given) ? given : fail("INVALID_ARGUMENT", `strings must be in an array, got ${show(given)}`);
  const { Data } = typeNamed(name);
  if (!Array.isArray(given)) {
    const data = checkArray(name, given);
    return (data instanceof Data ? data : viewAs(name, data)) as OnnxTensor.DataType;
  }
  if (name.endsWith("int4") || (name === "float16" && Data === Uint16Array))
    fail("INVALID_ARGUMENT", `the data of ${name} must be its bits in a ${Data.name}, got an array`);
  const isWide = name.endsWith("int64");
  const convert = (item: number): number | bigint => {
    const isNumeric = typeof item === "number" || typeof item === "bigint" || typeof item === "boolean";
    if (!isNumeric || (isWide && !Number.isInteger(Number(item))))
      fail("INVALID_ARGUMENT", `${name} cannot hold ${show(item)}`);
    return isWide ? BigInt(item) : Number(item);
  };
  return (Data as Float32ArrayConstructor).from(given, convert as (item: number) => number);
}

/** The elements of a tensor on a device, as onnxruntime has them on the host. */
export async function readData(tensor: Tensor, name: OnnxTensor.Type): Promise<OnnxTensor.DataType> {
  return viewAs(name, narrow(typeNamed(name).type, await tensor.readBytes())) as OnnxTensor.DataType;
}

/** The constructor's argument for a tensor on a device. */
class Resident {
  constructor(
    readonly tensor: Tensor,
    readonly release: () => void,
  ) {}
}

class Implementation implements OnnxTensor {
  readonly type: OnnxTensor.Type;
  readonly dims: Dims;
  readonly size: number;
  // These two are plain fields, as in onnxruntime, so that logging shows them and a message to a worker carries them.
  private dataLocation: OnnxTensor.DataLocation = "cpu";
  private cpuData: OnnxTensor.DataType | undefined;
  #resident: Resident | undefined;

  constructor(...args: unknown[]) {
    try {
      const [type, given, dims] = typeof args[0] === "string" ? args : [impliedType(args[0]), ...args];
      this.type = type as OnnxTensor.Type;
      if (given instanceof Resident) {
        this.#resident = given;
        this.dataLocation = "gpu-buffer";
        this.dims = [...given.tensor.shape];
      } else {
        this.cpuData = dataOf(this.type, given);
        this.dims = checkDims(this.type, this.cpuData, dims === undefined ? [this.cpuData.length] : dims);
      }
      this.size = product(this.dims);
    } catch (error) {
      blame("new Tensor", error);
    }
  }

  static fromGpuBuffer(tensor: Tensor, options?: { dataType?: string; dims?: Dims; dispose?(): void }): OnnxTensor {
    return within("fromGpuBuffer", () => {
      if (!(tensor instanceof Tensor)) fail("INVALID_ARGUMENT", `it takes a Warpsmith tensor, got ${show(tensor)}`);
      const name = options?.dataType ?? nameOfType(tensor.dtype as ElementType);
      if (!name || dtypeOf(typeNamed(name).type) !== tensor.dtype)
        fail("INVALID_ARGUMENT", `${tensor} cannot hold ${name ?? "any of onnxruntime's types"}`);
      const dims = checkShape("dims", options?.dims ?? tensor.shape);
      const view = sameShape(dims, tensor.shape) ? tensor : tensor.device.unscoped(() => tensor.reshape(dims));
      return onDevice(name, view, () => {
        if (view !== tensor) view.dispose();
        options?.dispose?.();
      });
    });
  }

  static fromPinnedBuffer(type: string, data: unknown, dims?: Dims): OnnxTensor {
    const tensor = new Implementation(type, data, dims);
    tensor.dataLocation = "cpu-pinned";
    return tensor;
  }

  get location(): OnnxTensor.DataLocation {
    return this.dataLocation;
  }

  get data(): OnnxTensor.DataType {
    return this.cpuData ?? this.refuse("data", "on a device; await getData()");
  }

  get gpuBuffer(): Tensor {
    return this.#resident?.tensor ?? this.refuse("gpuBuffer", "on the host");
  }

  async getData(releaseData = false): Promise<OnnxTensor.DataType> {
    const data = this.cpuData ?? (await readData(this.gpuBuffer, this.type));
    if (this.dataLocation === "gpu-buffer") {
      this.cpuData = data;
      this.dataLocation = "cpu";
    }
    if (releaseData) this.leaveDevice();
    return data;
  }

  reshape(dims: Dims): OnnxTensor {
    if (this.dataLocation !== "gpu-buffer") return new Implementation(this.type, this.data, dims);
    return Implementation.fromGpuBuffer(this.gpuBuffer, { dataType: this.type, dims });
  }

  dispose(): void {
    this.cpuData = undefined;
    this.dataLocation = "none";
    this.leaveDevice();
  }

  [Symbol.dispose](): void {
    this.dispose();
  }

  private leaveDevice(): void {
    const resident = this.#resident;
    this.#resident = undefined;
    resident?.release();
  }

  private refuse(field: string, where: string): never {
    const label = `${field}: the tensor ${this.type}${showShape(this.dims)}`;
    if (this.dataLocation === "none") fail("DISPOSED", `${label} has been disposed`);
    return fail("INVALID_ARGUMENT", `${label} is ${where}`);
  }
}

Object.defineProperty(Implementation, "name", { value: "Tensor" });

/** @internal `release` is called once, when the result lets go of `tensor`. */
export function onDevice(type: string, tensor: Tensor, release: () => void): OnnxTensor {
  return new Implementation(type, new Resident(tensor, release));
}

/**
 * A feed or a result of a session.
 *
 * @example
 * const ids = new Tensor("int64", [101, 7592, 102], [1, 3]);
 */
export const OnnxTensor = Implementation as TensorConstructor;
