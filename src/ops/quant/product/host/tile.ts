// The inner product of the host kernels: some rows of activations by some vectors of lines, over one span.

import {
  type HostInt,
  type HostParamsOf,
  HostPointer,
  type HostVector,
  IntVariable,
} from "../../../../compiler/host/index.js";
import { chunked } from "../../../../core/collections.js";
import { range } from "../../../../core/integers.js";
import type { WeightFormat } from "../../../../core/weight-format.js";
import { type LaneWeights, laneWeights, type ReadOptions, type Spread } from "../../unpack/host-reader.js";
import type { PlaneParams } from "../../unpack/planes.js";
import type { Affine } from "../../unpack/unpacker.js";
import type { ActivationRecord } from "./activations.js";
import type { Multiplier } from "./multipliers.js";

/** A line for each lane, from `first` on. Lines past the last of the `n` repeat it, and their sums are dropped. */
export function linesFrom(first: HostInt, n: HostInt, lanes: number): HostInt[] {
  const last = n.sub(1);
  return range(lanes).map((lane) => first.add(lane).min(last));
}

/** Reads a line in each lane, one block after another. */
export class LineCursor {
  private readonly addresses: IntVariable[][];

  constructor(
    private readonly format: WeightFormat,
    planes: HostParamsOf<PlaneParams>,
    lines: readonly HostInt[],
    firstBlock: HostInt,
  ) {
    this.addresses = planes.map(({ data, rowBytes }, plane) => {
      const start = data.at(firstBlock.mul(format.blockBytes[plane]));
      return lines.map((line) => new IntVariable(start.at(line.mul(rowBytes)).address));
    });
  }

  get blocks(): HostPointer[][] {
    return this.addresses.map((lanes) => lanes.map((address) => HostPointer.from("u8", address)));
  }

  /** Calls `use` with the next blocks, and moves past them. */
  next(use: (weights: LaneWeights) => void, options: ReadOptions = {}): void {
    const { count = 1 } = options;
    use(laneWeights(this.format, this.blocks, options));
    for (const [plane, lanes] of this.addresses.entries())
      for (const address of lanes) address.set(address.add(count * this.format.blockBytes[plane]));
  }
}

interface Cell {
  /** The open chain of each digit. */
  readonly partials: (HostVector | undefined)[];
  total?: HostVector;
}

/** With a single accumulator, the sum is cut into this many independent chains to hide the latency of an FMA. */
const FLOAT_CHAINS = 4;

/** The products over the span from `first`, for each record and each vector of lines. */
export class SpanProducts {
  private readonly cells: Cell[][];
  private readonly chain: number;
  private wordsLeft: number;

  constructor(
    private readonly multiplier: Multiplier,
    private readonly first: number,
    private readonly records: readonly ActivationRecord[],
    vectors: number,
    private readonly spread: Spread = 1,
  ) {
    this.cells = records.map(() => range(vectors * spread).map(() => ({ partials: [] })));
    this.wordsLeft = multiplier.span / multiplier.perWord / spread;
    const isAlone = multiplier.name === "floats" && records.length === 1;
    this.chain = isAlone ? this.wordsLeft / FLOAT_CHAINS : multiplier.chain;
  }

  /** What has been summed so far. */
  get partialSums(): HostVector[] {
    return this.cells.flat().flatMap(({ partials, total }) => [...partials, total].flatMap((it) => it ?? []));
  }

  /** The complete sum of a lone record and vector. */
  get total(): HostVector {
    return this.cells[0][0].total as HostVector;
  }

  get isComplete(): boolean {
    return this.wordsLeft === 0;
  }

  /** Takes a word of weights for each vector, in any order. `index` counts from the start of the records' block. */
  add(index: number, weights: readonly HostVector[]): void {
    const { multiplier } = this;
    const endsChain = --this.wordsLeft % this.chain === 0;
    for (const [row, record] of this.records.entries()) {
      for (const digit of range(multiplier.digits)) {
        const activations = record.word(index, digit).repeat(this.spread);
        for (const [vector, cell] of this.cells[row].entries()) {
          const partial = multiplier.multiplyAdd(weights[vector], activations, cell.partials[digit]);
          cell.partials[digit] = endsChain ? undefined : partial;
          if (!endsChain) continue;
          const startsAtZero = multiplier.zero && this.spread === 1;
          const before = cell.total ?? (startsAtZero ? record.sum(this.first).splat() : undefined);
          cell.total = multiplier.widen(partial, before, digit);
        }
      }
      if (this.isComplete && this.spread > 1) this.cells[row] = [{ partials: [], total: this.collect(row) }];
    }
  }

  /** Adds up the lanes that share a line. */
  private collect(row: number): HostVector {
    const { add, zero } = this.multiplier;
    let totals = this.cells[row].map(({ total }) => total as HostVector);
    while (totals.length > 1) totals = chunked(totals, 2).map(([a, b]) => add(a.unzip("evens", b), a.unzip("odds", b)));
    return zero ? add(totals[0], this.records[row].sum(this.first).splat()) : totals[0];
  }

  /** Gives the function that scales one record's products with a vector of lines, and adds them to a sum. */
  adderOf(row: number): (vector: number, affine: Affine<HostVector> | undefined, sum: HostVector) => HostVector {
    const record = this.records[row];
    const rowScale = record.scale.splat();
    const rowSum = record.sum(this.first).splat();
    const early = this.multiplier.hasWideScales ? record.earlyScale.splat() : 1;
    return (vector, affine, sum) => {
      const total = this.multiplier.toFloat(this.cells[row][vector].total as HostVector).mul(early);
      // Floats were scaled as they were unpacked.
      if (!affine) return total.add(sum);
      // The activations' scale comes last: it may be subnormal, or so large that their sum alone overflows.
      const { scale, offset } = affine;
      return (offset ? total.fma(scale, rowSum.mul(offset)) : total.mul(scale)).fma(rowScale, sum);
    };
  }
}
