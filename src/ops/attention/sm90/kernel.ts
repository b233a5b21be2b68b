// Flash attention on Hopper. One warp feeds keys and values through TMA, and two warpgroups take 64 rows each.
// The exponentials of a tile take half as long as its products, so they are hidden twice over: a warpgroup does the
// softmax of one tile while the tensor cores multiply the values of the one before, and the two take turns to start
// their products, so that one's run during the other's softmax.
import { memoize } from "../../../core/collections.js";
import { roundUp } from "../../../core/integers.js";
import {
  Accumulator,
  elementType,
  type Float,
  f32,
  type I32,
  input,
  kernel,
  loopWhile,
  Mbarrier,
  NamedBarrier,
  Ring,
  range,
  SharedTile,
  shared,
  tensorMap,
  thread,
  type U32,
  u32,
  variable,
  warp,
  warpgroup,
  when,
} from "../../../kernel.js";
import { fragmentOf } from "../gpu/cores.js";
import { GRID_PARAMS, RowTile } from "../gpu/row-tile.js";
import type { GpuSpec } from "../gpu/sequence.js";
import { ownRows, SCORE_RUN, type Sheet } from "../gpu/sheet.js";
import { OnlineSoftmax, Scoring } from "../gpu/softmax.js";
import { columnsOf, nextShown } from "../gpu/tiles.js";
import { attentionParams, type ResultSpec, type RowsSpec } from "../problem.js";
import { resultParams } from "../results.js";

const CONSUMERS = 2;
export const HEIGHT = CONSUMERS * warpgroup.ROWS;
const CONSUMER_WARPS = 4 * CONSUMERS;
const MAX_STAGES = 4;
/** Together they are the 3 × 168 that the block starts with. Searching a block mask takes the producer more. */
const registersOf = ({ isSparse, tilesFitBlocks }: GpuSpec) =>
  isSparse && !tilesFitBlocks ? { producer: 40, consumer: 232 } : { producer: 24, consumer: 240 };

export interface HopperTiling {
  readonly keys: number;
  readonly stages: number;
}

/** TMA fills the columns past a ragged head with zeros. */
export const tileColumnsOf = (rows: RowsSpec): number => Math.min(columnsOf(rows), roundUp(rows.size, 64));

const rowOfSum = (index: number): number => (index >> 1) & 1;

function sheetOf(sums: Accumulator<Float>): Sheet {
  const values = sums.get();
  return range(2).map((r) => values.filter((_, i) => rowOfSum(i) === r));
}

