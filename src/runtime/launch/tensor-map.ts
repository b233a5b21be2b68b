import { checkOptions } from "../../core/check.js";
import { checkDType } from "../../core/dtypes.js";
import { fail, show } from "../../core/errors.js";
import {
  checkTensorMap,
  type Swizzle,
  spanBytes,
  TENSOR_MAP_BYTES,
  type TensorMapLayout,
  TMA_ALIGNMENT,
} from "../../core/tensor-map.js";
import type { Device } from "../device.js";
import type { DeviceBuffer } from "../memory/buffer.js";
import { checkResident, Resource } from "../memory/resource.js";
import type { Tensor } from "../tensor.js";

export interface TensorMapOptions extends Omit<TensorMapLayout, "swizzle"> {
  /** The map starts at its first byte. */
  readonly buffer: DeviceBuffer | Tensor;
  /** Default 0. */
  readonly swizzle?: Swizzle;
}

/** A `CUtensorMap`, to pass to a raw kernel. It is of use for as long as its buffer lives. */
export class TensorMap {
  /** @internal */
  readonly buffer: DeviceBuffer | Tensor;
  /** @internal */
  readonly bytes = new Uint8Array(TENSOR_MAP_BYTES);

  /** @internal */
  constructor(device: Device, options: TensorMapOptions) {
    const known = ["buffer", "dtype", "dims", "strideBytes", "box", "swizzle", "im2col"] as const;
    const { buffer, dtype, swizzle = 0, ...rest } = checkOptions("options", options, known);
    if (rest.im2col !== undefined) checkOptions("im2col", rest.im2col, ["lower", "upper", "strides"]);
    const layout = checkTensorMap({ ...rest, swizzle, dtype: checkDType("dtype", dtype) });
    if (!(buffer instanceof Resource))
      fail("INVALID_ARGUMENT", `buffer must be a buffer or tensor, got ${show(buffer)}`);
    checkResident("buffer", buffer, device);
    const { address } = buffer;
    const { allocation } = buffer.storage;
    const { backend } = device;
    if (address % TMA_ALIGNMENT !== 0)
      fail("INVALID_ARGUMENT", `buffer must start at a multiple of ${TMA_ALIGNMENT} bytes`);
    const room = allocation.address + allocation.bytes - address;
    if (spanBytes(layout) > room)
      fail("INVALID_SHAPE", `dims and strideBytes span ${spanBytes(layout)} bytes, but the buffer has ${room}`);
    const { name, hasTma } = backend.hardware.target;
    if (!hasTma && backend.kind !== "cpu")
      fail("UNSUPPORTED", `tensor maps need sm_90a or later, and the device is ${name}`);
    backend.encodeTensorMap(layout, address, this.bytes);
    this.buffer = buffer;
  }
}
