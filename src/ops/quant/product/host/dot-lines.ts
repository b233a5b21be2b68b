// The inner loop for one row of activations. The weights go from memory through registers, and are never stored.

import {
  computeHere,
  HostInt,
  type HostParamsOf,
  HostPointer,
  type HostTarget,
  type HostVector,
  IntVariable,
  loopWhile,
  VectorVariable,
} from "../../../../compiler/host/index.js";
import { remember } from "../../../../core/collections.js";
import { range } from "../../../../core/integers.js";
import { type Field, positionOf, type WeightFormat } from "../../../../core/weight-format.js";
import type { HostFormat, LaneWeights, Spread } from "../../unpack/host-reader.js";
import type { PlaneParams } from "../../unpack/planes.js";
import { QUAD } from "../../unpack/unpacker.js";
import { ActivationRecord, recordSize } from "./activations.js";
import { BLOCK, type Multiplier } from "./multipliers.js";
import { readAhead } from "./read-ahead.js";
import { scalingOf } from "./scaling.js";
import { LineCursor, SpanProducts } from "./tile.js";

/** Small blocks are taken several at a time, so that one's scale is converted while the next is multiplied. */
const weightsPerIteration = ({ hasVnni }: HostTarget): number => (hasVnni ? 128 : 64);
/** A span is scaled this many quads after its last product, when that product's latency has passed. */
const FINISH_DELAY = 2;
const QUADS_IN_A_LOAD = 4;

interface Row {
  readonly target: HostTarget;
  readonly multiplier: Multiplier;
  readonly records: HostPointer;
  readonly end: HostInt;
  /** How many lines the matrix has. */
  readonly n: HostInt;
}

/**
 * Lanes that share a line need fewer shuffles to load it and share each load of activations, but each has its own sums
 * to widen and to keep in registers.
 */
function spreadOf(format: HostFormat, { name, digits }: Multiplier, { isNative }: HostTarget): Spread {
  if (name === "floats" || format.code?.fields.some(({ at }) => at(1) - at(0) !== 8)) return 1;
  // A large block has accumulators for several spans at once, which fill AVX2's registers.
  if (format.scale.times) return isNative ? 1 : 4;
  return digits > 1 || !isNative || format.isEvensFirst ? 2 : 4;
}

/** Whether to gather the scales ahead. q8_0 is bound by memory, so copying its scales early would only stall. */
function gathersScales({ scale, code, blockSize, blockBytes }: WeightFormat, count: number): boolean {
  const waitsForMemory = code?.isSigned === true && blockBytes.length === 1;
  return !scale.times && !waitsForMemory && count * blockSize > BLOCK;
}

/** The first weight of each quad of some blocks, in an order that uses up each loaded word soon. */
function quadsAsStored(format: WeightFormat, { name, span }: Multiplier, count: number): number[] {
  const fields = format.code?.fields ?? [format.scale.field];
  const position = (field: number, index: number): number => positionOf(format, fields.at(field) as Field, index);
  const quads = range((count * format.blockSize) / QUAD).map((i) => i * QUAD);
  // Floats fill the registers with one span.
  if (name === "floats") return quads;
  if (span === BLOCK) return quads.sort((a, b) => position(0, a) - position(0, b));
  // A span of 16 lies within one load, so it stays whole, beside those that share its high bits.
  const high = (index: number): number => position(-1, index - (index % span)) >> 3;
  const low = (index: number): number => position(0, index - (index % span));
  return quads.sort((a, b) => high(a) - high(b) || low(a) - low(b));
}

/**
 * Adds the products of `count` blocks to `before`. `between` is called before each quad, with its number and their
 * count.
 */
function dotBlocks(
  weights: LaneWeights,
  count: number,
  { target, multiplier, records }: Row,
  before: HostVector,
  between: (quad: number, quads: number) => void,
): HostVector {
  const { format } = weights;
  const { span, perWord } = multiplier;
  const scaling = scalingOf(weights, multiplier, before);
  const spread = spreadOf(format, multiplier, target);
  const parts = weights.spreadOver(spread);
  const quads = quadsAsStored(format, multiplier, count).filter((quad) => quad % (QUAD * spread) === 0);
  const delay = Math.ceil(FINISH_DELAY / spread);
  const open = new Map<number, SpanProducts>();
  const recent = new Set<SpanProducts>();
  const due = new Map<number, () => void>();
  for (const i of range(quads.length + delay)) {
    if (i < quads.length) {
      between(i, quads.length);
      const quad = quads[i];
      const first = quad - (quad % span);
      const record = new ActivationRecord(multiplier, records.at(Math.floor(quad / BLOCK) * recordSize(multiplier)));
      const products = remember(open, first, () => new SpanProducts(multiplier, first % BLOCK, [record], 1, spread));
      const words = parts.map((part) => multiplier.weights(part, quad));
      for (const j of words[0].keys()) {
        const ofParts = words.map((own) => own[j]);
        products.add((quad % BLOCK) + j * perWord, ofParts);
      }
      recent.add(products);
      if (((i + 1) * spread) % QUADS_IN_A_LOAD === 0) {
        computeHere([...recent].flatMap(({ partialSums }) => partialSums));
        recent.clear();
      }
      if (products.isComplete) due.set(i + delay, () => scaling.add(first, products, record));
    }
    due.get(i)?.();
  }
  return scaling.total();
}

/** Each lane gets the product of the row and its line. */
export function dotLines(format: WeightFormat, planes: HostParamsOf<PlaneParams>, lines: HostInt[], row: Row) {
  const { target, multiplier, end, n } = row;
  const sum = new VectorVariable(0);
  const record = new IntVariable(row.records.address);
  const recordBytes = (4 * recordSize(multiplier) * format.blockSize) / BLOCK;
  const cursor = new LineCursor(format, planes, lines, HostInt.of(0));
  const ahead = readAhead(target, planes[0], { first: lines[0], lanes: lines.length, n }, format.blockBytes[0]);
  const isScaled = multiplier.name !== "floats";
  const iteration = (count: number): void => {
    const rest = { ...row, records: HostPointer.from("f32", record) };
    cursor.next(
      (weights) => sum.set(dotBlocks(weights, count, rest, sum, (part, parts) => ahead.request(part, parts, count))),
      { count, gathers: isScaled && gathersScales(format, count) },
    );
    record.set(record.add(count * recordBytes));
    ahead.advance(count);
  };
  // V8 spills in a longer iteration, which pays there only if the scales have a plane of their own.
  const blocks = !target.isNative && planes.length === 1 ? 1 : weightsPerIteration(target) / format.blockSize;
  if (isScaled && blocks > 1) {
    const last = end.sub(blocks * recordBytes);
    loopWhile(
      () => record.le(last),
      () => iteration(blocks),
    );
  }
  loopWhile(
    () => record.ne(end),
    () => iteration(1),
  );
  return sum;
}
