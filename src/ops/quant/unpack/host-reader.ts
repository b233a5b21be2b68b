// On the CPU each lane unpacks a block of its own. Every lane then does what one GPU thread does, and a product needs
// no sum across lanes.

import { type HostPointer, HostVector, HostWords, scratch, VectorVariable } from "../../../compiler/host/index.js";
import { remember } from "../../../core/collections.js";
import { f32ToBits } from "../../../core/floats.js";
import { range } from "../../../core/integers.js";
import {
  bitsOf,
  type Factor,
  type Field,
  type PackedInteger,
  positionOf,
  type WeightFormat,
} from "../../../core/weight-format.js";
import { EACH_BYTE, moveBits, type RowReader, SPREADER, Unpacker } from "./unpacker.js";

/** The bytes of each block that one load takes. */
const WINDOW = 16;
/** How many times a loaded mask is used. If it lived longer, the register allocator would spill it first. */
const MASK_REACH = 16;

interface Window {
  readonly plane: number;
  readonly start: number;
  readonly words: readonly HostWords[];
}

/**
 * Looks up 16-bit entries. Gives a word for the first and third of the four codes, and one for the second and fourth.
 */
export function lookUpShorts(codes: HostWords, table: readonly number[]): HostWords[] {
  const [low, high] = [0, 8].map((bit) => codes.lookUpBytes(table.map((entry) => (entry >> bit) & 0xff)));
  return [low.and(0x00ff00ff).or(high.shlShorts(8)), low.and(0xff00ff00).shr(8).or(high.and(0xff00ff00))];
}

class LaneReader implements RowReader<HostWords, HostVector> {
  private readonly windows: Window[] = [];
  private readonly masks = new Map<string, HostWords>();
  private maskUses = 0;
  private readonly floats = new Map<string, () => HostVector>();
  private readonly nibbles = new Map<HostWords, HostWords[]>();
  private readonly integers = new Map<string, HostWords>();
  private readonly lowered = new Map<HostVector, HostVector>();

  constructor(
    private readonly format: WeightFormat,
    private readonly blocks: readonly (readonly HostPointer[])[],
    private readonly count: number,
    private readonly spread: Spread = 1,
    /** The reader whose masks this one shares. */
    private readonly owner?: LaneReader,
  ) {}

  /**
   * Copies the lanes' scales side by side, in general registers, which the products leave idle. A load of them waits
   * until the copies have reached the cache, so this pays only where other work comes between.
   */
  gatherFloats(): void {
    const { scale, shift, blockSize, groupSize } = this.format;
    const factors = shift ? [scale, shift] : [scale];
    const lanes = this.blocks[scale.field.plane ?? 0];
    // An f16 shift lies right after its scale, so one copy takes both. They are unzipped within each 128-bit block.
    const unit = shift ? "f32" : scale.dtype;
    const ordered = shift && lanes.length > 4 ? [0, 1, 4, 5, 2, 3, 6, 7].map((lane) => lanes[lane]) : lanes;
    for (let index = 0; index < this.count * blockSize; index += groupSize) {
      const staging = scratch(scale.dtype, factors.length * lanes.length);
      const byte = positionOf(this.format, scale.field, index) / 8;
      for (const [i, lane] of ordered.entries()) staging.as(unit).at(i).copyFrom(lane.at(byte).as(unit));
      let loaded: HostVector[] | undefined;
      const load = (): HostVector[] => {
        const [a, b] = factors.map((_, i) => staging.at(i * lanes.length).load());
        return b ? [a.unzip("evens", b), a.unzip("odds", b)] : [a];
      };
      for (const [i, { field }] of factors.entries())
        this.floats.set(this.keyOf(field, index), () => {
          loaded ??= load();
          return loaded[i];
        });
    }
  }

  /** Assigns lines to readers so that adding up neighbouring lanes puts the results back in the order of the lines. */
  spreadOver(spread: Spread): LaneReader[] {
    return range(spread).map((part) => {
      const own = this.blocks.map((lines) => lines.filter((_, i) => Math.floor(((i % 4) * spread) / 4) === part));
      return new LaneReader(this.format, own, this.count, spread, this);
    });
  }

