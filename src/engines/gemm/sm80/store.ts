// A lane's accumulators are scattered over the warp's tile. They pass through shared memory, so that the
// epilogue runs as a short loop over whole rows, with wide and coalesced accesses.

import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { chunked } from "../../../core/collections.js";
import { type Float, loop, type Pointer, range, thread, type U32, u32, Vec, warp } from "../../../kernel.js";
import type { Core } from "./cores.js";
import type { ColumnWriter } from "./writer.js";

/** Shifts each row by eight banks, so that the rows of one fragment do not collide. */
const PADDING = 8;
/** Every core's `position` stays within this many rows, so an accumulator's `places` entry alone decides its pass. */
const MIN_ROWS = 16;

/** The shared memory through which one warp passes `rows` rows at a time. */
export interface Patch {
  readonly rows: number;
  readonly columns: number;
  readonly elements: number;
}

/** The tallest patch within `budget` elements. */
export function patchFor(warpRows: number, columns: number, budget: number): Patch {
  let rows = warpRows;
  while (rows > MIN_ROWS && rows * (columns + PADDING) > budget) rows /= 2;
  return { rows, columns, elements: rows * (columns + PADDING) };
}

interface ColumnOptions {
  readonly core: Pick<Core, "position" | "places" | "run">;
  readonly patch: Patch;
  /** The first column of the warp's tile, counted in the whole result. */
  readonly firstColumn: U32;
  readonly width: number;
  writerFor(column: U32): ColumnWriter;
}

/** `memory` is the warp's patch, and `rowAt` gives the row of the result for each row of the warp's part. */
type Store = (accumulators: readonly Float[], memory: Pointer<Float, "shared">, rowAt: (row: U32) => U32) => void;

/** Computes once what depends only on the columns, for a warp that stores many rows in the same columns. */
export function prepareStores({ core, patch, firstColumn, width, writerFor }: ColumnOptions): Store {
  const pitch = patch.columns + PADDING;
  const lanesPerRow = Math.min(patch.columns / width, WARP_SIZE);
  const writers = range(patch.columns / (lanesPerRow * width)).map((group) => {
    const column = thread.lane
      .rem(lanesPerRow)
      .add(group * lanesPerRow)
      .mul(width);
    return { column, write: writerFor(firstColumn.add(column)) };
  });

  return (accumulators, memory, rowAt) => {
    // Eight f32 take two accesses. A row stores all first halves and then all second halves, so both accesses are
    // dense.
    const isSplit = width === 8 && memory.type.bits === 32;
    const secondHalf = patch.columns / 2 + 4;
    const placeOf = (column: U32): U32 =>
      isSplit ? column.div(8).mul(4).add(column.rem(4)).add(column.div(4).rem(2).mul(secondHalf)) : column;
    const read = (row: U32, column: U32): Vec<Float> => {
      const first = memory.at(row.mul(pitch).add(placeOf(column)));
      return isSplit ? Vec.concat([0, secondHalf].map((at) => first.load(at, { width: 4 }))) : first.load(0, { width });
    };
    const own = memory.at(core.position[0].mul(pitch).add(placeOf(core.position[1])));
    // Where eight lanes read two rows at once, they take rows that are two apart, which lie in different banks.
    const rank = thread.lane.div(lanesPerRow);
    const laneRow = isSplit && lanesPerRow === 4 ? rank.and(4).add(rank.and(1).mul(2)).add(rank.shr(1).and(1)) : rank;
    const height = Math.max(...core.places.map(([down]) => down)) + 1;

    for (let top = 0; top < height; top += patch.rows) {
      if (top > 0) warp.sync();
      for (const [i, values] of chunked(accumulators, core.run).entries()) {
        const [down, across] = core.places[i * core.run];
        if (down >= top && down < top + patch.rows)
          own.at(placeOf(u32.of(across))).store((down - top) * pitch, Vec.of(values));
      }
      warp.sync();
      loop({ from: laneRow, to: patch.rows, step: WARP_SIZE / lanesPerRow }, (row) => {
        for (const { column, write } of writers) write(rowAt(row.add(top)), read(row, column));
      });
    }
  };
}
