import { lazy } from "../../core/collections.js";
import type { DType } from "../../core/dtypes.js";
import { roundUp } from "../../core/integers.js";
import { spanBytes, TENSOR_MAP_BYTES, type TensorMapLayout } from "../../core/tensor-map.js";
import { addressOf } from "../ffi.js";
import type { Context } from "./context.js";

/** `CUtensorMapDataType`. A copy only moves bits, so whatever is one byte wide counts as `UINT8`. */
const DATA_TYPES: Partial<Record<DType, number>> = { u32: 2, i32: 3, i64: 5, f16: 6, f32: 7, f64: 8, bf16: 9 };
const SWIZZLES = [0, 32, 64, 128];
const UINT8 = 0;
const INTERLEAVE_NONE = 0;
const L2_PROMOTION_128B = 2;
const FILL_WITH_ZEROS = 0;
/** Drivers up to this one mishandle the edges of tensors below this size, unless bit 85 of the map is cleared. */
const SMALL_TENSOR_BUG = { lastDriver: 13010, bytes: 128 * 1024, bit: 85 };

/** The driver wants the map aligned, which a typed array need not be. */
const scratch = lazy(() => {
  const room = new Uint8Array(2 * TENSOR_MAP_BYTES);
  const start = addressOf(room);
  const address = roundUp(start, TENSOR_MAP_BYTES);
  return { address, bytes: room.subarray(address - start, address - start + TENSOR_MAP_BYTES) };
});

/** The result is valid only until the next call. */
export function encodeTensorMap(context: Context, layout: TensorMapLayout, address: number): Uint8Array {
  const { dtype, dims, strideBytes, box, swizzle, im2col } = layout;
  const { call } = context.enter();
  const map = scratch();
  // A one-dimensional map has no strides, but the pointer to them must not be null, so there is a spare one.
  const sizes = BigUint64Array.from(dims, BigInt);
  const strides = BigUint64Array.from([...strideBytes, 0], BigInt);
  const tensor = [map.address, DATA_TYPES[dtype] ?? UINT8, dims.length, address, sizes, strides] as const;
  const modes = [INTERLEAVE_NONE, SWIZZLES.indexOf(swizzle), L2_PROMOTION_128B, FILL_WITH_ZEROS] as const;
  if (im2col) {
    const lower = Int32Array.from(im2col.lower);
    const upper = Int32Array.from(im2col.upper);
    const steps = Uint32Array.of(1, ...im2col.strides, 1);
    call.cuTensorMapEncodeIm2col(...tensor, lower, upper, box[0], box[1], steps, ...modes);
  } else call.cuTensorMapEncodeTiled(...tensor, Uint32Array.from(box), new Uint32Array(dims.length).fill(1), ...modes);
  const { lastDriver, bytes, bit } = SMALL_TENSOR_BUG;
  if (context.driverVersion <= lastDriver && spanBytes(layout) < bytes) map.bytes[bit >> 3] &= ~(1 << (bit & 7));
  return map.bytes;
}
