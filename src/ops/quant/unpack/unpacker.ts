// Turns a format's map of bits into shifts and masks, for GPU threads and host lanes alike.
import type { Real } from "../../../core/arithmetic.js";
import { remember } from "../../../core/collections.js";
import { range } from "../../../core/integers.js";
import { bitsOf, type Factor, type Field, type PackedInteger, type WeightFormat } from "../../../core/weight-format.js";

export interface Word<W> {
  and(mask: W | number): W;
  or(other: W): W;
  add(other: number): W;
  xor(mask: number): W;
  mul(factor: number): W;
  shl(count: number): W;
  shr(count: number): W;
}

/** How a GPU thread or a host lane reads one row of weights. */
export interface RowReader<W, V> {
  /**
   * Loads `bytes` bytes from where a weight's field starts. Gives a word that holds them, and the field's first bit.
   */
  locate(field: Field, index: number, bytes: number): readonly [word: W, bit: number];
  /** A mask that many neighbouring codes need, so it is worth keeping in a register. */
  mask(pattern: number): W;
  /** The float whose lowest bit is `bit`. */
  float(dtype: Factor["dtype"], word: W, bit: number): V;
  /**
   * Converts a byte below 2^bits to a float. The float is too large by `bias`, if that makes the conversion cheaper.
   */
  byte(word: W, byte: number | "only", bits: number): readonly [value: V, bias: number];
  /** The levels of the four codes in a word. */
  lookUp(codes: W, levels: readonly number[]): V[];
  /** The four bits from `bit`, times `SPREADER << to`, where the back end has a cheaper way than a shift and a mask. */
  spreadBits?(word: W, bit: number, to: number): W;
  /** The float in a field, if the back end has already gathered it. */
  gathered?(field: Field, index: number): V | undefined;
  /** A float times a group's integer, where the back end has a cheaper way than one field at a time. */
  times?(float: V, integer: PackedInteger, index: number): V | undefined;
}

/** A quad is four neighbouring weights, whose codes fit in one word. */
export const QUAD = 4;
export const EACH_BYTE = 0x01010101;
/**
 * Multiplying four bits by this makes copies seven bits apart, which puts one of the four at the bottom of each byte.
 */
export const SPREADER = 0x00204081;

export function moveBits<W extends Word<W>>(word: W, from: number, to: number): W {
  return from > to ? word.shr(from - to) : word.shl(to - from);
}

/** A weight is scale × code + offset. */
export interface Affine<V> {
  readonly scale: V;
  readonly offset?: V;
}

/** A weight is scale × (code − zero) + shift. */
export interface Group<V> {
  readonly scale: V;
  readonly zero: V | number;
  readonly shift?: V;
}

/** Indices count from the reader's first weight, and are known while tracing. */
export class Unpacker<W extends Word<W>, V extends Real<V>> {
  private readonly known = new Map<string, V>();

  constructor(
    readonly format: WeightFormat,
    private readonly reader: RowReader<W, V>,
  ) {}

  /** The codes of four neighbouring weights, one in each byte. */
  codes(index: number): W {
    return this.assemble(this.format.code as PackedInteger, (field, to) => {
      const step = field.at(1) - field.at(0);
      const [word, bit] = this.reader.locate(field, index, Math.ceil((QUAD * step) / 8));
      if (field.bits === 8) return word;
      const mask = this.reader.mask(((2 ** field.bits - 1) << to) * EACH_BYTE);
      if (step === 8) return moveBits(word, bit, to).and(mask);
      const four = word.shr(bit).and(2 ** (QUAD * step) - 1);
      if (step === 1) return (this.reader.spreadBits?.(word, bit, to) ?? four.mul(SPREADER << to)).and(mask);
      // Wider fields are spread out in two steps: first into pairs, and then one to a byte.
      const pairs = four.or(four.shl(16 - 2 * step)).and((2 ** (2 * step) - 1) * 0x10001);
      return pairs
        .or(pairs.shl(8 - step))
        .shl(to)
        .and(mask);
    });
  }

