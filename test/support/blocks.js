// Random block-quantized tensors. Their values come from read(), which a test holds to those of gguf-py.
import fc from "fast-check";
import { BLOCK_FORMATS, randomBlocks } from "#internal/core";
import { countOf, Dense } from "./arrays.js";
import { randomSource } from "./tensors.js";

export const BLOCK_DTYPES = Object.keys(BLOCK_FORMATS);
export const blockSizeOf = (dtype) => BLOCK_FORMATS[dtype]?.blockSize ?? 32;
/** Whole, without the first row, or without the first block of each row. The last two are poorly aligned. */
export const blockPlacement = fc.constantFrom("whole", "whole", "rows", "columns");

export function quantized(device, shape, dtype, where, seed) {
  const [axis, margin] = where === "columns" ? [shape.length - 1, blockSizeOf(dtype)] : [0, where === "rows" ? 1 : 0];
  const outer = shape.with(axis, shape[axis] + margin);
  const random = randomSource(seed);
  const [bytes] = randomBlocks(BLOCK_FORMATS[dtype], countOf(outer), () => (random() + 1) / 2);
  const tensor = device.tensorFromBytes(bytes, { shape: outer, dtype }).slice(axis, margin);
  return { tensor, dense: new Dense(shape, tensor.readSync()) };
}
