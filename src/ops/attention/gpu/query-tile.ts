// One block's tile of queries and its split of the keys. The forward kernels and the dQ kernel all start from it.

import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { refuse } from "../../../engines/range-check.js";
import {
  block,
  divisor,
  type Float,
  type I32,
  i32,
  i64,
  loop,
  type ParamsOf,
  type Pred,
  pred,
  thread,
  type U32,
  u32,
  unravel,
  Vec,
  when,
} from "../../../kernel.js";
import { reciprocalOrZero } from "../merge/problem.js";
import { overlap, type Span } from "../problem.js";
import type { ResultSpec, resultParams } from "../results.js";
import type { Statistics } from "../slow-path.js";
import { columnOf, quadLane, type RegisterTile, SCORE_RUN, storeRow } from "./register-tile.js";
import {
  elementAt,
  freshBlockIndex,
  type GpuAttention,
  type GpuSpec,
  masksEveryScore,
  Sequence,
  spanAt,
} from "./sequence.js";
import { nextVisible, type RingOptions, streamTiles, type TileRange, TileRing } from "./shared-tiles.js";
import { attendSlowly, forEachFlagged, hasNonFinite, hidesOverflow, storeWarpRow } from "./slow-path.js";
import type { OnlineSoftmax, Scoring } from "./softmax.js";

/**
 * The order of the blocks. A section is as many groups as can keep their keys in the L2 cache. Within a section the
 * last queries go first: under a causal mask they take longest, and would otherwise be left running alone at the end.
 */
export const GRID_PARAMS = { tiles: divisor, section: divisor, splits: divisor } as const;

export class QueryTile<Params extends GpuAttention & ParamsOf<typeof GRID_PARAMS>, Spec extends GpuSpec> {
  readonly sequence: Sequence<Params, Spec>;
  /** The tile's first row. */
  readonly first: U32;
  readonly split: U32;
  /** The keys that the block attends to. */
  readonly keys: Span<I32>;
  readonly keyTiles: TileRange;
  readonly index: U32;
  /** The keys that the band shows to every row, so that a tile within them needs no causal or window mask. */
  private readonly unmasked: Span<I32>;

  constructor(
    private readonly p: Params,
    private readonly spec: Spec,
    private readonly size: readonly [rows: number, keys: number],
    /** Whether key tiles start at multiples of their size, or lie so that the last one ends at the last key. */
    private readonly alignment: "start" | "end" = "start",
    blockIndex: U32 = block.x,
  ) {
    const [height, step] = size;
    const [section, tile, member, split] = unravel(blockIndex, [p.tiles, p.section, p.splits]);
    const [batch, group] = unravel(section.mul(p.section.value).add(member), [p.groups]);
    const sequence = new Sequence(p, spec, batch, group);
    const first = p.tiles.value.sub(tile).sub(1).mul(height);

    // The lengths are known only on the device, so the kernel itself divides the keys among the splits.
    const reach = sequence.keysOf(first, height);
    const origin = alignment === "start" ? reach.from.and(-step) : reach.to.add(reach.from.sub(reach.to).and(-step));
    const steps = reach.to
      .sub(origin)
      .add(step - 1)
      .to(u32)
      .div(step);
    const perSplit = steps.add(p.splits.value).sub(1).div(p.splits).mul(step);
    const span = spanAt(origin.add(split.mul(perSplit).to(i32)), perSplit.to(i32));
    const keys = overlap(span, reach);
    const isVisible = (start: I32) => sequence.seesAny(first, height, overlap(spanAt(start, step), keys));

    this.sequence = sequence;
    this.first = first;
    this.split = split;
    this.keys = keys;
    this.keyTiles = { span: { from: span.from, to: keys.to }, step, isVisible: spec.isSparse ? isVisible : undefined };
    this.index = tile;
    this.unmasked = sequence.keysOf(first, height, "all");
  }

  /** The same tile, computed again, so that the epilogue's values take no registers during the main loop. */
  recomputed(): QueryTile<Params, Spec> {
    return new QueryTile(this.p, this.spec, this.size, this.alignment, freshBlockIndex());
  }

  /** Makes rings for the keys and the values. `start` is `streamTiles` for this block's keys. */
  keyStream(options: RingOptions) {
    const { p, spec, sequence } = this;
    const [keys, values] = (["k", "v"] as const).map((of) => new TileRing(options, spec[of], p[of].strides[3]));
    const start = () =>
      streamTiles(options, this.keyTiles, (stage, first) => {
        keys.fill(stage, (row) => sequence.keyRow("k", first.add(row.to(i32)), this.keys));
        values.fill(stage, (row) => sequence.keyRow("v", first.add(row.to(i32)), this.keys));
      });
    return { keys, values, start };
  }

