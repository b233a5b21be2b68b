// Arithmetic on shapes. A small result whose inputs the host knows is computed here, and launches nothing.

import { decodeValues, encodeValues, isFloat } from "../../../core/dtypes.js";
import { fail } from "../../../core/errors.js";
import { product } from "../../../core/integers.js";
import { broadcastStrides, denseStrides, type Shape, type Strided } from "../../../core/shapes.js";
import type { Scalar } from "../../../ops/numeric.js";
import type { Call } from "../../call.js";
import { dtypeOf, type ElementType } from "../../element-types.js";
import { type HostValues, MAX_HOST_ELEMENTS, Operand } from "../../operand.js";

export type HostOperand = Operand & { readonly values: HostValues };

export const isOnHost = (operand: Operand): operand is HostOperand => operand.values !== undefined;
export const fitsHost = (shape: Shape): boolean => product(shape) <= MAX_HOST_ELEMENTS;

/** Storing in one of these wraps an integer. */
const INTEGER_ARRAYS = { i32: Int32Array, u32: Uint32Array, i8: Int8Array, u8: Uint8Array, bool: Uint8Array } as const;

function valuesOf(type: ElementType, count: number, at: (index: number) => Scalar): HostValues {
  const dtype = dtypeOf(type);
  if (dtype === "i64") {
    const values = new BigInt64Array(count);
    for (let i = 0; i < count; i++) values[i] = BigInt(at(i));
    return values;
  }
  if (isFloat(dtype)) {
    const exact = Array.from({ length: count }, (_, i) => at(i));
    return decodeValues(encodeValues(exact, dtype), dtype);
  }
  const values = new INTEGER_ARRAYS[dtype as keyof typeof INTEGER_ARRAYS](count);
  for (let i = 0; i < count; i++) {
    const value = at(i);
    values[i] = typeof value === "bigint" ? Number(BigInt.asIntN(32, value)) : value;
  }
  return values;
}

/** An operand from its elements in row-major order. Floats are rounded to the type, and integers wrap in its dtype. */
export function tabulate(call: Call, type: ElementType, shape: Shape, at: (index: number) => Scalar): Operand {
  const { device } = call;
  const values = valuesOf(type, product(shape), at);
  const upload = () => device.tensor(values, { shape, dtype: dtypeOf(type) });
  return new Operand(type, shape, upload, values.length <= MAX_HOST_ELEMENTS ? values : undefined);
}

export const scalar = (call: Call, type: ElementType, value: Scalar): Operand => tabulate(call, type, [], () => value);

/** Where a view's element with this row-major index lies. */
export function offsetOf({ shape, strides }: Strided, index: number): number {
  let offset = 0;
  for (let axis = shape.length - 1, rest = index; rest > 0; axis--) {
    offset += (rest % shape[axis]) * strides[axis];
    rest = Math.floor(rest / shape[axis]);
  }
  return offset;
}

/** Reads `x` as if it had the larger `shape`. */
export function broadcastReader({ shape: own, values }: HostOperand, shape: Shape): (index: number) => Scalar {
  if (values.length === 1) return () => values[0];
  if (values.length === product(shape)) return (index) => values[index];
  const view = { shape, strides: broadcastStrides({ shape: own, strides: denseStrides(own) }, shape) };
  return (index) => values[offsetOf(view, index)];
}

/** Rare layers gather by tables, which the host makes. */
const MAX_TABLE = 2 ** 26;

export function checkTableSize(entries: number): number {
  return entries <= MAX_TABLE
    ? entries
    : fail("UNSUPPORTED", `it needs a table of ${entries} entries, and the limit is 2^26`);
}
