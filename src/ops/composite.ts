// For public functions that only call operators. A trace records those calls, so a graph can fold and fuse them.
import type { DType } from "../core/dtypes.js";
import { product } from "../core/integers.js";
import { reshapeStrides, type Shape, sameShape } from "../core/shapes.js";
import type { Device } from "../runtime/device.js";
import { checkResident } from "../runtime/memory/resource.js";
import { viewOf } from "../runtime/operator/call.js";
import type { View } from "../runtime/plan/view.js";
import { Tensor } from "../runtime/tensor.js";
import { copy } from "./elementwise/copy.js";

/** Applies one of the operators' checks, which take views, to a tensor. It must be on the device of `first`. */
export function checkTensor(
  name: string,
  value: unknown,
  check: (name: string, value: unknown) => View,
  first?: Tensor,
): Tensor {
  check(name, value instanceof Tensor ? viewOf(value, 0) : value);
  const tensor = value as Tensor;
  checkResident(name, tensor, (first ?? tensor).device);
  return tensor;
}

/** A view where one can show `shape`, and else a copy. `shape` has no −1. */
export function reshape(x: Tensor, shape: Shape): Tensor {
  if (sameShape(x.shape, shape)) return x;
  const needsCopy = product(shape) === product(x.shape) && !reshapeStrides(x, shape);
  return (needsCopy ? copy(x, { layout: "contiguous" }) : x).reshape(shape);
}

/** Converts only if the dtype differs. */
export function cast(x: Tensor, dtype: DType): Tensor {
  return x.dtype === dtype ? x : copy(x, { dtype });
}

/** `first`, `first + step` and so on, in row-major order. */
export function iota(device: Device, shape: Shape, dtype: DType, first = 0, step = 1): Tensor {
  const values = new (dtype === "i32" ? Int32Array : Float64Array)(product(shape));
  for (let i = 0; i < values.length; i++) values[i] = first + i * step;
  return device.tensor(values, { shape, dtype });
}