export const hopperKernel = memoize((spec: GpuSpec & ResultSpec, { keys, stages }: HopperTiling) => {
  const type = elementType(spec.q.dtype as "f16" | "bf16");
  const mapOf = (of: RowsSpec, rows: number) => tensorMap(input(type), { rank: 4, rows, columns: tileColumnsOf(of) });
  const maps = { q: mapOf(spec.q, HEIGHT), k: mapOf(spec.k, keys), v: mapOf(spec.v, keys) };
  const params = { maps, ...attentionParams(spec), ...resultParams(spec), ...GRID_PARAMS };
  const threads = (CONSUMERS + 1) * warpgroup.THREADS;

  return kernel({ name: "attention_hopper", threads, params, minBlocks: 1 }, (p) => {
    const [queryTile, keyTile, valueTile] = (["q", "k", "v"] as const).map((name) => {
      const rows = name === "q" ? HEIGHT : keys;
      const columns = tileColumnsOf(spec[name]);
      const memory = shared(type, (name === "q" ? 1 : stages) * rows * columns, { align: 1024 });
      return (stage: U32 = u32.of(0)) => new SharedTile(memory.at(stage.mul(rows * columns)), rows, columns);
    });
    const queriesLoaded = Mbarrier.create({ arrivals: 1 });
    const rings = range(2).map(() => new Ring({ stages, consumerWarps: CONSUMER_WARPS }));
    const turns = new NamedBarrier(CONSUMERS * warpgroup.THREADS, CONSUMERS);
    Mbarrier.publish();

    // TMA cannot be masked, and the slots past a length may hold NaN. Tiles that end at the last key never reach them.
    const tile = new RowTile(p, spec, [HEIGHT, keys], spec.hasLengths ? "end" : "start");
    const { sequence, walk } = tile;
    const role = warpgroup.index;
    const forEachTile = (from: I32, body: (start: I32) => void): void => {
      const cursor = variable(nextShown(walk, from));
      loopWhile(
        () => cursor.get().lt(walk.span.to),
        () => {
          body(cursor.get());
          cursor.update((start) => nextShown(walk, start.add(keys)));
        },
      );
    };

    const produce = (): void => {
      const producers = rings.map((ring) => ring.producer());
      const isElected = warp.elect();
      when(isElected, () => {
        queriesLoaded.expect(p.maps.q.bytes);
        p.maps.q.load(queryTile(), [sequence.batch, sequence.group, tile.first, 0], queriesLoaded);
      });
      forEachTile(walk.span.from, (start) =>
        when(isElected, () => {
          const position = [sequence.batch, sequence.keyHead, start, 0];
          producers[0].fill(p.maps.k.bytes, (stage, barrier) => p.maps.k.load(keyTile(stage), position, barrier));
          producers[1].fill(p.maps.v.bytes, (stage, barrier) => p.maps.v.load(valueTile(stage), position, barrier));
        }),
      );
    };

    const consume = (): void => {
      const [keyRing, valueRing] = rings.map((ring) => ring.consumer());
      const rows = ownRows(2);
      const scoring = new Scoring(spec, p.scale, true);
      const softmax = new OnlineSoftmax(scoring, spec, 2);
      const [products, sums] = [keys, tileColumnsOf(spec.v)].map((columns) => new Accumulator<Float>(f32, columns));
      const fragments = range(keys / 16).map(() => range(4).map(() => variable(u32.of(0))));

      const startScores = (): void => {
        const stage = keyRing.acquire();
        // The stage adds nothing, but keeps ptxas from holding every descriptor of the queries in registers throughout.
        const a = { tile: queryTile(stage.div(MAX_STAGES)), major: "k", start: role.mul(warpgroup.ROWS) } as const;
        turns.sync(role);
        warpgroup.batch(() =>
          warpgroup.multiply(products, a, { tile: keyTile(stage), major: "k" }, { accumulate: false }),
        );
      };
      /** The softmax of the scores, while `pending` later batches go on. */
      const weigh = (start: I32, pending: number): ReturnType<OnlineSoftmax["step"]> => {
        turns.arrive(role.xor(1));
        warpgroup.wait(pending);
        keyRing.release();
        return softmax.step(tile.scores(scoring, sheetOf(products), rows, start));
      };
      /** The tensor cores read the fragments as they go, so this must follow the wait for the last sums. */
      const keep = (weights: Sheet): void => {
        for (const [step, cells] of fragments.entries())
          for (const [i, word] of fragmentOf(weights, 0, step, type).entries()) cells[i].set(word);
      };
      const startSums = (): void => {
        const a = fragments.map((cells) => cells.map((cell) => cell.get()));
        const b = { tile: valueTile(valueRing.acquire()), major: "mn" } as const;
        warpgroup.batch(() => warpgroup.multiply(sums, a, b));
      };

      tile.checkRanges();
      sums.set(0);
      queriesLoaded.wait(0);
      const first = nextShown(walk, walk.span.from);
      when(first.lt(walk.span.to), () => {
        when(role.eq(1), () => turns.arrive(0));
        startScores();
        keep(weigh(first, 0).weights);
        forEachTile(first.add(keys), (start) => {
          startScores();
          startSums();
          const { weights, factors } = weigh(start, 1);
          // This passes at once, but it is a branch. Without one, ptxas moves the next wait above the exponentials.
          queriesLoaded.wait(0);
          warpgroup.wait();
          valueRing.release();
          keep(weights);
          sums.set(sums.get().map((sum, i) => sum.mul(factors[rowOfSum(i)])));
        });
        // The second warpgroup's last arrival is still open.
        when(role.eq(0), () => turns.sync(0));
        startSums();
        warpgroup.wait();
      });
      tile.afresh().finish(p, spec, softmax, { sums: sheetOf(sums), run: SCORE_RUN, rows });
    };

    when(
      role.eq(CONSUMERS),
      () => {
        warpgroup.releaseRegisters(registersOf(spec).producer);
        when(thread.warp.eq(CONSUMER_WARPS), produce);
      },
      () => {
        warpgroup.claimRegisters(registersOf(spec).consumer);
        consume();
      },
    );
  });
});
