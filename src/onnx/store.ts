// What a session keeps on its device: the model's constants, and the functions compiled from its graphs.
import { remember } from "../core/collections.js";
import { decodeValues } from "../core/dtypes.js";
import { product } from "../core/integers.js";
import { Compiler } from "../graph/compiler.js";
import { leavesOf } from "../graph/tree.js";
import type { Device } from "../runtime/device.js";
import { recording } from "../runtime/operator/dispatch.js";
import { Tensor } from "../runtime/tensor.js";
import { dtypeOf } from "./element-types.js";
import type { StoredTensor } from "./model.js";
import { type HostValues, MAX_HOST_ELEMENTS, Operand } from "./operand.js";

export class Store {
  readonly compiler = new Compiler();
  private readonly owned = new Set<Tensor>();
  private readonly made = new Map<object, unknown>();

  constructor(readonly device: Device) {}

  /** A small constant stays on the host until a node needs it as a tensor. A large one keeps none of the file alive. */
  constant({ type, shape, bytes }: StoredTensor): Operand {
    const dtype = dtypeOf(type);
    if (product(shape) > MAX_HOST_ELEMENTS)
      return new Operand(type, shape, this.upload(type, shape, bytes), undefined, true);
    const copy = Uint8Array.from(bytes);
    return new Operand(type, shape, this.upload.bind(this, type, shape, copy), decodeValues(copy, dtype), true);
  }

  valuesOf(constant: Operand): HostValues {
    return remember(this.made, constant, () => recording(undefined, () => constant.tensor.peek())) as HostValues;
  }

  once<T>(key: object, make: () => T): T {
    return remember(this.made, key, () => this.keep(make)) as T;
  }

  owns(tensor: Tensor): boolean {
    return this.owned.has(tensor);
  }

  dispose(): void {
    this.compiler.dispose();
    for (const tensor of this.owned) tensor.dispose();
    this.owned.clear();
    this.made.clear();
  }

  private upload(type: StoredTensor["type"], shape: StoredTensor["shape"], bytes: Uint8Array): Tensor {
    return this.keep(() => this.device.tensorFromBytes(bytes, { shape, dtype: dtypeOf(type) }));
  }

  private keep<T>(make: () => T): T {
    const { device } = this;
    const result = device.unscoped(() => device.scope(make));
    for (const leaf of leavesOf(result)) if (leaf instanceof Tensor) this.owned.add(leaf);
    return result;
  }
}
