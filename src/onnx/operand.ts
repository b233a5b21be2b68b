// A value of an ONNX graph. Shapes and the arithmetic on them stay on the host; everything else is a tensor.
import { type ArrayOf, type DType, decodeValues, encodeValues, type Values } from "../core/dtypes.js";
import { product } from "../core/integers.js";
import type { Shape } from "../core/shapes.js";
import type { Device } from "../runtime/device.js";
import type { Tensor } from "../runtime/tensor.js";
import { dtypeOf, type ElementType } from "./element-types.js";

/** Elements in row-major order, as a read of the tensor would give them. */
export type HostValues = ArrayOf<DType>;

/** The host computes with no more elements than this. It covers shapes, axes, pads and scales. */
export const MAX_HOST_ELEMENTS = 64;

export class Operand {
  #tensor: Tensor | (() => Tensor);

  constructor(
    readonly type: ElementType,
    readonly shape: Shape,
    tensor: Tensor | (() => Tensor),
    /** Present if the host knows the elements without asking the device. */
    readonly values?: HostValues,
    /** Whether it is one of the model's constants, which are the same in every run. */
    readonly isConstant = false,
  ) {
    this.#tensor = tensor;
  }

  static of(tensor: Tensor, type = tensor.dtype as ElementType): Operand {
    return new Operand(type, tensor.shape, tensor);
  }

  /** `values` are rounded to the type. They reach the device only if a node asks for `tensor`. */
  static onHost(device: Device, type: ElementType, shape: Shape, values: Values): Operand {
    const dtype = dtypeOf(type);
    const bytes = encodeValues(values, dtype);
    return new Operand(type, shape, () => device.tensorFromBytes(bytes, { shape, dtype }), decodeValues(bytes, dtype));
  }

  get tensor(): Tensor {
    if (typeof this.#tensor === "function") this.#tensor = this.#tensor();
    return this.#tensor;
  }

  get rank(): number {
    return this.shape.length;
  }

  get count(): number {
    return product(this.shape);
  }
}

/** Thrown by a node that needs elements which only the device has. The interpreter fetches them and tries again. */
export class ValuesNeeded {
  constructor(readonly operand: Operand) {}
}
