// What a session keeps on its device: the model's constants, and the functions compiled from its graphs.
import { setImmediate } from "node:timers/promises";
import { remember } from "../core/collections.js";
import { decodeValues } from "../core/dtypes.js";
import { product } from "../core/integers.js";
import { Compiler } from "../graph/compiler.js";
import { leavesOf } from "../graph/tree.js";
import type { Device } from "../runtime/device.js";
import { recording } from "../runtime/operator/dispatch.js";
import { Tensor } from "../runtime/tensor.js";
import { dtypeOf } from "./element-types.js";
import type { ExternalData } from "./file/external.js";
import type { ExternalTensor, Initializer, OnnxModel, StoredTensor } from "./model.js";
import { type HostValues, MAX_HOST_ELEMENTS, Operand } from "./operand.js";
import { capturedBy } from "./schedule.js";

/** Loading lets the event loop turn after it has copied this much. */
const BYTES_PER_TURN = 16 * 2 ** 20;

export class Store {
  readonly compiler = new Compiler();
  readonly constants = new Map<string, Operand>();
  private readonly owned = new Set<Tensor>();
  private readonly storages = new WeakSet<Tensor["storage"]>();
  private readonly made = new Map<object, unknown>();

  constructor(readonly device: Device) {}

  /** Takes the constants that the model uses. None of them keeps the file's bytes alive. */
  async load({ graph, constants }: OnnxModel, external: ExternalData): Promise<void> {
    // Each call of a function has its own name for the function's constants.
    const loaded = new Map<Initializer, Operand>();
    let copied = 0;
    for (const name of capturedBy(graph)) {
      const it = constants.get(name) as Initializer;
      if (!loaded.has(it)) {
        loaded.set(it, "bytes" in it ? this.constant(it) : await this.stream(it, external));
        copied += "bytes" in it ? it.bytes.length : 0;
      }
      this.constants.set(name, loaded.get(it) as Operand);
      if (copied > BYTES_PER_TURN) copied = await setImmediate(0);
    }
  }

  /** A small constant stays on the host until a node needs it as a tensor. */
  constant({ type, shape, bytes }: StoredTensor): Operand {
    if (product(shape) > MAX_HOST_ELEMENTS)
      return new Operand(type, shape, this.upload(type, shape, bytes), undefined, true);
    const copy = new Uint8Array(bytes);
    return new Operand(type, shape, this.upload.bind(this, type, shape, copy), decodeValues(copy, dtypeOf(type)), true);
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

  /** Whether it holds the memory that a tensor is a view of. */
  backs({ storage }: Tensor): boolean {
    return this.storages.has(storage);
  }

  dispose(): void {
    this.compiler.dispose();
    for (const tensor of this.owned) tensor.dispose();
    this.owned.clear();
    this.made.clear();
    this.constants.clear();
  }

  private async stream(stored: ExternalTensor, external: ExternalData): Promise<Operand> {
    const { type, shape } = stored;
    if (product(shape) <= MAX_HOST_ELEMENTS) return this.constant(await external.read(stored));
    const { device } = this;
    // The memory is taken at the first piece, once the file is known to hold the tensor.
    const operand = new Operand(type, shape, this.allocate.bind(this, type, shape), undefined, true);
    let written = 0;
    await external.stream(stored, (piece) => {
      device.backend.write(operand.tensor.storage.allocation, written, piece);
      written += piece.length;
    });
    return operand;
  }

  private allocate(type: StoredTensor["type"], shape: StoredTensor["shape"]): Tensor {
    return this.keep(() => this.device.empty({ shape, dtype: dtypeOf(type) }));
  }

  private upload(type: StoredTensor["type"], shape: StoredTensor["shape"], bytes: Uint8Array): Tensor {
    return this.keep(() => this.device.tensorFromBytes(bytes, { shape, dtype: dtypeOf(type) }));
  }

  private keep<T>(make: () => T): T {
    const { device } = this;
    const result = device.unscoped(() => device.scope(make));
    for (const leaf of leavesOf(result)) {
      if (!(leaf instanceof Tensor)) continue;
      this.owned.add(leaf);
      this.storages.add(leaf.storage);
    }
    return result;
  }
}
