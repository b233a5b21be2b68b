import { encodeFloat, FLOAT_FORMATS } from "./floats.js";
import { bitsOf, type Factor, type WeightFormat } from "./weight-format.js";

/**
 * The planes of `count` weights of about ±`magnitude`, for demonstrations, tuning and tests. Random bytes alone would hold
 * infinite scales. `random` gives numbers from 0 up to 1.
 */
export function randomBlocks(
  format: WeightFormat,
  count: number,
  random: () => number = Math.random,
  magnitude = 1,
): Uint8Array[] {
  const { blockSize, blockBytes, groupSize, code, scale, shift } = format;
  const blocks = count / blockSize;
  const planes = blockBytes.map((bytes) => new Uint8Array(blocks * bytes).map(() => 256 * random()));
  const fill = ({ dtype, field, times }: Factor, size: number): void => {
    const plane = field.plane ?? 0;
    const largest = size / 2 ** (times ? bitsOf(times) - 1 : 0);
    const view = new DataView(planes[plane].buffer);
    for (let first = 0; first < count; first += groupSize) {
      const at = Math.floor(first / blockSize) * blockBytes[plane] + field.at(first % blockSize) / 8;
      const value = largest * (2 * random() - 1);
      if (dtype === "f32") view.setFloat32(at, value, true);
      else view.setUint16(at, encodeFloat(FLOAT_FORMATS[dtype], value), true);
    }
  };
  fill(scale, magnitude * 2 ** (code ? 1 - bitsOf(code) : 0));
  if (shift) fill(shift, magnitude);
  return planes;
}
