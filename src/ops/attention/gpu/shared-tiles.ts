// Tiles in shared memory, and the multi-stage pipeline that fills them from global memory.
import { type RealDType, sizeOf } from "../../../core/dtypes.js";
import { ceilPowerOfTwo, clamp, roundUp } from "../../../core/integers.js";
import {
  asyncCopy,
  block,
  elementType,
  type Float,
  type I32,
  type I64,
  i64,
  loop,
  loopWhile,
  type Pred,
  pred,
  range,
  SharedTile,
  type Source,
  shared,
  type Target,
  TileCopy,
  thread,
  type U32,
  u32,
  Vec,
  variable,
} from "../../../kernel.js";
import type { RowsSpec, Span } from "../problem.js";

/** Products run over whole steps of a tensor core. The columns past a ragged head are zeros. */
export const depthOf = ({ size }: RowsSpec): number => roundUp(size, 16);
export const columnsOf = (rows: RowsSpec): number => ceilPowerOfTwo(depthOf(rows));

/** Whether `cp.async` can move these rows into a tile of `dtype`. In f64 no registers are left for its addresses. */
export const copiesAsync = ({ hasAsyncCopy }: Target, dtype: RealDType, rows: RowsSpec): boolean =>
  hasAsyncCopy && dtype !== "f64" && rows.dtype === dtype && rows.width * sizeOf(dtype) >= 4;

/** The most loads that a thread has in flight where it must copy through registers. */
const LOADS_IN_FLIGHT = 4;

export interface RingOptions {
  readonly target: Target;
  readonly threads: number;
  readonly dtype: RealDType;
  readonly stages: number;
  /** How many rows a tile has. */
  readonly height: number;
}

/** Tiles in shared memory, one for each stage, that take rows of one tensor. */
export class TileRing {
  private readonly memory;
  private readonly columns: number;

  /** `stride` is the distance between the elements of a row. */
  constructor(
    private readonly options: RingOptions,
    private readonly rows: RowsSpec,
    private readonly stride: I64,
  ) {
    this.columns = columnsOf(rows);
    this.memory = shared(elementType(options.dtype), options.stages * options.height * this.columns, { align: 128 });
  }

  at(stage: U32 = u32.of(0)): SharedTile<Float> {
    const { height } = this.options;
    return new SharedTile(this.memory.at(stage.mul(height * this.columns)), height, this.columns);
  }

  /** Starts to fill a stage. `locate` gives where a row of the tile starts. */
  fill(stage: U32, locate: (row: U32) => Source): void {
    const { target, threads, dtype, height } = this.options;
    const tile = this.at(stage);
    const { width } = this.rows;
    const chunksPerRow = tile.columns / tile.chunk;
    if (copiesAsync(target, dtype, this.rows) && threads >= chunksPerRow && height * chunksPerRow >= threads) {
      const copy = new TileCopy(tile, width);
      const starts = copy.rows.map(locate);
      copy.start(tile, (row, column) => this.along(starts[row], copy.columns[column]));
      return;
    }
    const run = Math.max(width, tile.chunk);
    const runs = (height * tile.columns) / run;
    const unrolled = clamp(Math.min((LOADS_IN_FLIGHT * width) / run, runs / threads), 1, LOADS_IN_FLIGHT);
    loop({ from: thread.x, to: runs, step: threads * unrolled }, (first) => {
      const pieces = range(unrolled).map((i) => {
        const index = first.add(i * threads).mul(run);
        const place = [index.div(tile.columns), index.rem(tile.columns)] as const;
        const start = locate(place[0]);
        const parts = range(run / width).map((j) => this.along(start, place[1].add(j * width)));
        return { place, values: Vec.concat(parts.map(({ pointer, mask }) => pointer.load(0, { width, mask }))) };
      });
      for (const { place, values } of pieces) {
        for (const column of range(run / tile.chunk).map((j) => j * tile.chunk))
          tile.at(place, [0, column]).store(0, values.slice(column, column + tile.chunk).to(tile.type));
      }
    });
  }

  private along({ pointer, mask = pred.of(1) }: Source, column: U32): Source {
    const { size, width } = this.rows;
    return {
      pointer: pointer.at(width > 1 ? column : column.to(i64).mul(this.stride)),
      mask: size === this.columns ? mask : mask.and(column.lt(size)),
    };
  }
}

/** The tiles that a main loop visits. */
export interface TileRange {
  /** Tiles start at `span.from`, and then every `step`. */
  readonly span: Span<I32>;
  readonly step: number;
  /** Tiles for which this is false are skipped. It must be the same in every thread, and safe to ask past the end. */
  readonly isVisible?: (start: I32) => Pred;
}

/** The first tile from `start` on that is not skipped, or a position past the end if there is none. */
export function nextVisible({ span, step, isVisible }: TileRange, start: I32): I32 {
  if (!isVisible) return start;
  const cursor = variable(start);
  loopWhile(
    () => cursor.get().lt(span.to).and(isVisible(cursor.get()).not()),
    () => cursor.update((at) => at.add(step)),
  );
  return cursor.get();
}

/**
 * The prologue of a pipeline: it starts to load the first tiles, and waits for any copies that were started before. It
 * gives the main loop, which calls `use` on each tile in order. Unlike `pipeline`, it can skip tiles as it goes. `fill`
 * must be safe past the end.
 */
export function streamTiles(
  { target, stages }: RingOptions,
  tiles: TileRange,
  fill: (stage: U32, start: I32) => void,
): (use: (stage: U32, start: I32) => void) => void {
  const isAsync = target.hasAsyncCopy;
  const begin = (stage: U32, start: I32): I32 => {
    fill(stage, start);
    if (isAsync) asyncCopy.commit();
    return start;
  };
  const arrive = (pending: number): void => {
    if (isAsync) asyncCopy.wait(pending);
    block.sync();
  };
  const after = (start: I32): I32 => nextVisible(tiles, start.add(tiles.step));

  if (isAsync) asyncCopy.commit();
  const starts = [nextVisible(tiles, tiles.span.from)];
  for (const stage of range(stages - 1)) starts.push(after(begin(u32.of(stage), starts[stage])));
  arrive(stages - 1);

  return (use) => {
    // The tile to use next comes first, and the one to fill next last.
    const queue = starts.map((start) => variable(start));
    const reading = variable(u32.of(0));
    const filling = variable(u32.of(stages - 1));
    loopWhile(
      () => queue[0].get().lt(tiles.span.to),
      () => {
        const stage = stages === 1 ? u32.of(0) : reading.get();
        const ahead = queue.map((cell) => cell.get());
        // The barrier also says that everyone is done with the stage that is filled next.
        arrive(Math.max(stages - 2, 0));
        begin(stages === 1 ? stage : filling.get(), ahead[stages - 1]);
        if (stages === 1) arrive(0);
        use(stage, ahead[0]);
        for (const [i, start] of [...ahead.slice(1), after(ahead[stages - 1])].entries()) queue[i].set(start);
        filling.set(stage);
        reading.set(stage.eq(stages - 1).select(u32.of(0), stage.add(1)));
      },
    );
    arrive(0);
  };
}