  gathered(field: Field, index: number): HostVector | undefined {
    return this.floats.get(this.keyOf(field, index))?.();
  }

  locate(field: Field, index: number, bytes: number): readonly [HostWords, number] {
    const plane = field.plane ?? 0;
    const position = positionOf(this.format, field, index);
    const byte = position >> 3;
    const holds = (window: Window): boolean => {
      const offset = byte - window.start;
      return window.plane === plane && offset >= 0 && offset < WINDOW && (offset % 4) + bytes <= 4;
    };
    const { start, words } = this.windows.find(holds) ?? this.open(plane, byte, bytes);
    return [words[((byte - start) >> 2) / this.spread], (position - 8 * start) % 32];
  }

  // The mask is kept in a register. As a memory operand it would use a load port, and loads are the bottleneck here.
  mask(pattern: number): HostWords {
    if (this.owner) return this.owner.mask(pattern);
    const key = `${pattern} ${Math.floor(this.maskUses++ / MASK_REACH)}`;
    return remember(this.masks, key, () => new HostWords(new VectorVariable(HostVector.bits(pattern))));
  }

  // Two masks split a word into nibbles, which serve all of its quads.
  spreadBits(word: HostWords, bit: number, to: number): HostWords {
    const both = remember(this.nibbles, word, () => []);
    both[(bit >> 2) & 1] ??= word.shr(bit & 4).and(0xf * EACH_BYTE);
    return both[(bit >> 2) & 1].moveByte(bit >> 3, 0).mul(SPREADER << to);
  }

  float(dtype: Factor["dtype"], word: HostWords, bit: number): HostVector {
    if (dtype === "f32") return word.vector;
    if (dtype === "bf16") return (bit === 0 ? word.shl(16) : word.and(0xffff0000)).vector;
    return (bit === 0 ? word.and(0xffff) : word.shr(16)).widenHalf();
  }

  byte(word: HostWords, byte: number | "only"): readonly [HostVector, number] {
    if (byte === "only") return [word.toFloat(), 0];
    return [word.moveByte(byte, 0).toFloat(), 0];
  }

  // The integers of four groups often share their words, and are then put together at once.
  fourIntegers({ fields }: PackedInteger, index: number): readonly [four: HostWords, byte: number] | undefined {
    const places = fields.map((field) => this.locate(field, index, 1));
    const byte = places[0][1] >> 3;
    if (places.some(([, bit]) => bit >> 3 !== byte)) return undefined;
    const key = fields.map((field) => this.keyOf(field, index, 8 * byte)).join();
    const four = remember(this.integers, key, () => {
      const [[first, start], second] = places;
      // Fields that follow one another in a byte need one mask.
      if (second?.[0] === first && second[1] === start + fields[0].bits)
        return first.shr(start % 8).and((2 ** bitsOf({ fields }) - 1) * EACH_BYTE);
      const parts = places.map(([word, bit], i) => {
        const { bits } = fields[i];
        const to = bitsOf({ fields: fields.slice(0, i) });
        return bits === 8 ? word : moveBits(word, bit % 8, to).and(((2 ** bits - 1) << to) * EACH_BYTE);
      });
      return parts.reduce((a, b) => a.or(b));
    });
    return [four, byte];
  }

  times(float: HostVector, integer: PackedInteger, index: number): HostVector | undefined {
    const [four, byte] = this.fourIntegers(integer, index) ?? [];
    if (!four || byte === undefined) return undefined;
    if (!integer.isSigned) return four.moveByte(byte, 0).toFloat().mul(float);
    // At the top of a word a byte keeps its sign.
    const lowered = remember(this.lowered, float, () => float.mul(2 ** -24));
    return four.moveByte(byte, 3).toFloat().mul(lowered);
  }

