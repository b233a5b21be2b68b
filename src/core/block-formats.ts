// GGML's block formats, byte for byte.
import type { Factor, Field, WeightFormat } from "./weight-format.js";

/** `place` gives the byte that holds a weight's bits, and the lowest of them in it. */
function field(bits: number, place: (index: number) => readonly [byte: number, bit: number]): Field {
  return {
    bits,
    at(index) {
      const [byte, bit] = place(index);
      return 8 * byte + bit;
    },
  };
}

const half = (byte: number): Factor => ({ dtype: "f16", field: field(16, () => [byte, 0]) });

/**
 * `run` bytes take the lowest `bits` from as many weights, the next bits from the next weights, and so on until full.
 */
function layered(start: number, bits: number, run: number): Field {
  const layers = 8 / bits;
  return field(bits, (index) => {
    const layer = Math.floor(index / run);
    return [start + Math.floor(layer / layers) * run + (index % run), (layer % layers) * bits];
  });
}

/**
 * q4_k and q5_k have a 6-bit scale and minimum for each of eight groups. For the first four groups these are the low
 * bits of bytes 4 to 11. For the others, the low four bits are in bytes 12 to 15, and the high two at the top of 4 to
 * 11.
 */
function sixBits(which: 0 | 1): Factor {
  const own = (index: number): number => 4 + 4 * which + ((index >> 5) & 3);
  const low = field(4, (index) => (index < 128 ? [own(index), 0] : [12 + ((index >> 5) & 3), 4 * which]));
  const high = field(2, (index) => [own(index), index < 128 ? 4 : 6]);
  return { ...half(2 * which), times: { fields: [low, high] } };
}

const SMALL = { blockSize: 32, groupSize: 32, scale: half(0) } as const;
const LARGE = {
  blockSize: 256,
  groupSize: 32,
  scale: sixBits(0),
  shift: { ...sixBits(1), isSubtracted: true },
} as const;
const codeOf = (...fields: readonly Field[]) => ({ code: { fields } });

export const BLOCK_FORMATS = {
  q4_0: { name: "q4_0", ...SMALL, blockBytes: [18], ...codeOf(layered(2, 4, 16)), zero: 8 },
  q4_1: { name: "q4_1", ...SMALL, blockBytes: [20], ...codeOf(layered(4, 4, 16)), shift: half(2) },
  q5_0: { name: "q5_0", ...SMALL, blockBytes: [22], ...codeOf(layered(6, 4, 16), layered(2, 1, 1)), zero: 16 },
  q5_1: { name: "q5_1", ...SMALL, blockBytes: [24], ...codeOf(layered(8, 4, 16), layered(4, 1, 1)), shift: half(2) },
  q8_0: { name: "q8_0", ...SMALL, blockBytes: [34], code: { fields: [layered(2, 8, 1)], isSigned: true } },
  q4_k: { name: "q4_k", ...LARGE, blockBytes: [144], ...codeOf(layered(16, 4, 32)) },
  q5_k: { name: "q5_k", ...LARGE, blockBytes: [176], ...codeOf(layered(48, 4, 32), layered(16, 1, 32)) },
  q6_k: {
    name: "q6_k",
    blockSize: 256,
    groupSize: 16,
    blockBytes: [210],
    ...codeOf(layered(0, 4, 64), layered(128, 2, 32)),
    zero: 32,
    scale: { ...half(208), times: { fields: [field(8, (index) => [192 + (index >> 4), 0])], isSigned: true } },
  },
} as const satisfies Record<string, WeightFormat>;

export type BlockDType = keyof typeof BLOCK_FORMATS;
