// How a row of weights is stored, as a map of bits. The GPU kernels, the host kernels and `read` all unpack from it.
import { bitsToF32, FLOAT_FORMATS } from "./floats.js";

/** Some bits that each weight has, or that a group of weights shares. */
export interface Field {
  /** A plane is one of the tensors that a format is stored in. This one holds the bits. Default 0. */
  readonly plane?: number;
  readonly bits: number;
  /**
   * The position of the field's lowest bit in the block, for the weight `index`. Each bit of the index must add a fixed
   * amount to the byte and to the place in that byte, so that a GPU thread can find weights chosen at run time.
   */
  at(index: number): number;
}

export interface PackedInteger {
  /** Lowest bits first, eight at most in all. No field crosses from one byte to the next. */
  readonly fields: readonly Field[];
  /** Only an integer of eight bits may be signed. */
  readonly isSigned?: boolean;
}

/** A float, times an integer where there is one. */
export interface Factor {
  readonly dtype: "f16" | "bf16" | "f32";
  readonly field: Field;
  readonly times?: PackedInteger;
}

/**
 * A weight is scale × (code − zero) + shift. GGML keeps all of these in one tensor. A format that keeps codes, scales
 * and zeros apart has a plane for each. Without a code, the scale is the weight: that describes plain floats.
 */
export interface WeightFormat {
  /** Identifies the format in caches. */
  readonly name: string;
  /** Weights in a block: a power of two, from 32 to 256. */
  readonly blockSize: number;
  /** The bytes of a block in each plane. */
  readonly blockBytes: readonly number[];
  /** How many neighbours share a scale, a zero and a shift. */
  readonly groupSize: number;
  readonly code?: PackedInteger;
  /** What each of the 16 codes stands for, where that is not the code itself. */
  readonly levels?: readonly number[];
  readonly zero?: number | PackedInteger;
  readonly scale: Factor;
  readonly shift?: Factor & { readonly isSubtracted?: boolean };
}

export function bitsOf({ fields }: PackedInteger): number {
  return fields.reduce((sum, { bits }) => sum + bits, 0);
}

/** The position of a weight's field from the start of its row, in bits. */
export function positionOf({ blockSize, blockBytes }: WeightFormat, field: Field, index: number): number {
  return Math.floor(index / blockSize) * 8 * blockBytes[field.plane ?? 0] + field.at(index % blockSize);
}

/** Unpacks whole blocks in JavaScript, to the same f32 values as the kernels. */
export function decodeBlocks(format: WeightFormat, planes: readonly Uint8Array[]): Float32Array {
  const read = (field: Field, index: number): number => {
    const bytes = planes[field.plane ?? 0];
    const position = positionOf(format, field, index);
    let word = 0;
    for (let i = 0; 8 * i < field.bits; i++) word |= bytes[Math.floor(position / 8) + i] << (8 * i);
    return (word >>> (position % 8)) % 2 ** field.bits;
  };
  const integer = ({ fields, isSigned }: PackedInteger, index: number): number => {
    const value = fields.reduceRight((high, field) => (high << field.bits) | read(field, index), 0);
    return isSigned ? (value << 24) >> 24 : value;
  };
  const factor = ({ dtype, field, times }: Factor, index: number): number => {
    const bits = read(field, index);
    const value = dtype === "f32" ? bitsToF32(bits) : FLOAT_FORMATS[dtype].values()[bits];
    return times ? Math.fround(value * integer(times, index)) : value;
  };

  const { code, levels, zero = 0, shift, groupSize } = format;
  const values = new Float32Array((planes[0].length / format.blockBytes[0]) * format.blockSize);
  for (let first = 0; first < values.length; first += groupSize) {
    const scale = factor(format.scale, first);
    const centre = typeof zero === "number" ? zero : integer(zero, first);
    const added = shift ? factor(shift, first) * (shift.isSubtracted ? -1 : 1) : -0;
    for (let i = first; i < first + groupSize; i++)
      values[i] = scale * (code ? (levels?.[integer(code, i)] ?? integer(code, i) - centre) : 1) + added;
  }
  return values;
}