  lookUp(codes: HostWords, levels: readonly number[]): HostVector[] {
    const halvesAt = (bit: number): number[] => levels.map((level) => f32ToBits(level) >>> bit);
    const [lows, highs] = [0, 16].map((bit) => lookUpShorts(codes, halvesAt(bit)));
    const firstTwo = lows.map((low, i) => low.and(0xffff).or(highs[i].shl(16)));
    const lastTwo = lows.map((low, i) => low.shr(16).or(highs[i].and(0xffff0000)));
    return [...firstTwo, ...lastTwo].map(({ vector }) => vector);
  }

  private keyOf(field: Field, index: number, bitsBefore = 0): string {
    return `${field.plane} ${positionOf(this.format, field, index) - bitsBefore}`;
  }

  /** Loads a window. It never reads past the blocks, since mapped memory may end there. */
  private open(plane: number, byte: number, bytes: number): Window {
    const size = this.count * this.format.blockBytes[plane];
    const last = Math.max(size - WINDOW, 0);
    // A whole word must stay whole, so the window moves back by whole words to fit.
    const start = byte <= last ? byte : bytes === 4 ? byte - 4 * Math.ceil((byte - last) / 4) : last;
    const pointers = this.blocks[plane].map((block) => {
      if (size >= WINDOW) return block.at(start);
      const copy = scratch("u8", WINDOW);
      for (let i = 0; i < size; i++) copy.at(i).copyFrom(block.at(i));
      return copy;
    });
    const window = { plane, start, words: HostWords.loadAcross(pointers, this.spread) };
    this.windows.push(window);
    return window;
  }
}

export interface HostFormat extends WeightFormat {
  /** Of each 16 weights the even ones come first, and the activations must be put in that order. */
  readonly isEvensFirst?: boolean;
}

/** Where a weight of a renumbered format lies in the original. */
export function storedIndex(index: number): number {
  return index - (index % 16) + 2 * (index % 8) + ((index >> 3) & 1);
}

/** Where neighbouring codes share a byte, renumbers the weights so that one mask gives a quad. */
export function hostFormatOf(format: WeightFormat): HostFormat {
  const [field, high] = format.code?.fields ?? [];
  if (!field || high || field.at(1) - field.at(0) !== 4) return format;
  const at = (index: number): number => field.at(storedIndex(index));
  return { ...format, name: `${format.name}_evens`, code: { fields: [{ ...field, at }] }, isEvensFirst: true };
}

/** How many neighbouring lanes share a line's codes, a quad each. */
export type Spread = 1 | 2 | 4;

export class LaneWeights extends Unpacker<HostWords, HostVector> {
  constructor(
    format: WeightFormat,
    private readonly lanes: LaneReader,
  ) {
    super(format, lanes);
  }

  /** A factor's integer for a group. Signed ones come 2²⁴ times too large. */
  integerOf({ times }: Factor, index: number): () => HostWords {
    const [four, byte] = this.lanes.fourIntegers(times as PackedInteger, index) as readonly [HostWords, number];
    return () => four.moveByte(byte, times?.isSigned ? 3 : 0);
  }

  /** Readers of the codes alone, each for some of the lines. */
  spreadOver(spread: Spread): LaneWeights[] {
    return spread === 1 ? [this] : this.lanes.spreadOver(spread).map((reader) => new LaneWeights(this.format, reader));
  }
}

export interface ReadOptions {
  /** How many neighbouring blocks each lane reads. Default 1. */
  readonly count?: number;
  /** Whether enough work comes before the first scale is needed to gather the scales ahead. */
  readonly gathers?: boolean;
}

/** `blocks` has, for each plane, the u8 address of each lane's block. */
export function laneWeights(
  format: WeightFormat,
  blocks: readonly (readonly HostPointer[])[],
  { count = 1, gathers = false }: ReadOptions = {},
): LaneWeights {
  const reader = new LaneReader(format, blocks, count);
  if (gathers) reader.gatherFloats();
  return new LaneWeights(format, reader);
}