  /** The scale and offset of a weight's group, for codes that come with `bias` added. */
  affine(index: number, bias = 0): Affine<V> {
    const scale = this.scale(index);
    const shift = this.shift(index);
    const zero = this.zero(index);
    if (zero === -bias) return { scale, offset: shift };
    const offset = this.ofGroup(`offset ${bias}`, index, () => {
      const centre = typeof zero === "number" ? -zero - bias : zero.add(bias).neg();
      return shift ? scale.fma(centre, shift) : scale.mul(centre);
    });
    return { scale, offset };
  }

  /**
   * Four neighbouring weights. Unless `isExact`, the bias of the conversion is folded into the offset, which saves an
   * instruction for each and costs at most 2⁻⁹ of a step between codes.
   */
  values(index: number, isExact: boolean): V[] {
    if (!this.format.code) return range(QUAD).map((i) => this.scale(index + i));
    return this.decode(this.codes(index), () => this.group(index), isExact ? undefined : index);
  }

  /** What the weights of a group share. */
  group(index: number): Group<V> {
    const zero = this.zero(index);
    return { scale: this.scale(index), shift: this.shift(index), zero };
  }

  /** The weights of a word of codes. With `foldedAt`, the bias goes into the offset of that weight's group. */
  decode(word: W, group: () => Group<V>, foldedAt?: number): V[] {
    const { levels } = this.format;
    const code = this.format.code as PackedInteger;
    if (levels) return this.reader.lookUp(word, levels).map((level) => level.mul(group().scale));
    const codes = code.isSigned ? word.xor(0x80 * EACH_BYTE) : word;
    return range(QUAD).map((i) => {
      const [value, converted] = this.reader.byte(codes, i, bitsOf(code));
      const bias = converted + (code.isSigned ? 128 : 0);
      if (foldedAt !== undefined) return apply(value, this.affine(foldedAt, bias));
      const { scale, shift, zero } = group();
      const centre = typeof zero === "number" ? zero + bias : zero.add(bias);
      return apply(centre === 0 ? value : value.sub(centre), { scale, offset: shift });
    });
  }

  private scale(index: number): V {
    return this.ofGroup("scale", index, () => this.factor(this.format.scale, index, false));
  }

  private shift(index: number): V | undefined {
    const { shift } = this.format;
    return shift && this.ofGroup("shift", index, () => this.factor(shift, index, shift.isSubtracted === true));
  }

  private zero(index: number): V | number {
    const { zero = 0 } = this.format;
    return typeof zero === "number" ? zero : this.ofGroup("zero", index, () => this.integer(zero, index));
  }

  private ofGroup(what: string, index: number, make: () => V): V {
    return remember(this.known, `${what} ${Math.floor(index / this.format.groupSize)}`, make);
  }

  private factor(factor: Factor, index: number, isNegated: boolean): V {
    const { times } = factor;
    const float = this.float(factor, index, isNegated);
    if (!times) return float;
    return this.reader.times?.(float, times, index) ?? float.mul(this.integer(times, index));
  }

  /** A factor without its integer. */
  float({ dtype, field }: Factor, index: number, isNegated = false): V {
    const { blockSize } = this.format;
    const key = `float ${field.plane} ${Math.floor(index / blockSize)} ${field.at(index % blockSize)}`;
    return remember(this.known, key, () => {
      const value =
        this.reader.gathered?.(field, index) ??
        this.reader.float(dtype, ...this.reader.locate(field, index, field.bits / 8));
      return isNegated ? value.neg() : value;
    });
  }

  private integer(packed: PackedInteger, index: number): V {
    const word = this.assemble(packed, (field, to) =>
      moveBits(...this.reader.locate(field, index, 1), to).and((2 ** field.bits - 1) << to),
    );
    const [value, converted] = this.reader.byte(packed.isSigned ? word.xor(0x80) : word, "only", bitsOf(packed));
    const bias = converted + (packed.isSigned ? 128 : 0);
    return bias === 0 ? value : value.sub(bias);
  }

  private assemble({ fields }: PackedInteger, place: (field: Field, to: number) => W): W {
    return fields.map((field, i) => place(field, bitsOf({ fields: fields.slice(0, i) }))).reduce((a, b) => a.or(b));
  }
}

function apply<V extends Real<V>>(code: V, { scale, offset }: Affine<V>): V {
  return offset ? code.fma(scale, offset) : code.mul(scale);
}
