import { fail } from "../../core/errors.js";
import { product, range } from "../../core/integers.js";
import { thread } from "../dsl/geometry.js";
import type { U32 } from "../dsl/int.js";
import { type ConstPointer, MASK, pointerKind } from "../dsl/pointer.js";
import type { Pred } from "../dsl/predicate.js";
import { ANY, COUNT, checkCall, checkKind, checkMethods, FUNCTION, record } from "../dsl/signature.js";
import { trace } from "../dsl/trace.js";
import type { Value } from "../dsl/value.js";
import { Vec } from "../dsl/vec.js";
import { asyncCopy } from "./async-copy.js";
import { SharedTile, TILE } from "./shared-tile.js";

/** Where some elements lie in global memory. Where `mask` is false they count as zeros. */
export interface Source {
  readonly pointer: ConstPointer<Value, "global">;
  readonly mask?: Pred;
}

/** The second half of a copy: what remains to be done before the data can be awaited. */
export type Deposit = () => void;

const SHAPE = record({ rows: COUNT, columns: COUNT, chunk: COUNT });
const SOURCE = record({ pointer: pointerKind("global"), mask: MASK });

/**
 * Shares the filling of a tile among a block's threads. Each takes one 16-byte chunk of several rows, and
 * neighbours take neighbouring chunks, so that global reads coalesce.
 */
export class TileCopy {
  /** The rows that this thread fills. */
  readonly rows: readonly U32[];
  /** The first column of each access that this thread makes to a row. */
  readonly columns: readonly U32[];
  private readonly rowsPerPass: number;

  /** `width` is how many elements one access can take: as many as the source's alignment allows. */
  constructor(
    tile: Pick<SharedTile<Value>, "rows" | "columns" | "chunk">,
    private readonly width: number,
  ) {
    checkCall("TileCopy", arguments, { tile: tile instanceof SharedTile ? ANY : SHAPE, width: COUNT });
    const { rows, columns, chunk } = tile;
    const threads = product(trace().threads);
    const threadsPerRow = columns / chunk;
    this.rowsPerPass = threads / threadsPerRow;
    if (!Number.isInteger(this.rowsPerPass) || rows % this.rowsPerPass !== 0 || chunk % width !== 0) {
      fail("INVALID_ARGUMENT", `${threads} threads cannot share a ${rows}×${columns} tile evenly in runs of ${width}`);
    }
    this.rows = range(rows / this.rowsPerPass).map((pass) =>
      thread.index.div(threadsPerRow).add(pass * this.rowsPerPass),
    );
    this.columns = range(chunk / width).map((piece) =>
      thread.index
        .rem(threadsPerRow)
        .mul(chunk)
        .add(piece * width),
    );
  }

  /**
   * Starts to fill `tile`; `locate` is given indices into `rows` and `columns`. Where `cp.async` cannot do the
   * copy (sm_75, two-byte accesses, a change of type) the data waits in registers until the deposit is called.
   */
  start<V extends Value>(tile: SharedTile<V>, locate: (row: number, column: number) => Source): Deposit {
    const { width } = this;
    const deposits = this.rows.map((_, row): Deposit => {
      const to = tile.at([this.rows[0], this.columns[0]], [row * this.rowsPerPass, 0]);
      const sources = this.columns.map((_, column) =>
        checkKind("start: what locate returns", locate(row, column), SOURCE),
      );
      if (trace().target.hasAsyncCopy && sources[0].pointer.type === tile.type && width * tile.type.bits >= 32) {
        sources.forEach(({ pointer, mask }, i) => {
          asyncCopy.start(to.at(i * width), pointer.as(tile.type), { width, mask });
        });
        return () => {};
      }
      const held = Vec.concat(sources.map(({ pointer, mask }) => pointer.load(0, { width, mask })));
      return () => to.store(0, held.to(tile.type));
    });
    return () => {
      for (const deposit of deposits) deposit();
    };
  }
}

checkMethods("", TileCopy.prototype, { start: { tile: TILE, locate: FUNCTION } });
