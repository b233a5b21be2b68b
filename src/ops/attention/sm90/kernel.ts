// FlashAttention-3. A producer warp loads keys and values through TMA, and two consumer warpgroups take 64 queries
// each. The exponentials of a tile take half as long as its products, so they are hidden in two ways. Within a
// warpgroup, the softmax of one tile overlaps the P V of the tile before. Between the two, a ping-pong schedule runs
// one's products during the other's softmax.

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
import { GRID_PARAMS, QueryTile } from "../gpu/query-tile.js";
import { ownRows, type RegisterTile, SCORE_RUN } from "../gpu/register-tile.js";
import type { GpuSpec } from "../gpu/sequence.js";
import { columnsOf, nextVisible } from "../gpu/shared-tiles.js";
import { OnlineSoftmax, Scoring } from "../gpu/softmax.js";
import { attentionParams, type RowsSpec } from "../problem.js";
import { type ResultSpec, resultParams } from "../results.js";

const CONSUMERS = 2;
export const HEIGHT = CONSUMERS * warpgroup.ROWS;
const CONSUMER_WARPS = 4 * CONSUMERS;
const MAX_STAGES = 4;
/**
 * Registers per thread, which add up to the 3 × 168 that the block starts with. A producer that searches a block mask
 * needs more.
 */
const registersOf = ({ isSparse, tilesFitBlocks }: GpuSpec) =>
  isSparse && !tilesFitBlocks ? { producer: 40, consumer: 232 } : { producer: 24, consumer: 240 };

export interface HopperTiling {
  readonly keys: number;
  readonly stages: number;
}

/** TMA fills the columns past a ragged head with zeros. */
export const tileColumnsOf = (rows: RowsSpec): number => Math.min(columnsOf(rows), roundUp(rows.size, 64));

const rowOfElement = (index: number): number => (index >> 1) & 1;

function registerTileOf(accumulator: Accumulator<Float>): RegisterTile {
  const values = accumulator.get();
  return range(2).map((r) => values.filter((_, i) => rowOfElement(i) === r));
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
    const pingPong = new NamedBarrier(CONSUMERS * warpgroup.THREADS, CONSUMERS);
    Mbarrier.publish();

    // TMA cannot be masked, and the slots past a length may hold NaN. Tiles that end at the last key never reach them.
    const tile = new QueryTile(p, spec, [HEIGHT, keys], spec.hasLengths ? "end" : "start");
    const { sequence, keyTiles } = tile;
    const role = warpgroup.index;
    const forEachTile = (from: I32, body: (start: I32) => void): void => {
      const cursor = variable(nextVisible(keyTiles, from));
      loopWhile(
        () => cursor.get().lt(keyTiles.span.to),
        () => {
          body(cursor.get());
          cursor.update((start) => nextVisible(keyTiles, start.add(keys)));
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
      forEachTile(keyTiles.span.from, (start) =>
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
      const scoring = new Scoring(spec, p, true);
      const softmax = new OnlineSoftmax(scoring, spec, 2);
      const [products, output] = [keys, tileColumnsOf(spec.v)].map((columns) => new Accumulator<Float>(f32, columns));
      const fragments = range(keys / 16).map(() => range(4).map(() => variable(u32.of(0))));

      /** Issues S = Q Kᵀ, once the ping-pong barrier lets this warpgroup go. */
      const issueQK = (): void => {
        const stage = keyRing.acquire();
        // The quotient is always zero. It keeps ptxas from holding every descriptor of the queries in registers
        // throughout.
        const a = { tile: queryTile(stage.div(MAX_STAGES)), major: "k", start: role.mul(warpgroup.ROWS) } as const;
        pingPong.sync(role);
        warpgroup.batch(() =>
          warpgroup.multiply(products, a, { tile: keyTile(stage), major: "k" }, { accumulate: false }),
        );
      };
      /** Waits for S, and gives P = e^(S − m) while `pending` later batches of wgmma still run. */
      const onlineSoftmax = (start: I32, pending: number): ReturnType<OnlineSoftmax["step"]> => {
        pingPong.arrive(role.xor(1));
        warpgroup.wait(pending);
        keyRing.release();
        return softmax.step(tile.scores(scoring, registerTileOf(products), rows, start));
      };
      /** The tensor cores read P from these registers as they go, so this must follow the wait for the last P V. */
      const setWeights = (weights: RegisterTile): void => {
        for (const [step, cells] of fragments.entries())
          for (const [i, word] of fragmentOf(weights, 0, step, type).entries()) cells[i].set(word);
      };
      /** Issues O += P V. */
      const issuePV = (): void => {
        const a = fragments.map((cells) => cells.map((cell) => cell.get()));
        const b = { tile: valueTile(valueRing.acquire()), major: "mn" } as const;
        warpgroup.batch(() => warpgroup.multiply(output, a, b));
      };

      tile.checkRanges();
      output.set(0);
      queriesLoaded.wait(0);
      const first = nextVisible(keyTiles, keyTiles.span.from);
      when(first.lt(keyTiles.span.to), () => {
        when(role.eq(1), () => pingPong.arrive(0));
        issueQK();
        setWeights(onlineSoftmax(first, 0).weights);
        forEachTile(first.add(keys), (start) => {
          issueQK();
          issuePV();
          const { weights, corrections } = onlineSoftmax(start, 1);
          // This wait passes at once, but it is a branch. Without one, ptxas moves the next wait above the
          // exponentials.
          queriesLoaded.wait(0);
          warpgroup.wait();
          valueRing.release();
          setWeights(weights);
          // O = e^(m_old − m) O
          output.set(output.get().map((sum, i) => sum.mul(corrections[rowOfElement(i)])));
        });
        // The second warpgroup's last arrival at the barrier has not been waited for yet.
        when(role.eq(0), () => pingPong.sync(0));
        issuePV();
        warpgroup.wait();
      });
      tile.recomputed().epilogue(p, spec, softmax, { accumulator: registerTileOf(output), run: SCORE_RUN, rows });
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
