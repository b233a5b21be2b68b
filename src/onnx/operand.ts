// A value of an ONNX graph. Shapes and the arithmetic on them stay on the host; everything else is a tensor.
import { type ArrayOf, type DType, decodeValues, encodeValues, type Values } from "../core/dtypes.js";
import { fail } from "../core/errors.js";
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

  /** The tensors that it has so far. Unlike `tensor`, this makes none. */
  get tensors(): readonly Tensor[] {
    return typeof this.#tensor === "function" ? [] : [this.#tensor];
  }

  get rank(): number {
    return this.shape.length;
  }

  get count(): number {
    return product(this.shape);
  }
}

/** A list of tensors. The host always knows its length. */
export class Sequence extends Operand {
  constructor(
    type: ElementType,
    readonly items: readonly Operand[],
  ) {
    super(type, [items.length], () => fail("INVALID_FILE", "an input is a sequence, where a tensor is needed"));
  }

  override get tensors(): readonly Tensor[] {
    return this.items.flatMap(({ tensors }) => tensors);
  }
}

/** Applies `map` to an operand, or to each item of a sequence. */
export function mapItems(operand: Operand, map: (item: Operand) => Operand): Operand {
  return operand instanceof Sequence ? new Sequence(operand.type, operand.items.map(map)) : map(operand);
}

/** The same value for another owner, who may dispose it. No elements are copied on the device. */
export function share(device: Device, operand: Operand): Operand {
  return mapItems(operand, (item) => {
    const { type, shape, values } = item;
    return values ? Operand.onHost(device, type, shape, values) : Operand.of(item.tensor.viewAt(item.tensor), type);
  });
}

/** Makes the host forget the elements. What the host knows is part of a signature, so data must not stay there. */
export function toDevice(operand: Operand): Operand {
  return mapItems(operand, (item) => (item.values ? Operand.of(item.tensor, item.type) : item));
}

export function disposeAll(operands: readonly Operand[]): void {
  for (const { tensors } of operands) for (const tensor of tensors) tensor.dispose();
}

/** Thrown by a node that needs elements which only the device has. The interpreter fetches them and tries again. */
export class ValuesNeeded {
  constructor(readonly operand: Operand) {}
}
