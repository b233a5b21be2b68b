// Operands as they pass into and out of a compiled function: trees of tensors and plain data.
import type { Shape } from "../core/shapes.js";
import type { Device } from "../runtime/device.js";
import { Tensor } from "../runtime/tensor.js";
import type { ElementType } from "./element-types.js";
import { type HostValues, Operand, Sequence } from "./operand.js";

/** Host values are plain data, and so part of the function's signature. */
export type Carried =
  | Tensor
  | { readonly type: ElementType; readonly tensor: Tensor }
  | { readonly type: ElementType; readonly shape: Shape; readonly values: (number | bigint)[] }
  | { readonly type: ElementType; readonly items: Carried[] };

export function carry(operand: Operand, values: HostValues | undefined = operand.values): Carried {
  const { type, shape } = operand;
  if (operand instanceof Sequence) return { type, items: operand.items.map((item) => carry(item)) };
  if (values) return { type, shape, values: [...values] };
  const { tensor } = operand;
  return tensor.dtype === type ? tensor : { type, tensor };
}

export function unload(device: Device, carried: Carried): Operand {
  if (carried instanceof Tensor) return Operand.of(carried);
  if ("tensor" in carried) return Operand.of(carried.tensor, carried.type);
  if ("values" in carried) return Operand.onHost(device, carried.type, carried.shape, carried.values);
  return new Sequence(
    carried.type,
    carried.items.map((item) => unload(device, item)),
  );
}
