import { checkInteger } from "../../core/check.js";
import { fail } from "../../core/errors.js";
import { isPowerOfTwo } from "../../core/integers.js";
import { type U32, u32 } from "../dsl/int.js";
import { type Pointer, pointerKind } from "../dsl/pointer.js";
import { ANY, COUNT, checkCall, checkMethods, type Kind, kind, listOf, OFFSET, optional } from "../dsl/signature.js";
import { coerce, INTEGER, type Type, type Value } from "../dsl/value.js";

/** The widest access, and the unit that the swizzle moves. */
const CHUNK_BYTES = 16;
/** The bytes in one row of shared memory's 32 banks. */
export const LINE_BYTES = 128;
/** The swizzle's pattern repeats after this many rows. */
export const SWIZZLE_ROWS = LINE_BYTES / CHUNK_BYTES;

export type Coordinates<T> = readonly [row: T, column: T];

/**
 * A row-major matrix in shared memory, swizzled: each row's 16-byte chunks are permuted, so that one column of
 * chunks over eight rows touches every bank once. Rows and columns can then both be read without conflicts. A matrix
 * of longer rows than 128 bytes lies as panels of that width, one after another. TMA and `wgmma` use the same layout.
 */
export class SharedTile<V extends Value> {
  /** The bytes in one row of shared memory's banks, which is the width of a full panel: 128. */
  static readonly LINE_BYTES: number = LINE_BYTES;
  /** Elements in a chunk. They stay together and in order. */
  readonly chunk: number;
  readonly panelColumns: number;

  /** `memory` holds `rows × columns` elements. It should be aligned to 128 bytes, and for TMA and `wgmma` to 1024. */
  constructor(
    private readonly memory: Pointer<V, "shared">,
    readonly rows: number,
    readonly columns: number,
  ) {
    checkCall("SharedTile", arguments, { memory: pointerKind("shared"), rows: COUNT, columns: COUNT });
    this.chunk = (8 * CHUNK_BYTES) / memory.type.bits;
    this.panelColumns = Math.min(columns, (8 * LINE_BYTES) / memory.type.bits);
    if (!isPowerOfTwo(this.panelColumns / this.chunk) || columns % this.panelColumns !== 0) {
      fail(
        "INVALID_ARGUMENT",
        `a tile's row must be 16, 32, 64 or a multiple of 128 bytes, got ${columns} of ${this.type.name}`,
      );
    }
  }

  get type(): Type<V> {
    return this.memory.type;
  }

  /**
   * The element at `position + offset`. Put what is known while tracing in `offset`: most of it then becomes
   * the instruction's displacement, and many accesses share one address register.
   */
  at(position: Coordinates<U32 | number>, [down, across]: Coordinates<number> = [0, 0]): Pointer<V, "shared"> {
    const permuted = this.panelColumns / this.chunk;
    const nearDown = down % SWIZZLE_ROWS;
    const nearAcross = across % this.panelColumns;
    const row = coerce(u32, position[0]).add(nearDown);
    const column = coerce(u32, position[1]).add(nearAcross);
    const twist = row.div(SWIZZLE_ROWS / permuted).rem(permuted);
    const near = this.indexOf(row, column.xor(twist.mul(this.chunk)));
    return this.memory.at(near).at((down - nearDown) * this.panelColumns + (across - nearAcross) * this.rows);
  }

  /** One panel, as a tile of its own. */
  panel(index: number): SharedTile<V> {
    checkInteger("the index of a panel", index, 0, this.columns / this.panelColumns - 1);
    return new SharedTile(this.unswizzled(0, index * this.panelColumns), this.rows, this.panelColumns);
  }

  /**
   * @internal Where an element would be without the swizzle. TMA and `wgmma` start from there, and apply it themselves.
   */
  unswizzled(row: U32 | number, column: U32 | number): Pointer<V, "shared"> {
    const zero = u32.of(0);
    return this.memory.at(this.indexOf(coerce(u32, row), zero)).at(this.indexOf(zero, coerce(u32, column)));
  }

  /**
   * @internal TMA and `wgmma` swizzle by the address, so they agree with `at` only if the tile is aligned to the
   * pattern.
   */
  checkAligned(): void {
    const period = (SWIZZLE_ROWS * this.panelColumns * this.type.bits) / 8;
    const { arrayAlign } = this.memory;
    if (arrayAlign < period)
      fail("INVALID_ARGUMENT", `a tile for TMA or wgmma needs { align: ${period} } in its shared(), got ${arrayAlign}`);
  }

  private indexOf(row: U32, column: U32): U32 {
    const { rows, columns, panelColumns } = this;
    if (columns === panelColumns) return row.mul(columns).add(column);
    return column.div(panelColumns).mul(rows).add(row).mul(panelColumns).add(column.rem(panelColumns));
  }
}

export const TILE: Kind = kind("a SharedTile", (it) => it instanceof SharedTile);

checkMethods("", SharedTile.prototype, {
  at: { position: listOf(INTEGER, 2), offset: optional(listOf(OFFSET, 2)) },
  panel: { index: ANY },
});
