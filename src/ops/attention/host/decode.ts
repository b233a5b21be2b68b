// Flash decoding on the CPU. An item is one query of all the heads in a group, against one split of the keys. Keys and
// values are used in place, with vectors along the head, and each is read from memory once.

import {
  CACHE_LINE_BYTES,
  type HostInt,
  HostPointer,
  type HostTarget,
  HostVector,
  hostKernel,
  IntVariable,
  lanesOf,
  loop,
  reduceLanes,
  scratch,
  sumEach,
  unravel,
  VectorVariable,
} from "../../../compiler/host/index.js";
import { chunked, memoize } from "../../../core/collections.js";
import { sizeOf } from "../../../core/dtypes.js";
import { LOWEST } from "../../../core/floats.js";
import { ceilDiv, range } from "../../../core/integers.js";
import { forEachItem, sumLanes } from "../../../engines/host.js";
import { u32 } from "../../../kernel.js";
import { reciprocalOrZero } from "../merge/problem.js";
import { type AttentionSpec, attentionParams, overlap, type Span } from "../problem.js";
import { type ResultSpec, resultParams } from "../results.js";
import { nanUnlessFinite } from "../slow-path.js";
import { capQuickly } from "../softcap.js";
import { piecesOf, rowOf } from "./rows.js";
import { biased, Sequence, spanAt } from "./sequence.js";
import { attendSlowly, nanUnlessPositive, storeStatistics, whenNaN } from "./slow-path.js";
import { scoreUnit, weightOf } from "./softmax.js";

const BLOCK_KEYS = 64;
/** How many accumulators the registers hold beside their operands, and the most heads that share them. */
const TILE_SUMS = 9;
const TILE_HEADS = 4;

/** What one head keeps in scratch memory. */
function reserveHead({ precision, k, v }: AttentionSpec, lanes: number) {
  return {
    query: scratch(precision, k.size),
    /** A vector for each key of the block, whose lanes add up to its score. */
    products: scratch(precision, BLOCK_KEYS * lanes),
    weights: scratch(precision, BLOCK_KEYS + lanes),
    accumulator: scratch(precision, v.size),
    /** The max and the correction are the same in all lanes, and the lanes of `rowSum` add up to l. */
    rowMax: scratch(precision, lanes),
    rowSum: scratch(precision, lanes),
    correction: scratch(precision, lanes),
  };
}

type Head = ReturnType<typeof reserveHead>;

interface Stream {
  readonly spec: AttentionSpec;
  readonly lanes: number;
  readonly sequence: Sequence;
  readonly keys: Span<HostInt>;
}

/**
 * A KV cache is cold by the time its layer comes round again. As each piece of a row is used, the same piece of the
 * next block is prefetched, so that the waiting and the arithmetic overlap.
 */
function loadAndPrefetch(row: HostPointer, rowAhead: HostPointer, at: number): HostVector {
  if ((at * sizeOf(row.dtype)) % CACHE_LINE_BYTES === 0) rowAhead.at(at).prefetch();
  return row.at(at).load();
}

/** S = Q Kᵀ, but for the sum across the lanes. */
function multiplyKeys({ spec, lanes, sequence, keys }: Stream, heads: readonly Head[]): void {
  sequence.forEachRun("k", keys, (run, start) => {
    const starts = [start, sequence.startOf("k", run.from.add(BLOCK_KEYS))];
    const advance = (from: HostInt, count: number): HostInt =>
      loop({ from, to: run.to.sub(count - 1), step: count }, (key) => {
        const offsets = range(count).map((i) => key.sub(run.from).add(i).mul(sequence.p.k.strides[2]));
        const rows = offsets.map((offset) => starts.map((first) => first.at(offset)));
        const dots: HostVector[][] = heads.map(() => []);
        for (const { at } of piecesOf(spec.k.size, lanes)) {
          const pieces = rows.map(([row, ahead]) => loadAndPrefetch(row, ahead, at));
          for (const [h, { query }] of heads.entries()) {
            const queryPiece = query.at(at).load();
            dots[h] = pieces.map((piece, i) => (at === 0 ? piece.mul(queryPiece) : piece.fma(queryPiece, dots[h][i])));
          }
        }
        const place = key.sub(keys.from).mul(lanes);
        for (const [h, { products }] of heads.entries()) {
          const first = products.at(place);
          for (const [i, sum] of dots[h].entries()) first.at(i * lanes).store(sum);
        }
      });
    advance(advance(run.from, heads.length > 2 ? 2 : 4), 1);
  });
}

/** The online softmax of one block: P = e^(S − m), and l = e^(m_old − m) l + Σ P. */
function softmaxStep({ spec, lanes, sequence, keys }: Stream, head: Head, row: readonly HostInt[]): void {
  const { products, weights } = head;
  const { softcap } = sequence.p;
  const vectors = { to: keys.to.sub(keys.from), step: lanes };
  if (sequence.hasBias) sequence.writeBias(weights, row, keys, lanes);
  loop(vectors, (key) => {
    const first = products.at(key.mul(lanes));
    const place = weights.at(key);
    const sums = sumEach(range(lanes).map((i) => first.at(i * lanes).load()));
    const scores = softcap ? capQuickly<HostVector>(softcap, sums).score : sums;
    place.store(sequence.hasBias ? biased(scores, place.load()) : scores);
  });
  weights.at(vectors.to).store(HostVector.of(-Infinity));

  const laneMax = new VectorVariable(head.rowMax.load());
  loop(vectors, (key) => laneMax.set(weights.at(key).load().atLeast(laneMax)));
  const rowMax = reduceLanes(laneMax, (a, b) => a.atLeast(b));
  const correction = weightOf(scoreUnit(spec), head.rowMax.load().sub(rowMax));
  const rowSum = new VectorVariable(head.rowSum.load().mul(correction));
  head.correction.store(correction);
  head.rowMax.store(rowMax);
  loop(vectors, (key) => {
    const place = weights.at(key);
    const weight = weightOf(scoreUnit(spec), place.load().sub(rowMax));
    place.store(weight);
    rowSum.set(rowSum.add(weight));
  });
  head.rowSum.store(rowSum);
}

