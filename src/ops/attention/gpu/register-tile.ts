// A tile spread over a warp's registers, in the layout of a tensor core's accumulator. Four neighbouring lanes, a quad,
// share each row. The FMA core keeps to the same layout, so masks, the softmax and stores are written once.

import { chunked } from "../../../core/collections.js";
import {
  type Float,
  type I64,
  i64,
  type Pointer,
  type Pred,
  range,
  type Type,
  thread,
  type U32,
  type Value,
  type Variable,
  Vec,
  variable,
  warp,
  when,
} from "../../../kernel.js";
import type { RowsSpec } from "../problem.js";

/** One lane's part of the tile, by row and then by column. Its row r is the warp's row 8r + lane / 4. */
export type RegisterTile = readonly (readonly Float[])[];

export const QUAD = 4;
/** The distance between two rows of one lane, which is the number of quads in a warp. */
export const ROW_STEP = 8;
/** How many neighbouring columns of a tile of scores one lane holds. */
export const SCORE_RUN = 2;

export const quadLane = (): U32 => thread.lane.rem(QUAD);

/** The rows of the block's tile that this lane holds. */
export const ownRows = (count: number): U32[] =>
  range(count).map((r) =>
    thread.warp
      .mul(ROW_STEP * count)
      .add(thread.lane.div(QUAD))
      .add(ROW_STEP * r),
  );

/** The column of a lane's value n, counted from the lane's first column, which is `run` × `quadLane()`. */
export const columnOf = (n: number, run = SCORE_RUN): number => QUAD * (n - (n % run)) + (n % run);

export const zeros = (type: Type<Float>, rows: number, columns: number): RegisterTile =>
  range(rows).map(() => range(columns / QUAD).map(() => type.of(0)));

export const mapTile = (tile: RegisterTile, formula: (value: Float, r: number, n: number) => Float): RegisterTile =>
  tile.map((row, r) => row.map((value, n) => formula(value, r, n)));

/** Carries a tile around a loop, or out of a branch. */
export class TileVariable {
  private readonly cells: Variable<Float>[][];

  constructor(initial: RegisterTile) {
    this.cells = initial.map((row) => row.map((value) => variable(value)));
  }

  get(): RegisterTile {
    return this.cells.map((row) => row.map((cell) => cell.get()));
  }

  set(tile: RegisterTile): void {
    for (const [r, row] of this.cells.entries()) for (const [n, cell] of row.entries()) cell.set(tile[r][n]);
  }
}

export function changeWhen(condition: Pred, tile: RegisterTile, change: (tile: RegisterTile) => RegisterTile) {
  const result = new TileVariable(tile);
  when(condition, () => result.set(change(tile)));
  return result.get();
}

/** Lane i of a quad gets word i of each lane. */
function transposeInQuad(words: readonly U32[]): readonly U32[] {
  const held = [...words];
  for (const bit of [1, 2]) {
    const isUpper = quadLane().and(bit).ne(0);
    for (const low of range(QUAD).filter((i) => !(i & bit))) {
      const received = warp.shuffleXor(isUpper.select(held[low], held[low + bit]), bit);
      [held[low], held[low + bit]] = [isUpper.select(received, held[low]), isUpper.select(held[low + bit], received)];
    }
  }
  return held;
}

interface RowTarget {
  readonly start: Pointer<Value, "global">;
  /** The distance between the row's elements. It is used only where an access takes one element. */
  readonly stride: I64;
  readonly mask: Pred;
}

/** Stores one row of a tile in which each lane holds runs of `run` columns. */
export function storeRow(values: readonly Float[], run: number, { size, width }: RowsSpec, target: RowTarget): void {
  const { start, stride, mask } = target;
  const put = (piece: Vec<Value>, first: U32, offset: number): void => {
    if (offset >= size) return;
    const place = width > 1 ? start.at(first).at(offset) : start.at(first.add(offset).to(i64).mul(stride));
    place.store(0, piece, { mask: size >= QUAD * values.length ? mask : mask.and(first.lt(size - offset)) });
  };
  const group = QUAD * run;
  if (width === group && run * start.type.bits === 32 && values.length % group === 0) {
    // A transpose within the quad turns four-byte stores into whole 32-byte sectors.
    for (const [i, part] of chunked(values, group).entries()) {
      const words = transposeInQuad(Vec.of(part).to(start.type).words());
      put(Vec.fromWords(start.type, words), quadLane().mul(group), QUAD * group * i);
    }
    return;
  }
  const count = Math.min(width, run);
  for (const [i, part] of chunked(values, count).entries())
    put(Vec.of(part).to(start.type), quadLane().mul(run), columnOf(i * count, run));
}
