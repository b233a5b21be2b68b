// The operations that make a tensor from nothing. Their arguments are a device, a checked spec, and any contents.
import { sizeOf } from "../../core/dtypes.js";
import { product } from "../../core/integers.js";
import { denseStrides } from "../../core/shapes.js";
import type { Device } from "../device.js";
import { type Allocator, Storage } from "../memory/storage.js";
import { Tensor } from "../tensor.js";
import type { TensorSpec } from "../tensor-spec.js";
import type { Operation } from "./dispatch.js";

type Spec = Required<TensorSpec>;
type Arguments = readonly [device: Device, spec: Spec, contents: Uint8Array];

function allocate(device: Device, spec: Spec, allocator: Allocator = device.backend): Tensor {
  const { shape, dtype, layout } = spec;
  device.checkOpen();
  const storage = new Storage(allocator, product(shape) * sizeOf(dtype));
  storage.allocation.holds = spec;
  return new Tensor(device, storage, dtype, { shape, strides: denseStrides(shape, layout), offset: 0 });
}

function defineCreation(name: string, make: (...args: Arguments) => Tensor): Operation {
  return {
    name,
    run: (args) => make(...(args as Arguments)),
    effects(args, placeholder) {
      const [device, { shape, dtype, layout }] = args as Arguments;
      return { result: placeholder(device, { dtype, shape, strides: denseStrides(shape, layout) }), written: [] };
    },
  };
}

function fill(...[device, spec, contents]: Arguments): Tensor {
  const tensor = allocate(device, spec);
  tensor.writeBytes(contents);
  device.kernels.capture?.addConstant(tensor.storage);
  return tensor;
}

export const TENSOR = defineCreation("tensor", fill);
export const TENSOR_FROM_BYTES = defineCreation("tensorFromBytes", fill);
export const EMPTY = defineCreation("empty", (device, spec) => allocate(device, spec));

export const ZEROS = defineCreation("zeros", (device, spec) => {
  const { backend } = device;
  const { capture } = device.kernels;
  const tensor = allocate(device, spec, capture?.memory);
  const { allocation } = tensor.storage;
  if (capture) {
    capture.use(tensor.storage, true);
    capture.add({ run: () => backend.zero(allocation) });
  } else backend.zero(allocation);
  return tensor;
});
