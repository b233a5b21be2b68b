// How a GPU thread reaches a run of weights, in global or shared memory, whose place is known only at run time.

import { remember } from "../../../core/collections.js";
import { commonAlignment } from "../../../core/integers.js";
import { type Factor, type Field, positionOf, type WeightFormat } from "../../../core/weight-format.js";
import {
  bf16,
  type ConstPointer,
  type F32,
  f16,
  f32,
  type Int,
  range,
  thread,
  type U32,
  u8,
  u16,
  u32,
  Vec,
  warp,
} from "../../../kernel.js";
import { type Affine, moveBits, QUAD, type RowReader, Unpacker } from "./unpacker.js";

export interface Run {
  /** Where the row starts in each plane, and what those addresses are multiples of. */
  readonly rows: readonly ConstPointer<Int<"u8">>[];
  readonly alignments: readonly number[];
  /** The run's first weight: a multiple of `step`, which is a power of two, and below `end` if that is given. */
  readonly first: U32;
  readonly step: number;
  readonly end?: number;
}

/** What the run's place adds to the position of a field. */
interface Displacement {
  /** Fields with the same displacement have the same key, so that they share their loads. */
  readonly key: string;
  readonly pointer: ConstPointer<Int<"u8">>;
  readonly bits: U32;
  readonly alignment: number;
}

class ThreadReader implements RowReader<U32, F32> {
  private readonly displacements = new Map<Field, Displacement>();
  private readonly loaded = new Map<string, readonly U32[]>();

  constructor(
    private readonly format: WeightFormat,
    private readonly run: Run,
  ) {}

  locate(field: Field, index: number, bytes: number): readonly [U32, number] {
    const displacement = remember(this.displacements, field, () => this.displace(field));
    const position = positionOf(this.format, field, index);
    const size = Math.min(displacement.alignment, 4);
    const start = (position >> 3) - ((position >> 3) % size);
    const skipped = (position >> 3) % size;
    const parts = range(Math.ceil((skipped + bytes) / size)).map((i) => this.load(displacement, start + i * size));
    if (parts.length === 1) return [parts[0].shr(displacement.bits), 8 * skipped + (position % 8)];
    const joined =
      size === 4
        ? parts[0].permuteBytes(parts[1], 0x3210 + 0x1111 * skipped)
        : parts.map((part, i) => moveBits(part, 8 * skipped, 8 * size * i)).reduce((a, b) => a.or(b));
    return [joined.shr(displacement.bits), position % 8];
  }

  mask(pattern: number): U32 {
    return u32.of(pattern);
  }

  float(dtype: Factor["dtype"], word: U32, bit: number): F32 {
    if (dtype === "f32") return word.bitcast(f32);
    return (dtype === "f16" ? Vec.fromWords(f16, [word]) : Vec.fromWords(bf16, [word])).lanes[bit / 16].to(f32);
  }

  // Conversion instructions run at a quarter of the speed, or less. This instead puts the byte into the fraction of a
  // constant float, at the bit whose value is one.
  byte(word: U32, which: number | "only", bits: number): readonly [F32, number] {
    const byte = which === "only" ? 0 : which;
    const [bias, pattern, order] =
      bits < 8 ? [2 ** 7, 0x43000000, 0x7044 + (byte << 8)] : [2 ** 15, 0x47000000, 0x7404 + (byte << 4)];
    return [word.permuteBytes(pattern, order).bitcast(f32), bias];
  }

  // Each lane holds one level, so a shuffle looks one up without a table in memory. The whole warp must be active.
  lookUp(codes: U32, levels: readonly number[]): F32[] {
    const lane = thread.lane.rem(levels.length);
    const own = levels.reduce((other, level, code) => lane.eq(code).select(f32.of(level), other), f32.of(0));
    return range(QUAD).map((i) => warp.shuffle(own, codes.shr(8 * i).and(levels.length - 1)));
  }

  private displace(field: Field): Displacement {
    const { blockSize, blockBytes } = this.format;
    const { first, step, end = Infinity } = this.run;
    const plane = field.plane ?? 0;
    const terms: { count: U32; bytes: number; bits: number }[] = [];
    for (let weight = step; weight < Math.min(blockSize, end); weight *= 2) {
      const from = field.at(0);
      const to = field.at(weight);
      terms.push({ count: first.div(weight).and(1), bytes: (to >> 3) - (from >> 3), bits: (to % 8) - (from % 8) });
    }
    const stride = Math.max(step, blockSize);
    if (stride < end)
      terms.push({ count: first.div(stride), bytes: (stride / blockSize) * blockBytes[plane], bits: 0 });
    const total = (part: "bytes" | "bits"): U32 =>
      terms.reduce((sum, term) => sum.add(term.count.mul(term[part])), u32.of(0));
    const moves = terms.map(({ bytes }) => bytes);
    return {
      key: `${plane} ${moves}`,
      pointer: this.run.rows[plane].at(total("bytes")),
      bits: total("bits"),
      alignment: commonAlignment(this.run.alignments[plane], moves),
    };
  }

  /**
   * Loads a word, or as much of one as the alignment allows. Its neighbours come in the same, widest possible access.
   */
  private load({ key, pointer, alignment }: Displacement, offset: number): U32 {
    const start = offset - (offset % alignment);
    const words = remember(this.loaded, `${key} ${start}`, () => {
      const source = pointer.at(start);
      if (alignment >= 4) return source.as(u32).load(0, { width: alignment / 4 }).lanes;
      return [(alignment === 2 ? source.as(u16) : source.as(u8)).load().to(u32)];
    });
    return words[(offset - start) >> 2];
  }
}

export function threadWeights(format: WeightFormat, run: Run) {
  const reader = new ThreadReader(format, run);
  const unpacker = new Unpacker(format, reader);
  return {
    /** Issues the loads for the first `count` weights, so that they are under way before `values` needs them. */
    fetch(count: number): void {
      const { code, zero, scale, shift } = format;
      const shared = [scale, shift].flatMap((factor) =>
        factor ? [factor.field, ...(factor.times?.fields ?? [])] : [],
      );
      const fields = [...(code?.fields ?? []), ...(typeof zero === "object" ? zero.fields : []), ...shared];
      for (const field of fields)
        for (const index of range(count)) reader.locate(field, index, Math.ceil(field.bits / 8));
    },
    /** `count` weights, from `index` in the run. */
    values: (index: number, count: number, isExact: boolean): Vec<F32> =>
      Vec.of(range(count / QUAD).flatMap((quad) => unpacker.values(index + QUAD * quad, isExact))),
    affine: (index: number): Affine<F32> => unpacker.affine(index),
  };
}
