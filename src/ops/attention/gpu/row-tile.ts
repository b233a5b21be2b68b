// A block's share of the rows, against its share of the keys: what the kernels that own rows have in common.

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
import type { ResultSpec, Span } from "../problem.js";
import type { resultParams } from "../results.js";
import type { Statistics } from "../slow-path.js";
import {
  elementAt,
  freshBlockIndex,
  type GpuAttention,
  type GpuSpec,
  masksEveryScore,
  overlap,
  Sequence,
  spanAt,
} from "./sequence.js";
import { columnOf, quadLane, SCORE_RUN, type Sheet, storeRow } from "./sheet.js";
import { attendSlowly, forEachFlagged, hidesOverflow, isSpoilt, WarpRows } from "./slow-path.js";
import type { OnlineSoftmax, Scoring } from "./softmax.js";
import { nextShown, type Walk } from "./tiles.js";

/**
 * Blocks start in order. A section is as many groups as keep their keys in the L2 cache, and within one the last
 * rows go first: under a causal mask they take longest, and would otherwise be left running alone at the end.
 */
export const GRID_PARAMS = { tiles: divisor, section: divisor, splits: divisor } as const;

export class RowTile {
  readonly sequence: Sequence;
  readonly first: U32;
  readonly split: U32;
  /** The keys that the block attends to. */
  readonly keys: Span<I32>;
  readonly walk: Walk;
  readonly index: U32;
  private readonly common: Span<I32>;

  constructor(
    private readonly p: GpuAttention & ParamsOf<typeof GRID_PARAMS>,
    private readonly spec: GpuSpec,
    private readonly size: readonly [rows: number, keys: number],
    /** Whether tiles lie at multiples of their size, or so that the last ends with the keys. */
    private readonly alignment: "start" | "end" = "start",
    blockIndex: U32 = block.x,
  ) {
    const [height, step] = size;
    const [section, tile, member, split] = unravel(blockIndex, [p.tiles, p.section, p.splits]);
    const [batch, group] = unravel(section.mul(p.section.value).add(member), [p.groups]);
    const sequence = new Sequence(p, spec, batch, group);
    const first = p.tiles.value.sub(tile).sub(1).mul(height);

    // The lengths are known only here, so it is here that the keys are dealt out.
    const reach = sequence.keysOf(first, height);
    const origin = alignment === "start" ? reach.from.and(-step) : reach.to.add(reach.from.sub(reach.to).and(-step));
    const steps = reach.to
      .sub(origin)
      .add(step - 1)
      .to(u32)
      .div(step);
    const share = steps.add(p.splits.value).sub(1).div(p.splits).mul(step);
    const span = spanAt(origin.add(split.mul(share).to(i32)), share.to(i32));
    const keys = overlap(span, reach);
    const isShown = (start: I32) => sequence.shows(first, height, overlap(spanAt(start, step), keys));

    [this.sequence, this.first, this.split, this.keys] = [sequence, first, split, keys];
    this.walk = { span: { from: span.from, to: keys.to }, step, isShown: spec.isSparse ? isShown : undefined };
    this.index = tile;
    this.common = sequence.keysOf(first, height, "all");
  }

  /** The same tile, worked out again, so that what comes after the main loop takes no registers during it. */
  afresh(): RowTile {
    return new RowTile(this.p, this.spec, this.size, this.alignment, freshBlockIndex());
  }

  /** Refuses a length or a page number that is out of range. The first warps of a sequence's blocks share its table. */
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
  scores(scoring: Scoring, products: Sheet, rows: readonly U32[], start: I32): Sheet {
    const { sequence, common, first, walk } = this;
    const isCut = start.lt(common.from).or(start.add(walk.step).gt(common.to));
    return scoring.scores(products, isCut, (r, n) =>
      sequence.visibility(first.add(rows[r]), start.add(quadLane().mul(SCORE_RUN).to(i32)), columnOf(n)),
    );
  }

  /** Those of the block's keys that the band shows to a row. */
  keysOf(row: U32): Span<I32> {
    return overlap(this.keys, this.sequence.keysOf(row, 1));
  }

  /** Normalises the sums of some of the tile's rows, and stores them. Rows that cannot be trusted are done again. */
  finish(
    { output, logSumExp }: ParamsOf<ReturnType<typeof resultParams>>,
    spec: ResultSpec,
    softmax: OnlineSoftmax,
    { sums, run, rows }: { readonly sums: Sheet; readonly run: number; readonly rows: readonly U32[] },
  ): void {
    const { p, sequence, walk } = this;
    const split = this.split.to(i64);
    const outputOf = (row: U32) => elementAt(output, sequence.locate(row)).at(split.mul(output.step));
    const storeStatistics = (row: U32, { peak, total }: Statistics<Float>, mask: Pred): void => {
      if (!logSumExp) return;
      const statistic = Vec.of(spec.isPaired ? [peak, total] : [peak.add(total.log())]).to(logSumExp.data.type);
      elementAt(logSumExp, sequence.locate(row)).store(split.mul(logSumExp.step), statistic, { mask });
    };

    // Without masks, a row that has keys in the band but no weight has overflowed to −∞.
    const hasTiles = masksEveryScore(sequence.spec) ? pred.of(0) : nextShown(walk, walk.span.from).lt(walk.span.to);
    const flags = softmax.finish().map(({ sum, isInexact, ...statistics }, r) => {
      const row = this.first.add(rows[r]);
      const { from, to } = this.keysOf(row);
      const isLost = hasTiles.and(from.lt(to)).and(sum.eq(0));
      const factor = reciprocalOrZero<Float>(sum).mul(p.valueScale);
      const means = sums[r].map((value) => value.mul(factor));
      const isSlow = isSpoilt([...means, sum])
        .or(isInexact)
        .or(isLost)
        .or(hidesOverflow(p.scale));
      const mask = row.lt(p.rows).and(isSlow.not());
      storeRow(means, run, spec.output, { start: outputOf(row), stride: output.strides[3], mask });
      storeStatistics(row, statistics, mask.and(quadLane().eq(0)));
      return row.lt(p.rows).and(isSlow);
    });

    forEachFlagged(flags, (index) => {
      const row = this.first.add(index);
      const { mean, ...statistics } = attendSlowly(sequence, row, this.keysOf(row), spec.isPaired);
      new WarpRows(mean.type, spec.output, output).store(outputOf(row), mean);
      storeStatistics(row, statistics, thread.lane.eq(0));
    });
  }
}
