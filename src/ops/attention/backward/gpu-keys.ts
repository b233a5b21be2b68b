// dK and dV. A block keeps a tile of keys, and the queries of every head that shares them stream past, so each sum has
// one owner and one order. Its tiles of scores are Sᵀ: a row is a key, and a column is a query.

import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { chunked, memoize } from "../../../core/collections.js";
import {
  block,
  elementType,
  type I32,
  i32,
  kernel,
  loop,
  type Pred,
  range,
  thread,
  type U32,
  u32,
  unravel,
  variable,
  warp,
} from "../../../kernel.js";
import { coreOf } from "../gpu/cores.js";
import {
  changeWhen,
  columnOf,
  mapTile,
  ownRows,
  QUAD,
  quadLane,
  SCORE_RUN,
  storeRow,
  TileVariable,
  zeros,
} from "../gpu/register-tile.js";
import { elementAt, freshBlockIndex, type GpuAttention, Sequence, spanAt } from "../gpu/sequence.js";
import { depthOf, streamTiles, TileRing } from "../gpu/shared-tiles.js";
import { forEachFlagged, hasNonFinite } from "../gpu/slow-path.js";
import { Scoring } from "../gpu/softmax.js";
import { heightOf, ringsOf, type Tiling, threadsOf } from "../gpu/tilings.js";
import { overlap, type Span } from "../problem.js";
import {
  type GpuGradientParams,
  type GpuGradientSpec,
  gpuGradientParams,
  RECORD_SIZE,
  redoKey,
  SHIFT,
} from "./gpu-slow-path.js";

/** The gradients that one launch makes. If the two accumulators do not fit in registers, each gets a launch. */
export type KeyGradients = readonly ("gradKey" | "gradValue")[];

/** The queries that see a key, masks aside. */
function queriesSeeing({ left, right, alignsEnds, queries }: GpuAttention["band"], length: I32, key: I32): Span<I32> {
  const diagonal = key.sub(length.sub(queries).mul(alignsEnds));
  return { from: diagonal.sub(right).max(0), to: key.lt(length).select(diagonal.add(left).add(1).min(queries), 0) };
}

/** A block's first key, and its sequence as the first of the heads that share the keys sees it. */
function keyTileAt(p: GpuGradientParams, spec: GpuGradientSpec, height: number, blockIndex: U32) {
  const [section, index, member] = unravel(blockIndex, [p.tiles, p.section]);
  const [batch, head] = unravel(section.mul(p.section.value).add(member).mul(p.groupsPerKeyHead.value), [p.groups]);
  return { keySequence: new Sequence(p, spec, batch, head), firstKey: index.mul(height).to(i32) };
}

/** Whether the dQ kernel found a coarse log-sum-exp in any query of a head. */
function hasShifts({ shifted, queryTiles }: GpuGradientParams, batch: U32, head: U32): Pred {
  const found = variable(u32.of(0));
  loop({ from: thread.lane, to: queryTiles, step: WARP_SIZE }, (tile) =>
    found.update((flags) => flags.or(elementAt(shifted, [batch, head, tile]).load().to(u32))),
  );
  return warp.any(found.get().ne(0));
}

