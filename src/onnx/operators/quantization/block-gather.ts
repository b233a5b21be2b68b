// Gathers from a table in quantized blocks. Only the slices that the indices name are unpacked.

import { checkAxis, checkInteger } from "../../../core/check.js";
import { lastOf } from "../../../core/collections.js";
import { fail } from "../../../core/errors.js";
import { ceilDiv } from "../../../core/integers.js";
import { cast, reshape } from "../../../ops/composite.js";
import { binary } from "../../../ops/elementwise/binary.js";
import { compare, select } from "../../../ops/elementwise/compare.js";
import { gather } from "../../../ops/shaping/gather.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Call, Translations } from "../../call.js";
import { inputOf } from "../common/inputs.js";
import { fromFront } from "../common/tensors.js";
import { decode, floatsToF32, overBlocks } from "./codes.js";
import { codeBitsOf, unpack } from "./packing.js";

function gatherBlockQuantized(call: Call): Tensor {
  const data = call.input(0);
  const ids = inputOf(call, 1, "integers");
  const scales = inputOf(call, 2, "floats").tensor;
  const zeros = call.optionalTensor(3);
  const bits = codeBitsOf(call);
  const isPacked = data.type === "u8";
  const axis = checkAxis("gather_axis", call.int("gather_axis", 0), data.rank);
  const blockAxis = checkAxis("quantize_axis", call.int("quantize_axis", 1), data.rank);
  if (isPacked && bits < 8 && (blockAxis !== data.rank - 1 || axis === blockAxis))
    fail("UNSUPPORTED", "packed codes must be quantized along their last axis, and gathered along another");
  const shape = isPacked ? data.shape.with(-1, (lastOf(data.shape) * 8) / bits) : data.shape;
  const block = checkInteger("block_size", call.int("block_size", 128), 0) || Math.max(shape[blockAxis], 1);
  const counts = shape.with(blockAxis, ceilDiv(shape[blockAxis], block));

  const indices = fromFront(reshape(ids.tensor, [ids.count]), shape[axis]);
  // An index out of range picks a scale of zero. One just past the end must not pick the last block, if that is short.
  const blocks =
    axis === blockAxis ? select(compare(indices, shape[axis], "lt"), binary(indices, block, "floorDiv"), -1) : indices;
  const pick = (table: Tensor, places: Tensor): Tensor => gather(table, places, { axis, outOfRange: "zero" });
  const unpacked = (codes: Tensor): Tensor => (isPacked ? unpack(codes, bits) : codes);
  const codes = unpacked(pick(data.tensor, indices));
  const spread = (picked: Tensor): Tensor =>
    axis === blockAxis
      ? floatsToF32(picked)
      : overBlocks(floatsToF32(picked).slice(blockAxis, 0, counts[blockAxis]), codes.shape, blockAxis, block);

  const middle = isPacked ? 2 ** (bits - 1) : 0;
  const scale = spread(pick(scales.expand(counts), blocks));
  const zeroPoint = zeros ? spread(unpacked(pick(zeros, blocks))) : middle;
  return reshape(cast(decode(codes, { scale, zeroPoint }), scales.dtype), shape.toSpliced(axis, 1, ...ids.shape));
}

export const BLOCK_GATHER: Translations = {
  "com.microsoft.GatherBlockQuantized": {
    attributes: ["bits", "block_size", "gather_axis", "quantize_axis"],
    takesWidened: true,
    check: codeBitsOf,
    lower: gatherBlockQuantized,
  },
};
