// The emulator's own encoding of a tensor map. A real one is opaque, so no kernel can tell them apart.
import { sizeOf } from "../../../core/dtypes.js";
import { range } from "../../../core/integers.js";
import { TENSOR_MAP_BYTES, type TensorMapLayout } from "../../../core/tensor-map.js";

export interface TensorMap extends Omit<TensorMapLayout, "dtype"> {
  readonly address: number;
  readonly elementBytes: number;
}

const SIGNATURE = 0x7a81_c3d5;
/** Byte offsets. Sizes and strides are doubles, and the lists after them 16-bit integers. */
const AT = { address: 0, signature: 8, kind: 12, dims: 16, strideBytes: 56, box: 88, im2col: 98 } as const;

export function encodeTensorMap(layout: TensorMapLayout, address: number, into: Uint8Array): void {
  const { dtype, dims, strideBytes, box, swizzle, im2col } = layout;
  const view = new DataView(into.fill(0, 0, TENSOR_MAP_BYTES).buffer, into.byteOffset);
  view.setFloat64(AT.address, address, true);
  view.setUint32(AT.signature, SIGNATURE, true);
  into.set([dims.length, sizeOf(dtype), swizzle, im2col ? 1 : 0], AT.kind);
  for (const [i, size] of dims.entries()) view.setFloat64(AT.dims + 8 * i, size, true);
  for (const [i, stride] of strideBytes.entries()) view.setFloat64(AT.strideBytes + 8 * i, stride, true);
  for (const [i, side] of box.entries()) view.setInt16(AT.box + 2 * i, side, true);
  const walk = im2col ? [...im2col.lower, ...im2col.upper, ...im2col.strides] : [];
  for (const [i, value] of walk.entries()) view.setInt16(AT.im2col + 2 * i, value, true);
}

/** Gives nothing if the bytes are no map. */
export function decodeTensorMap(bytes: Uint8Array): TensorMap | undefined {
  const view = new DataView(bytes.buffer, bytes.byteOffset, TENSOR_MAP_BYTES);
  if (view.getUint32(AT.signature, true) !== SIGNATURE) return undefined;
  const doubles = (at: number, count: number): number[] => range(count).map((i) => view.getFloat64(at + 8 * i, true));
  const shorts = (at: number, count: number): number[] => range(count).map((i) => view.getInt16(at + 2 * i, true));
  const [rank, elementBytes, swizzle, isIm2col] = bytes.subarray(AT.kind);
  const perAxis = (list: number): number[] => shorts(AT.im2col + 2 * list * (rank - 2), rank - 2);
  const im2col = isIm2col ? { lower: perAxis(0), upper: perAxis(1), strides: perAxis(2) } : undefined;
  return {
    address: view.getFloat64(AT.address, true),
    elementBytes,
    dims: doubles(AT.dims, rank),
    strideBytes: doubles(AT.strideBytes, rank - 1),
    box: shorts(AT.box, im2col ? 2 : rank),
    swizzle: swizzle as TensorMap["swizzle"],
    im2col,
  };
}
