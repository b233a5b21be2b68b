// Candidates run on tensors of the tuner's own, which lie in memory as the caller's do.
import { type DType, encodeValues, isFloat, sizeOf } from "../../core/dtypes.js";
import type { Placed } from "../../core/overlap.js";
import { spanOf } from "../../core/shapes.js";
import type { Device } from "../device.js";
import { DeviceBuffer } from "../memory/buffer.js";
import type { Resource } from "../memory/resource.js";
import { Storage } from "../memory/storage.js";
import { MAX_ALIGNMENT } from "../plan/view.js";
import { Tensor } from "../tensor.js";

/** An argument of a call that was captured. Its handle may have been disposed since. */
export interface Original {
  readonly resource: Resource;
  readonly storage: Storage;
  /** False for the result of an earlier call of the capture, which never ran. */
  readonly hasValues: boolean;
}

/** A prime, so that no two rows of a usual size are alike. */
const PERIOD = 65521;

/** Vectors are positive, since they may be variances. */
function noise(dtype: DType, count: number, isPositive: boolean, seed: number): Uint8Array {
  let state = Math.imul(seed + 1, 0x9e3779b1);
  const values = Float32Array.from({ length: Math.min(count, PERIOD) }, () => {
    state = (Math.imul(state, 1664525) + 1013904223) | 0;
    return isPositive ? 1 + state / 2 ** 32 : state / 2 ** 31;
  });
  return Buffer.alloc(count * sizeOf(dtype), encodeValues(values, dtype));
}

/**
 * Floats are random: the caller's may be zeros or NaN, on which a wrong kernel passes. Indices, masks and quantized
 * blocks mean something, so they are copied.
 */
function contentsOf(
  device: Device,
  tensor: Tensor,
  { storage, hasValues }: Original,
  seed: number,
): [Uint8Array, Placed] {
  const { dtype, shape, strides } = tensor;
  if (isFloat(dtype)) {
    const offset = tensor.offset % MAX_ALIGNMENT;
    const count = shape.includes(0) ? 0 : offset + spanOf(tensor);
    return [noise(dtype, count, shape.length <= 1, seed), { shape, strides, offset }];
  }
  const { allocation } = storage;
  return [
    hasValues ? device.backend.readSync(allocation, 0, allocation.bytes) : new Uint8Array(allocation.bytes),
    tensor,
  ];
}

/** One set of arguments for a call. Each has memory of its own, even where the caller works in place. */
export class StandIns {
  readonly args: Resource[] = [];
  /** The initial contents of the arguments that are outputs. */
  private readonly initial = new Map<Storage, Uint8Array>();

  fill(device: Device, originals: readonly Original[], outputSlots: readonly number[]): void {
    for (const [slot, original] of originals.entries()) {
      const { resource } = original;
      if (!(resource instanceof Tensor)) {
        this.args.push(new DeviceBuffer(device, original.storage.allocation.bytes));
        continue;
      }
      const [bytes, placed] = contentsOf(device, resource, original, slot);
      const storage = new Storage(device.backend, bytes.length);
      this.args.push(new Tensor(device, storage, resource.dtype, placed));
      device.backend.write(storage.allocation, 0, bytes);
      if (outputSlots.includes(slot)) this.initial.set(storage, bytes);
    }
  }

  /** Wipes out what an earlier candidate left in `results`, so that one that fails to store cannot pass. */
  reset(results: readonly Tensor[]): void {
    for (const { device, storage } of results) {
      const { allocation } = storage;
      device.backend.write(allocation, 0, this.initial.get(storage) ?? new Uint8Array(allocation.bytes).fill(0xff));
    }
  }

  dispose(): void {
    for (const resource of this.args) resource.dispose();
  }
}
