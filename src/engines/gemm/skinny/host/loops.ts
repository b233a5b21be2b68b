// The inner loops of a skinny product, one for each layout of the matrix.

import {
  CACHE_LINE_BYTES,
  firstLanes,
  type HostInt,
  type HostPointer,
  type HostVector,
  loop,
  reduceLanes,
  scratch,
  VectorVariable,
  when,
} from "../../../../compiler/host/index.js";
import { sizeOf } from "../../../../core/dtypes.js";
import { range } from "../../../../core/integers.js";

/** Elements after each row of scratch memory. They leave room to overshoot, and keep rows in different cache sets. */
export const PADDING = 16;

export interface HostShape {
  /** How many vectors, and how many contiguous runs of the matrix, the registers work on at a time. */
  readonly vectors: number;
  readonly streams: number;
  /** These size the scratch memory. */
  readonly mostVectors: number;
  readonly mostLines: number;
  readonly blockDepth: number;
}

/** Elements from one row of scratch memory to the next. */
export function pitchesOf({ blockDepth, mostLines }: HostShape) {
  return { vectorPitch: blockDepth + PADDING, accumulatorPitch: mostLines + PADDING };
}

/** accumulators[row][line] += Σ vectors[row][d] × matrix[line, d], over one block of the depth. */
export interface Block {
  readonly shape: HostShape;
  readonly lanes: number;
  readonly matrix: HostPointer;
  /** From one contiguous run of the matrix to the next. */
  readonly stride: HostInt;
  readonly lines: HostInt;
  readonly depth: HostInt;
  readonly rows: HostInt;
  /** Each vector is followed by a register's worth of zeros. */
  readonly vectors: HostPointer;
  readonly accumulators: HostPointer;
}

/**
 * Walks along some runs together, a cache line at a time. `use` is given a loader for each run, and the index as
 * a variable part and a constant one.
 */
function walk(
  { lanes, shape, stride }: Block,
  runs: readonly HostPointer[],
  length: HostInt,
  use: (loads: readonly (() => HostVector)[], index: HostInt, offset: number) => void,
): void {
  const step = CACHE_LINE_BYTES / sizeOf(runs[0].dtype);
  const toNextRuns = stride.mul(shape.streams);
  const whole = (index: HostInt, count: number): void => {
    const places = runs.map((run) => run.at(index));
    // With one vector, so many runs are read at once that the hardware's prefetcher does better alone.
    if (count === step && shape.vectors > 1) for (const place of places) place.at(toNextRuns).prefetch();
    for (let offset = 0; offset < count; offset += lanes) {
      const loads = places.map((place) => () => place.at(offset).load());
      use(loads, index, offset);
    }
  };
  const bulk = loop({ to: length.sub(step - 1), step }, (index) => whole(index, step));
  const end = loop({ from: bulk, to: length.sub(lanes - 1), step: lanes }, (index) => whole(index, lanes));
  when(end.lt(length), () => {
    const count = length.sub(end);
    const mask = firstLanes(count);
    const loads = runs.map((run) => () => run.at(end).load({ count }).bitwise("and", mask));
    use(loads, end, 0);
  });
}

/** For a matrix that is K-major. */
export function addDotProducts(block: Block): void {
  const { shape, lanes, matrix, stride, lines, vectors, accumulators } = block;
  const { vectorPitch, accumulatorPitch } = pitchesOf(shape);
  const staging = scratch(accumulators.dtype, lanes);
  loop({ to: lines, step: shape.streams }, (firstLine) => {
    // Lines past the edge repeat the last one, and their results land in the padding.
    const runs = range(shape.streams).map((i) => matrix.at(firstLine.add(i).min(lines.sub(1)).mul(stride)));
    loop({ to: block.rows, step: shape.vectors }, (firstRow) => {
      const group = vectors.at(firstRow.mul(vectorPitch));
      const tile = range(shape.vectors).map(() => runs.map(() => new VectorVariable(0)));
      walk(block, runs, block.depth, (loads, index, offset) => {
        const column = group.at(index);
        const x = tile.map((_, row) => column.at(row * vectorPitch + offset).load());
        for (const [line, load] of loads.entries()) {
          const weights = load();
          for (const [row, ofRow] of tile.entries()) ofRow[line].set(weights.fma(x[row], ofRow[line]));
        }
      });
      const origin = accumulators.at(firstRow.mul(accumulatorPitch).add(firstLine));
      for (const [row, ofRow] of tile.entries()) {
        for (const [line, sum] of ofRow.entries()) {
          const slot = origin.at(row * accumulatorPitch + line);
          staging.store(reduceLanes(sum, (a, b) => a.add(b)).add(slot.splat()));
          slot.copyFrom(staging);
        }
      }
    });
  });
}

/** For a matrix whose lines lie side by side. */
export function addColumns(block: Block): void {
  const { shape, matrix, stride, depth, vectors, accumulators } = block;
  const { vectorPitch, accumulatorPitch } = pitchesOf(shape);
  const addDepths = (first: HostInt, count: number): void => {
    const runs = range(count).map((i) => matrix.at(first.add(i).mul(stride)));
    loop({ to: block.rows, step: shape.vectors }, (firstRow) => {
      const group = vectors.at(firstRow.mul(vectorPitch).add(first));
      const origin = accumulators.at(firstRow.mul(accumulatorPitch));
      const x = range(shape.vectors).map((row) => runs.map((_, i) => group.at(row * vectorPitch + i).splat()));
      walk(block, runs, block.lines, (loads, index, offset) => {
        const column = origin.at(index);
        const slots = x.map((_, row) => column.at(row * accumulatorPitch + offset));
        let totals = slots.map((slot) => slot.load());
        for (const [i, load] of loads.entries()) {
          const weights = load();
          totals = totals.map((total, row) => weights.fma(x[row][i], total));
        }
        for (const [row, slot] of slots.entries()) slot.store(totals[row]);
      });
    });
  };
  const bulk = loop({ to: depth.sub(shape.streams - 1), step: shape.streams }, (at) => addDepths(at, shape.streams));
  loop({ from: bulk, to: depth }, (at) => addDepths(at, 1));
}
