// `copy` needs this file, so it must not import the quantizers, which would then load with every elementwise call.

import { lastOf } from "../../core/collections.js";
import { sizeOf } from "../../core/dtypes.js";
import { isDense } from "../../core/shapes.js";
import { COPY, planMap } from "../../engines/map/index.js";
import type { Planner } from "../../runtime/plan/planner.js";
import { View } from "../../runtime/plan/view.js";

const WORD = 4;
const MAX_HOST_COPY_BYTES = 2 ** 18;

/** The bytes of a tensor whose last axis is contiguous. */
export function asBytes({ dtype, shape, strides, origin }: View): View {
  const size = sizeOf(dtype);
  const byteStrides = strides.map((stride) => stride * size).with(-1, 1);
  return new View("u8", shape.with(-1, lastOf(shape) * size), byteStrides, origin);
}

const asWords = ({ shape, strides, origin }: View): View =>
  new View("u32", shape.with(-1, lastOf(shape) / WORD), strides.map((stride) => stride / WORD).with(-1, 1), origin);

/** Copies a block-quantized tensor byte for byte, which is how several weights become one. */
export function planBlockCopy(planner: Planner, result: View, x: View): void {
  const bytes = [result, x].map(asBytes);
  // On the CPU a large copy is faster on all the threads.
  const needsThreads = planner.hardware.host && bytes[0].count > MAX_HOST_COPY_BYTES;
  if (!needsThreads && bytes.every((view) => isDense(view, "contiguous"))) {
    planner.copy(bytes[0], bytes[1], bytes[0].count);
    return;
  }
  const [to, from] = bytes.every((view) => view.widthAlong(view.rank - 1) >= WORD) ? bytes.map(asWords) : bytes;
  planMap(planner, COPY, to, [from]);
}
