// Activations, laid out for the product: for each block of 32 a record of words, then a scale, then a sum for each
// span.

import {
  deinterleave,
  type HostInt,
  type HostPointer,
  type HostVector,
  HostWords,
  loop,
  reduceLanes,
  scratch,
} from "../../../../compiler/host/index.js";
import { f32ToBits } from "../../../../core/floats.js";
import { range } from "../../../../core/integers.js";
import type { LineReader } from "../../../../engines/gemm/host/reader.js";
import type { HostFormat } from "../../unpack/host-reader.js";
import { QUAD } from "../../unpack/unpacker.js";
import { BLOCK, type Multiplier } from "./multipliers.js";

/** Activations that are converted to f32 at a time. */
const PIECE = 1024;
/** Adding this rounds a float to an integer, which its low bits then hold in two's complement. */
const ROUNDER = 1.5 * 2 ** 23;
const ROUNDER_BITS = f32ToBits(ROUNDER);
/** No sum of a span's integer products is larger. */
const LARGEST_SUM = 2 ** 28;

/** The size of a record, in words. */
export function recordSize({ name, perWord, digits, span, hasWideScales }: Multiplier): number {
  return (digits * BLOCK) / perWord + (name === "floats" ? 0 : 1 + BLOCK / span + (hasWideScales ? 1 : 0));
}

/** One row's record. `index` counts weights from the start of its block. Every lane gets the same value. */
export class ActivationRecord {
  constructor(
    private readonly multiplier: Multiplier,
    private readonly start: HostPointer,
  ) {}

  /** The words of all quads lie together for each place in a quad. */
  word(index: number, digit = 0): HostPointer {
    const place = (index % QUAD) / this.multiplier.perWord + digit;
    return this.start.at(place * (BLOCK / QUAD) + Math.floor(index / QUAD));
  }

  get scale(): HostPointer {
    return this.start.at((this.multiplier.digits * BLOCK) / this.multiplier.perWord);
  }

  /**
   * The sum of the span's integers, as a float that the weights' offset multiplies. If the multiplier has a zero point,
   * it is instead −zero × sum, an integer that the accumulator starts from. If it is factored, it is scale × sum.
   */
  sum(index: number): HostPointer {
    return this.scale.at(1 + Math.floor(index / this.multiplier.span));
  }

  /**
   * With wide scales, the part of this block's scale that comes before the weights'. `scale` is then the rest. No
   * product on the way leaves the range unless the result does.
   */
  get earlyScale(): HostPointer {
    return this.sum(BLOCK);
  }
}

function storeFirst(to: HostPointer, value: HostVector, lanes: number, step = lanes): void {
  const staging = scratch("f32", lanes);
  staging.store(value);
  for (const i of range(lanes / step)) to.at(i).copyFrom(staging.at(i * step));
}

/** The scale that brings a block's largest magnitude to at most `largest`. It is never zero. */
function scaleFor(absMax: HostVector, largest: number): HostVector {
  const nearest = absMax.div(largest);
  // A subnormal quotient may lie far below the true one, so the scale is rounded up.
  const scale = nearest.mul(largest).lt(absMax).select(nearest.bitwise("addBits", 1), nearest);
  return absMax.eq(0).select(1, scale);
}

function fillRecord(multiplier: Multiplier, from: HostPointer, record: ActivationRecord, lanes: number): void {
  // A lane takes a quad, so that packing needs no shuffle.
  const firsts = range(BLOCK / QUAD / lanes).map((i) => i * lanes * QUAD);
  const parts = firsts.map((first) => HostWords.loadAcross(range(lanes).map((lane) => from.at(first + QUAD * lane))));
  const store = (quads: readonly (readonly HostWords[])[]): void => {
    for (const [i, four] of quads.entries())
      for (const [j, word] of multiplier.activations(four).entries()) record.word(firsts[i], j).store(word.vector);
  };
  if (multiplier.name === "floats") {
    store(parts);
    return;
  }
  const add = (a: HostVector, b: HostVector) => a.add(b);
  const larger = (a: HostVector, b: HostVector) => a.atLeast(b);
  const sizes = parts.flat().map(({ vector }) => vector.abs());
  const scale = scaleFor(reduceLanes(sizes.reduce(larger), larger), multiplier.largest);
  // The inverse of a tiny scale would overflow.
  const rounded = parts.map((four) => four.map(({ vector }) => vector.div(scale).add(ROUNDER)));
  store(rounded.map((four) => four.map((vector) => new HostWords(vector))));

  const accumulators = rounded.map((four) => reduceLanes(four.map((it) => it.sub(ROUNDER)).reduce(add), add, 4));
  const [first] = accumulators;
  const halves = lanes > 4 ? [first.unzip("evenBlocks", first), first.unzip("oddBlocks", first)] : accumulators;
  const total = halves.reduce(add);
  const early = multiplier.hasWideScales ? scale.atLeast(1 / LARGEST_SUM).atMost(1) : undefined;
  // The integers cannot hold a NaN or an infinity. Either makes the total NaN, and the scale carries that on.
  storeFirst(record.scale, total.fma(0, early ? scale.div(early) : scale), lanes);
  if (early) storeFirst(record.earlyScale, early, lanes);
  const stored = (sum: HostVector): HostVector =>
    multiplier.zero
      ? new HostWords(sum.add(ROUNDER)).add(-ROUNDER_BITS).mul(-multiplier.zero).vector
      : sum.mul(multiplier.isFactored ? scale : (early ?? 1));
  if (multiplier.span === BLOCK) storeFirst(record.sum(0), stored(total), lanes);
  else for (const [i, sum] of accumulators.entries()) storeFirst(record.sum(firsts[i]), stored(sum), lanes, 4);
}

/** Copies a block, with the even ones of each 16 activations before the odd. */
function evensFirst(from: HostPointer, lanes: number): HostPointer {
  const to = scratch("f32", BLOCK);
  for (let first = 0; first < BLOCK; first += 2 * lanes) {
    const halves = deinterleave([from.at(first).load(), from.at(first + lanes).load()]);
    for (const [i, half] of halves.entries()) to.at(first - (first % 16) / 2 + 8 * i).store(half);
  }
  return to;
}

interface RowSource {
  readonly format: HostFormat;
  readonly read: LineReader;
  readonly row: HostInt;
  readonly depth: HostInt;
}

/** Writes the records of one row, `pitch` words apart. */
export function prepareRow(multiplier: Multiplier, source: RowSource, to: HostPointer, pitch: number, lanes: number) {
  const { format, read, row, depth } = source;
  const piece = scratch("f32", PIECE + lanes);
  loop({ to: depth, step: PIECE }, (first) => {
    const count = depth.sub(first).min(PIECE);
    read("depth", row, first, count, piece);
    loop({ to: count, step: BLOCK }, (index) => {
      const start = to.at(first.add(index).div(BLOCK).mul(pitch));
      const block = format.isEvensFirst ? evensFirst(piece.at(index), lanes) : piece.at(index);
      fillRecord(multiplier, block, new ActivationRecord(multiplier, start), lanes);
    });
  });
}