/** O = e^(m_old − m) O + P V */
function addValues({ spec, lanes, sequence, keys }: Stream, heads: readonly Head[]): void {
  const stride = sequence.p.v.strides[2].mul(sizeOf(spec.v.dtype));
  for (const pieces of chunked(piecesOf(spec.v.size, lanes), Math.floor(TILE_SUMS / heads.length))) {
    const tile = heads.map(({ accumulator, correction }) =>
      pieces.map(({ at }) => new VectorVariable(accumulator.at(at).load().mul(correction.load()))),
    );
    sequence.forEachRun("v", keys, (run, start) => {
      const cursors = [start, sequence.startOf("v", run.from.add(BLOCK_KEYS))].map(
        ({ address }) => new IntVariable(address),
      );
      const [row, ahead] = cursors.map((cursor) => HostPointer.from(spec.v.dtype, cursor));
      loop({ from: run.from.sub(keys.from), to: run.to.sub(keys.from) }, (key) => {
        const weights = heads.map((head) => head.weights.at(key).splat());
        for (const [i, { at }] of pieces.entries()) {
          const value = loadAndPrefetch(row, ahead, at);
          for (const [h, weight] of weights.entries()) tile[h][i].set(value.fma(weight, tile[h][i]));
        }
        for (const cursor of cursors) cursor.set(cursor.add(stride));
      });
    });
    for (const [h, { accumulator }] of heads.entries())
      for (const [i, { at }] of pieces.entries()) accumulator.at(at).store(tile[h][i]);
  }
}

export const decodeKernel = memoize((spec: AttentionSpec & ResultSpec, pack: number, target: HostTarget) => {
  const { precision } = spec;
  const lanes = lanesOf(target, precision);
  const params = { ...attentionParams(spec), ...resultParams(spec), splits: u32, items: u32, perChunk: u32 };
  return hostKernel({ name: "attention_decode", target, precision, params }, (p, chunk) => {
    const heads = range(pack).map(() => reserveHead(spec, lanes));
    const tiles = chunked(heads, ceilDiv(pack, ceilDiv(pack, TILE_HEADS)));

    forEachItem(chunk, p, (item) => {
      const [batch, group, split, query] = unravel(item, [p.groups, p.splits, p.band.queries]);
      const sequence = new Sequence(p, spec, batch, group);
      const rows = spanAt(query.mul(pack), pack);
      const places = range(pack).map((h) => [batch, group.mul(pack).add(h), query]);
      for (const [h, head] of heads.entries()) {
        const row = rowOf(p.q, spec.q, places[h]);
        const scale = p.scale.mul(scoreUnit(spec));
        for (const piece of piecesOf(spec.q.size, lanes)) head.query.at(piece.at).store(row.load(piece).mul(scale));
        for (const { at } of piecesOf(spec.v.size, lanes)) head.accumulator.at(at).store(HostVector.of(0));
        head.rowSum.store(HostVector.of(0));
        head.rowMax.store(HostVector.of(LOWEST[precision]));
      }

      const reach = sequence.keysOf(rows);
      const first = reach.from.sub(reach.from.rem(BLOCK_KEYS));
      const perSplit = reach.to.sub(first).ceilDiv(p.splits.mul(BLOCK_KEYS)).mul(BLOCK_KEYS);
      const splitKeys = spanAt(first.add(split.mul(perSplit)), perSplit);
      loop({ ...splitKeys, step: BLOCK_KEYS }, (start) => {
        const keys = overlap(spanAt(start, BLOCK_KEYS), reach);
        sequence.unlessEmpty(rows, keys, () => {
          const stream = { spec, lanes, sequence, keys };
          for (const tile of tiles) multiplyKeys(stream, tile);
          for (const [h, head] of heads.entries()) softmaxStep(stream, head, places[h]);
          for (const tile of tiles) addValues(stream, tile);
        });
      });

      const probes = scratch(precision, pack * lanes);
      for (const [h, { accumulator, rowMax, rowSum: laneSums }] of heads.entries()) {
        const rowSum = sumLanes(laneSums.load());
        const normaliser = reciprocalOrZero(rowSum).mul(p.valueScale);
        const output = rowOf(p.output, spec.output, places[h], split.mul(p.output.step));
        let found = nanUnlessPositive(rowSum);
        for (const piece of piecesOf(spec.v.size, lanes)) {
          const sum = accumulator.at(piece.at).load();
          output.store(piece, sum.mul(normaliser));
          found = nanUnlessFinite(found, [sum]);
        }
        probes.at(h * lanes).store(found);
        const naturalMax = rowSum.eq(0).select(LOWEST[precision], rowMax.load().div(scoreUnit(spec)));
        storeStatistics(p, spec, places[h], split, { rowMax: naturalMax, rowSum });
      }
      loop(pack, (h) =>
        whenNaN(sumLanes(probes.at(h.mul(lanes)).load()), () =>
          attendSlowly(p, spec, sequence, { row: rows.from.add(h), lanes, keys: splitKeys, split }),
        ),
      );
    });
  });
});
