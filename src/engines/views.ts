// What every family asks of its tensors when it plans.
import { type Precision, sizeOf } from "../core/dtypes.js";
import type { View } from "../runtime/plan/view.js";

export function bytesOf(views: readonly View[]): number {
  return views.reduce((sum, { count, dtype }) => sum + count * sizeOf(dtype), 0);
}

export function precisionOfAll(views: readonly View[]): Precision {
  return views.some(({ dtype }) => dtype === "f64") ? "f64" : "f32";
}

/** The argument for a kernel parameter that is a pointer with a stride for each axis. */
export const withStrides = (data: View) => ({ data, strides: data.strides });
