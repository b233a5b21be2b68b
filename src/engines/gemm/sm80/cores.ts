// The two ways in which a warp multiplies its part of a stage: on tensor cores, or with fused multiply-adds.
import { chunked } from "../../../core/collections.js";
import {
  type Float,
  type Major,
  Mma,
  range,
  type SharedTile,
  type Type,
  thread,
  type U32,
  type Value,
} from "../../../kernel.js";

/** One operand of a warp: where its part of the tile starts, and how long it is. */
export interface WarpStrip {
  readonly major: Major;
  readonly start: U32;
  readonly extent: number;
}

export interface Core<Acc extends Value = Float> {
  /** How much depth one slice covers. */
  readonly sliceDepth: number;
  readonly readAhead: boolean;
  /** Accumulator i of this lane lies at `position` plus `places[i]` in the warp's tile. */
  readonly position: readonly [row: U32, column: U32];
  readonly places: readonly (readonly [down: number, across: number])[];
  /** How many consecutive accumulators are side by side in a row. */
  readonly run: number;
  /** An accumulator's initial value. */
  readonly zero: Acc;
  read(a: SharedTile<Value>, b: SharedTile<Value>, k: number): readonly Value[];
  multiply(registers: readonly Value[], accumulators: readonly Acc[]): readonly Acc[];
}

/** The accumulators are f32, or i32 for integers. */
export function tensorCore(type: Type<Float>, a: WarpStrip, b: WarpStrip): Core;
export function tensorCore(type: Type, a: WarpStrip, b: WarpStrip, typeOfB: Type): Core<Value>;
export function tensorCore(type: Type, a: WarpStrip, b: WarpStrip, typeOfB: Type = type): Core<Value> {
  const mma = new Mma(type, typeOfB);
  const down = a.extent / Mma.ROWS;
  const across = b.extent / Mma.COLUMNS;
  return {
    sliceDepth: mma.depth,
    readAhead: true,
    position: mma.position,
    places: range(down * across * 4).map((i) => {
      const row = Math.floor(i / 4 / across);
      const column = Math.floor(i / 4) % across;
      return [row * Mma.ROWS + (i & 2) * 4, column * Mma.COLUMNS + (i & 1)];
    }),
    run: 2,
    zero: mma.sumType.of(0),
    read: (tileA, tileB, k) =>
      [
        ...mma.loadA({ tile: tileA, major: a.major, start: a.start, k }, a.extent),
        ...mma.loadB({ tile: tileB, major: b.major, start: b.start, k }, b.extent),
      ].flat(),
    multiply(registers, accumulators) {
      const words = registers as readonly U32[];
      const left = chunked(words.slice(0, 4 * down), 4);
      const right = chunked(words.slice(4 * down), 2);
      return chunked(accumulators, 4).flatMap((four, i) =>
        mma.multiply(left[Math.floor(i / across)], right[i % across], four),
      );
    },
  };
}

const LANES_DOWN = 4;
const LANES_ACROSS = 8;

/** A lane's rows of A or columns of B, spread so that every read of shared memory takes 16 bytes without a conflict. */
function laneStrip({ major, start, extent }: WarpStrip, lane: U32, lanes: number, chunk: number) {
  const run = major === "k" ? 1 : chunk;
  const position = lane.mul(run);
  const places = range(extent / lanes).map((i) => Math.floor(i / run) * run * lanes + (i % run));
  const origin = start.add(position);
  /** The lane's values for `chunk` depths, depth by depth. */
  const read = (tile: SharedTile<Value>, k: number): Value[] => {
    const load = (position: readonly [U32 | number, U32 | number], down: number, across: number): readonly Value[] =>
      tile.at(position, [down, across]).load(0, { width: chunk }).lanes;
    if (major === "mn")
      return range(chunk).flatMap((depth) =>
        chunked(places, run).flatMap(([place]) => load([0, origin], k + depth, place)),
      );
    const rows = places.map((place) => load([origin, 0], place, k));
    return range(chunk).flatMap((depth) => rows.map((row) => row[depth]));
  };
  return { position, places, run, read };
}

export function fmaCore(type: Type<Float>, a: WarpStrip, b: WarpStrip): Core {
  const chunk = 128 / type.bits;
  const rows = laneStrip(a, thread.lane.div(LANES_ACROSS), LANES_DOWN, chunk);
  const columns = laneStrip(b, thread.lane.rem(LANES_ACROSS), LANES_ACROSS, chunk);
  const down = rows.places.length;
  const across = columns.places.length;
  return {
    sliceDepth: chunk,
    // A second set of operands would not fit beside the accumulators.
    readAhead: false,
    position: [rows.position, columns.position],
    places: rows.places.flatMap((row) => columns.places.map((column) => [row, column] as const)),
    run: columns.run,
    zero: type.of(0),
    read: (tileA, tileB, k) => [...rows.read(tileA, k), ...columns.read(tileB, k)],
    multiply(registers, accumulators) {
      const values = registers as readonly Float[];
      const left = chunked(values.slice(0, chunk * down), down);
      const right = chunked(values.slice(chunk * down), across);
      return left.reduce<readonly Float[]>(
        (partial, column, depth) =>
          partial.map((sum, i) => column[Math.floor(i / across)].fma(right[depth][i % across], sum)),
        accumulators,
      );
    },
  };
}