  /** Refuses a length or a page number that is out of range. The first warp of each block checks part of the table. */
  checkRanges(): void {
    const { p, sequence } = this;
    const { lengths, pages } = p;
    if (!lengths) return;
    when(thread.warp.eq(0), () => {
      const length = elementAt(lengths, [sequence.batch]).load().to(i32);
      refuse(lengths.flag, length.ne(sequence.length), length);
      if (!pages) return;
      const place = sequence.group.mul(p.tiles.value).add(this.index).mul(p.splits.value).add(this.split);
      const step = p.groups.value.mul(p.tiles.value).mul(p.splits.value).mul(WARP_SIZE);
      const entries = sequence.length.to(u32).add(pages.size.value).sub(1).div(pages.size);
      loop({ from: place.mul(WARP_SIZE).add(thread.lane), to: entries, step }, (entry) => {
        const page = elementAt(pages, [sequence.batch, entry]).load().to(i32);
        refuse(pages.flag, page.lt(0).or(page.gt(pages.last)), page);
      });
    });
  }

  /** The scores of some of the tile's rows with the keys from `start` on. */
  scores(scoring: Scoring, products: RegisterTile, rows: readonly U32[], start: I32): RegisterTile {
    const { sequence, unmasked, first, keyTiles } = this;
    const needsMask = start.lt(unmasked.from).or(start.add(keyTiles.step).gt(unmasked.to));
    return scoring.scores(products, needsMask, (r, n) =>
      sequence.visibility(first.add(rows[r]), start.add(quadLane().mul(SCORE_RUN).to(i32)), columnOf(n)),
    );
  }

  /** The keys of this block's split that the band shows to a row. */
  keysOf(row: U32): Span<I32> {
    return overlap(this.keys, this.sequence.keysOf(row, 1));
  }

  /** Stores O / l and the log-sum-exp of a lane's rows. A row whose result cannot be trusted takes the slow path. */
  epilogue(
    { output, logSumExp }: ParamsOf<ReturnType<typeof resultParams>>,
    spec: ResultSpec,
    softmax: OnlineSoftmax,
    { accumulator, run, rows }: { accumulator: RegisterTile; run: number; rows: readonly U32[] },
  ): void {
    const { p, sequence, keyTiles } = this;
    const split = this.split.to(i64);
    const outputOf = (row: U32) => elementAt(output, sequence.locate(row)).at(split.mul(output.step));
    const storeStatistics = (row: U32, { rowMax, rowSum }: Statistics<Float>, mask: Pred): void => {
      if (!logSumExp) return;
      const values = spec.hasMaxAndSum ? [rowMax, rowSum] : [rowMax.add(rowSum.log())];
      const statistic = Vec.of(values).to(logSumExp.data.type);
      elementAt(logSumExp, sequence.locate(row)).store(split.mul(logSumExp.step), statistic, { mask });
    };

    // Without masks, a row that has keys in the band but no weight has overflowed to −∞.
    const hasTiles = masksEveryScore(sequence.spec)
      ? pred.of(0)
      : nextVisible(keyTiles, keyTiles.span.from).lt(keyTiles.span.to);
    const flags = softmax.finish().map(({ sum, isInexact, ...statistics }, r) => {
      const row = this.first.add(rows[r]);
      const { from, to } = this.keysOf(row);
      const hasOverflowed = hasTiles.and(from.lt(to)).and(sum.eq(0));
      const factor = reciprocalOrZero<Float>(sum).mul(p.valueScale);
      const normalised = accumulator[r].map((value) => value.mul(factor));
      const isSlow = hasNonFinite([...normalised, sum])
        .or(isInexact)
        .or(hasOverflowed)
        .or(hidesOverflow(p.scale));
      const mask = row.lt(p.rows).and(isSlow.not());
      storeRow(normalised, run, spec.output, { start: outputOf(row), stride: output.strides[3], mask });
      storeStatistics(row, statistics, mask.and(quadLane().eq(0)));
      return row.lt(p.rows).and(isSlow);
    });

    forEachFlagged(flags, (index) => {
      const row = this.first.add(index);
      const { output: result, ...statistics } = attendSlowly(sequence, row, this.keysOf(row), spec.hasMaxAndSum);
      storeWarpRow(outputOf(row), spec.output, output, result);
      storeStatistics(row, statistics, thread.lane.eq(0));
    });
  }
}
