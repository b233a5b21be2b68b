// Which global bytes a bulk copy moves, from the PTX ISA's tiled and im2col modes.
import { fail, show } from "../../../core/errors.js";
import { clamp, product } from "../../../core/integers.js";
import { IM2COL_BITS, type Im2col, type Swizzle } from "../../../core/tensor-map.js";
import { Fault } from "../memory.js";
import type { TensorMap } from "./tensor-map.js";

export const CHUNK_BYTES = 16;

/** The 16-byte chunks of a copy, in the order that they have in shared memory before the swizzle. */
export interface Box {
  readonly addresses: Float64Array;
  /** How many bytes of each lie inside the tensor. A load fills the rest with zeros, and a store drops it. */
  readonly inside: Uint8Array;
  readonly swizzle: Swizzle;
  /** The alignment that the box needs in shared memory. */
  readonly alignment: number;
}

/** The swizzle depends on the address alone: bits 7 and up pick how the chunks of a span are permuted. */
export function swizzled(address: number, swizzle: number): number {
  return swizzle === 0 ? address : address ^ ((address >> 3) & (swizzle - CHUNK_BYTES));
}

export function linearBox(address: number, bytes: number, thread: number): Box {
  if (bytes % CHUNK_BYTES !== 0 || address % CHUNK_BYTES !== 0)
    throw new Fault(
      "misaligned",
      thread,
      `a bulk copy of ${bytes} bytes at 0x${address.toString(16)}: both must be multiples of 16`,
    );
  const addresses = new Float64Array(bytes / CHUNK_BYTES).map((_, i) => address + i * CHUNK_BYTES);
  return { addresses, inside: new Uint8Array(addresses.length).fill(CHUNK_BYTES), swizzle: 0, alignment: CHUNK_BYTES };
}

/** Rows of `box[0]` elements. `advance` moves `at`, which is a coordinate for each axis, to the next row. */
function rowsOf(map: TensorMap, at: number[], advance: () => void, thread: number): Box {
  const { address, dims, strideBytes, elementBytes, box, swizzle } = map;
  const first = at[0] * elementBytes;
  const rowBytes = box[0] * elementBytes;
  const end = dims[0] * elementBytes;
  if (first % CHUNK_BYTES !== 0)
    throw new Fault(
      "misaligned",
      thread,
      `the box starts at byte ${first} of its innermost axis, which is no multiple of 16`,
    );
  // NVIDIA does not say how far apart such rows lie.
  if (rowBytes < swizzle)
    fail("UNSUPPORTED", `the emulator does not implement rows of ${rowBytes} bytes under a swizzle of ${swizzle}`);
  const addresses = new Float64Array((product(box) * elementBytes) / CHUNK_BYTES);
  const inside = new Uint8Array(addresses.length);
  for (let chunk = 0; chunk < addresses.length; advance()) {
    let row = address;
    let within = true;
    for (let axis = 1; axis < dims.length; axis++) {
      within &&= at[axis] >= 0 && at[axis] < dims[axis];
      row += at[axis] * strideBytes[axis - 1];
    }
    for (let byte = first; byte < first + rowBytes; byte += CHUNK_BYTES, chunk++) {
      addresses[chunk] = row + byte;
      inside[chunk] = within && byte >= 0 ? clamp(end - byte, 0, CHUNK_BYTES) : 0;
    }
  }
  return { addresses, inside, swizzle, alignment: 128 };
}

export function tiledBox(map: TensorMap, start: readonly number[], thread: number): Box {
  const at = [...start];
  const advance = (): void => {
    for (let axis = 1; axis < at.length && ++at[axis] === start[axis] + map.box[axis]; axis++) at[axis] = start[axis];
  };
  return rowsOf(map, at, advance, thread);
}

/**
 * The filter's first tap walks from `start` through the positions between the map's corners, in steps of the strides:
 * along a row, on at the lower corner of the next, and on into the next image. Each pixel is read at `offsets` from it.
 */
export function im2colBox(
  map: TensorMap,
  walk: Im2col,
  start: readonly number[],
  offsets: readonly number[],
  thread: number,
): Box {
  const { lower, strides } = walk;
  const last = walk.upper.map((upper, i) => map.dims[i + 1] - 1 + upper);
  if (lower.some((first, i) => start[i + 1] < first || start[i + 1] > last[i])) {
    const message = `an im2col copy starts at ${show(start.slice(1, -1))}, outside the map's corners ${show(lower)} and ${show(last)}`;
    throw new Fault("out-of-bounds", thread, message);
  }
  const limit = 2 ** IM2COL_BITS[lower.length];
  if (offsets.some((offset) => offset >= limit))
    throw new Fault(
      "out-of-bounds",
      thread,
      `the im2col offsets of ${start.length} dims must be below ${limit}, got ${show(offsets)}`,
    );
  const at = start.map((coordinate, axis) => coordinate + (offsets[axis - 1] ?? 0));
  const advance = (): void => {
    for (let i = 0; i < lower.length; i++) {
      at[i + 1] += strides[i];
      if (at[i + 1] - offsets[i] <= last[i]) return;
      at[i + 1] = lower[i] + offsets[i];
    }
    at[at.length - 1]++;
  };
  return rowsOf(map, at, advance, thread);
}
