// Activations, laid out for the product: for each block of 32 a record of words, then a scale, then a sum for each span.
import { range } from "../../../core/integers.js";
import {
  type HostInt,
  type HostPointer,
  type HostVector,
  HostWords,
  loop,
  reduceLanes,
  scratch,
} from "../../../host/index.js";
import type { LineReader } from "../../engines/matrix/host/reader.js";
import { QUAD } from "../unpack.js";
import { BLOCK, LARGEST, type Multiplier } from "./multipliers.js";

/** Activations that are converted to f32 at a time. */
const PIECE = 1024;
/** Adding this rounds a float to an integer, which its low bits then hold in two's complement. */
const ROUNDER = 1.5 * 2 ** 23;
/** A block below this is scaled as if it reached it, so that the scale's inverse stays finite. */
const SMALLEST = 2 ** -110;

/** In words. */
export function recordSize({ name, perWord, span }: Multiplier): number {
  return BLOCK / perWord + (name === "floats" ? 0 : 1 + BLOCK / span);
}

/** One row's record. `index` counts weights from the start of its block. Every lane gets the same value. */
export class ActivationRecord {
  constructor(
    private readonly multiplier: Multiplier,
    private readonly start: HostPointer,
  ) {}

  /** The words of all quads lie together for each place in a quad. */
  word(index: number): HostPointer {
    const place = (index % QUAD) / this.multiplier.perWord;
    return this.start.at(place * (BLOCK / QUAD) + Math.floor(index / QUAD));
  }

  get scale(): HostPointer {
    return this.start.at(BLOCK / this.multiplier.perWord);
  }

  /** Of the span's activations as rounded, for the weights' offset to multiply. */
  sum(index: number): HostPointer {
    return this.scale.at(1 + Math.floor(index / this.multiplier.span));
  }
}

function storeFirst(to: HostPointer, value: HostVector, lanes: number, step = lanes): void {
  const staging = scratch("f32", lanes);
  staging.store(value);
  for (const i of range(lanes / step)) to.at(i).copyFrom(staging.at(i * step));
}

function fillRecord(multiplier: Multiplier, from: HostPointer, record: ActivationRecord, lanes: number): void {
  // A lane takes a quad, so that packing needs no shuffle.
  const firsts = range(BLOCK / QUAD / lanes).map((i) => i * lanes * QUAD);
  const parts = firsts.map((first) => HostWords.loadAcross(range(lanes).map((lane) => from.at(first + QUAD * lane))));
  const store = (quads: readonly (readonly HostWords[])[]): void => {
    for (const [i, four] of quads.entries())
      for (const [j, word] of multiplier.activations(four).entries())
        record.word(firsts[i] + j * multiplier.perWord).store(word.vector);
  };
  if (multiplier.name === "floats") {
    store(parts);
    return;
  }
  const [add, larger] = [(a: HostVector, b: HostVector) => a.add(b), (a: HostVector, b: HostVector) => a.atLeast(b)];
  const sizes = parts.flat().map(({ vector }) => vector.abs());
  const peak = reduceLanes(sizes.reduce(larger), larger).atLeast(SMALLEST);
  const [scale, inverse] = [peak.mul(1 / LARGEST), peak.constant(LARGEST).div(peak)];
  const rounded = parts.map((four) => four.map(({ vector }) => vector.fma(inverse, ROUNDER)));
  store(rounded.map((four) => four.map((vector) => new HostWords(vector))));

  const sums = rounded.map((four) => reduceLanes(four.map((it) => it.sub(ROUNDER)).reduce(add), add, 4));
  const total = (lanes > 4 ? [sums[0].unzip("evenBlocks", sums[0]), sums[0].unzip("oddBlocks", sums[0])] : sums).reduce(
    add,
  );
  // The integers cannot hold a NaN or an infinity. Either makes the total NaN, and the scale carries that on.
  storeFirst(record.scale, total.fma(0, scale.mul(1 / multiplier.gain)), lanes);
  if (multiplier.span === BLOCK) storeFirst(record.sum(0), total.mul(scale), lanes);
  else for (const [i, sum] of sums.entries()) storeFirst(record.sum(firsts[i]), sum.mul(scale), lanes, 4);
}

export interface RowSource {
  readonly read: LineReader;
  readonly row: HostInt;
  readonly depth: HostInt;
}

/** Writes the records of one row, `pitch` words apart. */
export function prepareRow(
  multiplier: Multiplier,
  { read, row, depth }: RowSource,
  to: HostPointer,
  pitch: number,
  lanes: number,
): void {
  const piece = scratch("f32", PIECE + lanes);
  loop({ to: depth, step: PIECE }, (first) => {
    const count = depth.sub(first).min(PIECE);
    read("depth", row, first, count, piece);
    loop({ to: count, step: BLOCK }, (index) => {
      const start = to.at(first.add(index).div(BLOCK).mul(pitch));
      fillRecord(multiplier, piece.at(index), new ActivationRecord(multiplier, start), lanes);
    });
  });
}
