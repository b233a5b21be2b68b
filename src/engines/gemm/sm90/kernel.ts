import { memoize } from "../../../core/collections.js";
import { sizeOf } from "../../../core/dtypes.js";
import {
  Accumulator,
  block,
  type Consumer,
  cluster,
  comment,
  divisor,
  type F32,
  f32,
  grid,
  type I32,
  i32,
  input,
  kernel,
  loop,
  Mbarrier,
  Mma,
  Ring,
  range,
  shared,
  type TileOperand,
  thread,
  tma,
  type U32,
  u8,
  u32,
  unravel,
  variable,
  warp,
  warpgroup,
  when,
} from "../../../kernel.js";
import { rowTileAt } from "../groups.js";
import { type ResultSpec, resultParams } from "../result.js";
import { TILE_ORDER_PARAMS, tileAt } from "../sm80/tile-order.js";
import { type LoaderSpec, loaderParams, stageTile, tmaLoader } from "./loader.js";
import { resultMap, rowStore, stagingBytes, tmaStore } from "./store.js";
import { needsPromotion, type Tiling } from "./tilings.js";

interface HopperSpec {
  readonly tiling: Tiling;
  readonly a: LoaderSpec;
  readonly b: LoaderSpec;
  readonly result: ResultSpec;
  /** Columns in one access to the result, if TMA does not store it. */
  readonly width?: number;
  readonly isGrouped?: boolean;
}

/** Three warpgroups would get only 168 registers a thread, so the producer gives most of its share to the consumers. */
const REGISTERS = { producer: 40, consumer: 232 } as const;

type Tile = Record<"batch" | "operandBatch" | "row" | "endRow" | "column" | "firstStep" | "steps", U32>;

/** Multiplies `steps` stages of a ring, and gives the accumulators. */
type MainLoop = (
  spec: HopperSpec,
  ring: Consumer,
  steps: U32,
  operandsOf: (stage: U32) => readonly [TileOperand, TileOperand],
) => F32[];

/** Each stage's `wgmma`s are issued before the previous stage's have finished, so the tensor cores never run dry. */
const overlapped: MainLoop = (spec, ring, steps, operandsOf) => {
  const accumulators = new Accumulator<F32 | I32>(spec.a.dtype === "i8" ? i32 : f32, spec.tiling.columns);
  loop(steps, (step) => {
    const operands = operandsOf(ring.acquire());
    warpgroup.batch(() => warpgroup.multiply(accumulators, ...operands, { accumulate: step.gt(0) }));
    warpgroup.wait(1);
    when(step.gt(0), ring.release);
  });
  warpgroup.wait();
  ring.release();
  return accumulators.get().map((sum) => sum.to(f32));
};

/** For fp8: adds each stage's result to f32 totals. The other consumer warpgroup multiplies meanwhile. */
const promoted: MainLoop = ({ tiling }, ring, steps, operandsOf) => {
  const partial = new Accumulator(f32, tiling.columns);
  const totals = range(tiling.columns / 2).map(() => variable(f32.of(0)));
  loop(steps, () => {
    const operands = operandsOf(ring.acquire());
    warpgroup.batch(() => warpgroup.multiply(partial, ...operands, { accumulate: false }));
    warpgroup.wait();
    ring.release();
    for (const [i, value] of partial.get().entries()) totals[i].update((total) => total.add(value));
  });
  return totals.map((total) => total.get());
};

/**
 * A persistent, warp-specialised kernel, with one block for each multiprocessor. One producer thread keeps a ring of
 * stages full by TMA, running ahead into the next tile, while the consumer warpgroups multiply and store.
 */