export const keyGradientKernel = memoize((spec: GpuGradientSpec, tiling: Tiling, wanted: KeyGradients) => {
  const params = gpuGradientParams(spec);
  return kernel({ name: "attention_backward_keys", threads: threadsOf(tiling), params, minBlocks: 1 }, (p, target) => {
    const height = heightOf(tiling);
    const step = tiling.streamed;
    const headsPerKeyHead = p.groupsPerKeyHead.value;
    const { keySequence, firstKey } = keyTileAt(p, spec, height, block.x);
    const { batch, group: firstHead } = keySequence;
    const keys = overlap(spanAt(firstKey, height), spanAt(i32.of(0), keySequence.length));
    const [first, last, final] = [keys.from, keys.to.sub(1), keys.from.add(height - 1)].map((key) =>
      queriesSeeing(p.band, keySequence.length, key),
    );
    const span = { from: first.from.and(-step), to: keys.from.lt(keys.to).select(last.to, 0) };
    const unmasked = overlap(first, final);

    const real = elementType(spec.precision);
    const core = coreOf(tiling.dtype, tiling.rows);
    const rings = ringsOf(tiling, target);
    const resident = (wanted.includes("gradKey") ? (["k", "v"] as const) : (["k"] as const)).map((of) => {
      const ring = new TileRing(rings.resident, spec[of], p[of].strides[3]);
      ring.fill(u32.of(0), (row) => keySequence.keyRow(of, keys.from.add(row.to(i32)), keys));
      return { ring, depth: depthOf(spec[of]) };
    });
    const streamed = ["q", "gradOutput"] as const;
    const [queries, gradients] = streamed.map((of) => new TileRing(rings.streamed, spec[of], p[of].strides[3]));
    const ownKeys = ownRows(tiling.rows).map((row) => keys.from.add(row.to(i32)));
    const scoring = new Scoring(spec, p);
    const accumulators = wanted.map((of) => ({
      of,
      accumulator: new TileVariable(zeros(real, tiling.rows, depthOf(spec[of]))),
    }));

    loop({ from: firstHead, to: firstHead.add(headsPerKeyHead) }, (head) => {
      const sequence = new Sequence(p, spec, batch, head);
      const isVisible = spec.isSparse ? (start: I32) => sequence.seesAny(start.to(u32), step, keys) : undefined;
      const forEachTile = streamTiles(rings.streamed, { span, step, isVisible }, (stage, start) => {
        for (const [i, ring] of [queries, gradients].entries()) {
          ring.fill(stage, (row) => {
            const query = start.add(row.to(i32));
            return { pointer: elementAt(p[streamed[i]], [batch, head, query.to(u32)]), mask: query.lt(span.to) };
          });
        }
      });
      const isShifted = hasShifts(p, batch, head);
      const [multiplyKeys, multiplyValues] = resident.map(({ ring, depth }) =>
        core.timesTransposed(ring.at(), depth, tiling.holds),
      );

      forEachTile((stage, start) => {
        const base = start.to(u32).add(quadLane().mul(SCORE_RUN));
        const queryOf = (n: number): U32 => base.add(columnOf(n));
        const needsMask = start.lt(unmasked.from).or(start.add(step).gt(unmasked.to));
        const products = multiplyKeys(queries.at(stage));
        const unshifted = scoring.scores(products, needsMask, (r, n) => {
          const { isVisible, bias } = sequence.visibility(queryOf(n), ownKeys[r], 0);
          return { isVisible: isVisible.and(queryOf(n).lt(p.rows)), bias };
        });
        const scores = changeWhen(isShifted, unshifted, (values) => {
          // The shuffle keeps ptxas from holding this address throughout.
          const records = elementAt(p.records, [batch, warp.shuffle(head, 0), base]);
          const columns = values[0].map((_, n) =>
            records.load(RECORD_SIZE * columnOf(n) + SHIFT, { mask: queryOf(n).lt(p.rows) }).to(real),
          );
          return mapTile(values, (score, _, n) => score.sub(columns[n]));
        });
        const row = elementAt(p.statistics, [batch, head]).at(base.mul(2));
        const statistics = range(step / QUAD / SCORE_RUN).flatMap((i) => {
          const n = SCORE_RUN * i;
          const pairs = row.load(2 * columnOf(n), { width: 2 * SCORE_RUN, mask: queryOf(n).lt(p.rows) });
          return chunked(pairs.to(real).lanes, 2);
        });
        // Pᵀ = e^(Sᵀ − L)
        const weights = mapTile(scores, (score, _, n) => scoring.weight(score, statistics[n][0]));
        for (const { of, accumulator } of accumulators) {
          if (of === "gradValue") {
            // dV += Pᵀ dO
            core.accumulate(accumulator, weights, gradients.at(stage));
          } else {
            // dK += dSᵀ Q, where dSᵀ = Pᵀ ∘ (V dOᵀ − D)
            const gradWeights = multiplyValues(gradients.at(stage));
            const gradScores = mapTile(weights, (weight, r, n) =>
              weight.mul(gradWeights[r][n].fma(p.valueScale, statistics[n][1].neg())),
            );
            core.accumulate(accumulator, scoring.throughCap(gradScores, products), queries.at(stage));
          }
        }
      });
    });

    const epilogue = keyTileAt(p, spec, height, freshBlockIndex());
    const keyOf = (row: U32): I32 => epilogue.firstKey.add(row.to(i32));
    const flags = accumulators.map(({ of, accumulator }) =>
      mapTile(accumulator.get(), (sum) => sum.mul(of === "gradKey" ? p.unstoredScale : 1)).map((gradient, r) => {
        const key = keyOf(ownRows(tiling.rows)[r]);
        const isSlow = hasNonFinite(gradient);
        const start = elementAt(p[of], [epilogue.keySequence.batch, epilogue.keySequence.keyHead, key.to(u32)]);
        const mask = key.lt(p.capacity).and(isSlow.not());
        storeRow(gradient, core.run, spec[of], { start, stride: p[of].strides[3], mask });
        return key.lt(p.capacity).and(isSlow);
      }),
    );
    const queriesOf = (key: I32) => queriesSeeing(p.band, epilogue.keySequence.length, key);
    for (const [i, of] of wanted.entries())
      forEachFlagged(flags[i], (row) => redoKey(epilogue.keySequence, of, keyOf(row), queriesOf(keyOf(row))));
  });
});
