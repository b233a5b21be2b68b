// Several codes in one byte, as the operators of com.microsoft store them.

import { lastOf } from "../../../core/collections.js";
import { fail } from "../../../core/errors.js";
import { product, range } from "../../../core/integers.js";
import { reshape } from "../../../ops/composite.js";
import { binary } from "../../../ops/elementwise/binary.js";
import { concat } from "../../../ops/shaping/concat.js";
import type { Tensor } from "../../../runtime/tensor.js";
import type { Attributes } from "../../attributes.js";

export function codeBitsOf(node: Attributes): number {
  const bits = node.int("bits", 4);
  return [2, 4, 8].includes(bits) ? bits : fail("UNSUPPORTED", `bits is ${bits}, and only 2, 4 and 8 are supported`);
}

/** Gives each code along the last axis a byte of its own. The first of a byte's codes lies in its low bits. */
export function unpack(bytes: Tensor, bits: number): Tensor {
  if (bytes.dtype !== "u8") fail("INVALID_FILE", `packed codes must be u8, got ${bytes.dtype}`);
  if (bits === 8) return bytes;
  const column = reshape(bytes, [product(bytes.shape), 1]);
  const codes = range(8 / bits).map((i) => binary(binary(column, i * bits, "shiftRight"), 2 ** bits - 1, "bitwiseAnd"));
  return reshape(concat(codes, { axis: 1 }), bytes.shape.with(-1, lastOf(bytes.shape) * codes.length));
}