export const hopperKernel = memoize((spec: HopperSpec) => {
  const { rows, columns, depthBytes, stages, cluster: blocks } = spec.tiling;
  const depth = depthBytes / sizeOf(spec.a.dtype);
  const groups = rows / warpgroup.ROWS;
  const usesTma = spec.width === undefined;
  const strips = { a: { extent: rows, depth, multicast: 1 }, b: { extent: columns, depth, multicast: blocks } };
  const params = {
    a: loaderParams(spec.a, strips.a),
    b: loaderParams(spec.b, strips.b),
    resultMap: usesTma ? resultMap(spec.result) : undefined,
    result: resultParams(spec.result, "f32"),
    m: u32,
    n: u32,
    batches: divisor,
    steps: { total: u32, perTap: divisor, perPart: u32 },
    rowTiles: spec.isGrouped ? input(u32) : undefined,
    /** Here a tile is what a whole cluster computes. */
    tiles: { count: u32, ...TILE_ORDER_PARAMS },
  };
  const name = `product_wgmma_${spec.a.dtype}_${rows}x${columns}x${depth}`;
  const threads = (groups + 1) * warpgroup.THREADS;

  return kernel({ name, threads, params, minBlocks: 1, cluster: blocks }, (p) => {
    const stageBytes = (rows + columns) * depthBytes;
    const warps = rows / Mma.ROWS;
    const ring = new Ring({ stages, consumerWarps: warps, multicast: blocks > 1 });
    const memory = shared(u8, stages * stageBytes + warps * stagingBytes(usesTma), { align: 1024 });
    const tilesOf = (stage: U32) => {
      const start = memory.at(stage.mul(stageBytes));
      return [stageTile(spec.a, strips.a, start), stageTile(spec.b, strips.b, start.at(rows * depthBytes))];
    };
    const forEachTile = (work: (tile: Tile) => void): void =>
      loop({ from: block.x.div(blocks), to: p.tiles.count, step: grid.x.div(blocks) }, (index) => {
        const [batch, down, across] = tileAt(p.tiles, index);
        const firstStep = batch.div(p.batches).mul(p.steps.perPart);
        const steps = p.steps.total.sub(firstStep).min(p.steps.perPart);
        const listed = p.rowTiles && rowTileAt(p.rowTiles, down);
        const tile = {
          batch,
          operandBatch: listed?.group ?? batch.rem(p.batches),
          row: listed?.firstRow ?? down.mul(blocks).add(cluster.rank).mul(rows),
          endRow: listed?.endRow ?? p.m,
          column: across.mul(columns),
          firstStep,
          steps,
        };
        if (listed) when(tile.row.lt(tile.endRow), () => work(tile));
        else work(tile);
      });

    const produce = (): void => {
      const producer = ring.producer();
      forEachTile(({ operandBatch: own, row, column, firstStep, steps }) => {
        const loads = [tmaLoader(spec.a, p.a, own, row), tmaLoader(spec.b, p.b, own, column)];
        loop(steps, (step) => {
          const overall = step.add(firstStep);
          const [tap, inTap] = spec.a.tapAxes > 0 ? unravel(overall, [p.steps.perTap]) : [u32.of(0), overall];
          producer.fill(stageBytes, (stage, barrier) => {
            for (const [i, tile] of tilesOf(stage).entries()) loads[i](tile, barrier, tap, inTap.mul(depth));
          });
        });
      });
      if (blocks > 1) producer.drain();
    };

    const consume = (group: U32): void => {
      const consumer = ring.consumer();
      const operandsOf = (stage: U32): [TileOperand, TileOperand] => {
        const [a, b] = tilesOf(stage);
        return [
          { tile: a, major: spec.a.major, start: group.mul(warpgroup.ROWS) },
          { tile: b, major: spec.b.major },
        ];
      };
      forEachTile(({ batch, row, endRow, column, steps }) => {
        const options = { spec: spec.result, real: f32, width: spec.width ?? 1, batch, m: endRow, n: p.n };
        const part = {
          ...options,
          columns,
          memory: memory.at(stages * stageBytes).at(thread.warp.mul(stagingBytes(usesTma))),
          firstRow: row.add(thread.warp.mul(Mma.ROWS)),
          firstColumn: column,
        };
        const store = p.resultMap ? tmaStore(p.result, p.resultMap, part) : rowStore(p.result, part);
        store((needsPromotion(spec.a.dtype) ? promoted : overlapped)(spec, consumer, steps, operandsOf));
      });
      // Shared memory must outlive the stores that read it.
      if (usesTma) tma.waitUntilRead();
    };

    when(thread.index.eq(threads - 1), () => {
      for (const map of [p.a.map, p.b.map, p.resultMap]) map?.prefetch();
    });
    Mbarrier.publish();
    const group = warpgroup.index;
    when(
      group.eq(groups),
      () => {
        comment("Producer.");
        if (groups > 1) warpgroup.releaseRegisters(REGISTERS.producer);
        when(warp.elect().and(thread.warp.eq(warps)), produce);
      },
      () => {
        comment("Consumers.");
        if (groups > 1) warpgroup.claimRegisters(REGISTERS.consumer);
        consume(group);
      },
    );
  });
});
