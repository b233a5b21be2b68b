// The slow path of the forward pass. A whole warp takes one row, straight from global memory.

import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { LOWEST } from "../../../core/floats.js";
import { ceilDiv } from "../../../core/integers.js";
import {
  allOf,
  elementType,
  type Float,
  type I32,
  type I64,
  i64,
  loop,
  loopWhile,
  type Pointer,
  type Pred,
  pred,
  range,
  type Source,
  type Type,
  thread,
  type U32,
  u32,
  type Value,
  type Variable,
  Vec,
  variable,
  warp,
  when,
} from "../../../kernel.js";
import type { RowsSpec, Span } from "../problem.js";
import {
  addScore,
  leastShrink,
  probe,
  reportOf,
  SHRINK_STEP,
  type ShrunkStatistics,
  type Statistics,
  splitScale,
  weightAmong,
} from "../slow-path.js";
import { elementAt, type Sequence } from "./sequence.js";
import { QUAD, ROW_STEP } from "./sheet.js";

/** Under such a scale, a product could overflow to −∞ unnoticed, though its score is near the peak. */
export const hidesOverflow = (scale: Float): Pred =>
  scale
    .abs()
    .lt(2 ** -100)
    .and(scale.ne(0));

/** Whether a row of a sheet holds ∞ or NaN, in any lane of its quad. */
export function isSpoilt(row: readonly Float[]): Pred {
  return warp.sum(probe<Float>(row[0].constant(0), row), QUAD).ne(0);
}

/** Has the whole warp visit each row of the block's tile that a quad flags. `flags` go with `ownRows`. */
export function forEachFlagged(flags: readonly Pred[], body: (row: U32) => void): void {
  const bits = flags.reduce((word, flag, r) => word.or(flag.to(u32).shl(r)), u32.of(0));
  const count = ROW_STEP * flags.length;
  when(warp.any(bits.ne(0)), () =>
    loop(count, (i) => {
      const word = warp.shuffle(bits, i.rem(ROW_STEP).mul(QUAD));
      when(word.shr(i.div(ROW_STEP)).and(1).ne(0), () => body(thread.warp.mul(count).add(i)));
    }),
  );
}

const columnsOf = ({ size }: RowsSpec): U32[] =>
  range(ceilDiv(size, WARP_SIZE)).map((i) => thread.lane.add(i * WARP_SIZE));

/** The rows of a tensor, dealt out to the lanes of a warp one element at a time. */
export class WarpRows {
  constructor(
    private readonly real: Type<Float>,
    private readonly spec: RowsSpec,
    private readonly tensor: { readonly strides: readonly I64[] },
  ) {}

  load({ pointer }: Source): Vec<Float> {
    return Vec.of(this.places.map(({ offset, mask }) => pointer.load(offset, { mask }).to(this.real)));
  }

  store(start: Pointer<Value, "global">, row: Vec<Float>): void {
    for (const [i, { offset, mask }] of this.places.entries())
      start.store(offset, row.lanes[i].to(start.type), { mask });
  }

  private get places(): { offset: I64; mask: Pred }[] {
    return columnsOf(this.spec).map((column) => ({
      offset: column.to(i64).mul(this.tensor.strides[3]),
      mask: column.lt(this.spec.size),
    }));
  }
}

/** A weighted sum of such rows. */
export class WarpSum {
  private readonly cells: Variable<Float>[];

  constructor(
    real: Type<Float>,
    private readonly spec: RowsSpec,
  ) {
    this.cells = columnsOf(spec).map(() => variable(real.of(0)));
  }

  add(weight: Float, row: Vec<Float>): void {
    for (const [i, cell] of this.cells.entries()) cell.update((sum) => row.lanes[i].fma(weight, sum));
  }

  get(): Vec<Float> {
    return Vec.of(this.cells.map((cell) => cell.get()));
  }

  /** A loop that stops once the whole sum is NaN, so that a model that has diverged is not slow as well. */
  forEach(span: Span<I32>, body: (index: I32) => void): void {
    const index = variable(span.from);
    const isOpen = (): Pred => {
      const { lanes } = this.get();
      const isLost = columnsOf(this.spec).map((column, i) => column.ge(this.spec.size).or(lanes[i].ne(lanes[i])));
      return warp.all(allOf(isLost)).not();
    };
    loopWhile(
      () => index.get().lt(span.to).and(isOpen()),
      () => {
        body(index.get());
        index.update((at) => at.add(1));
      },
    );
  }
}

/** One row of scores. */
export class SlowRow {
  private readonly real: Type<Float>;
  private readonly query: Vec<Float>;
  private readonly scale: Float;

  constructor(
    private readonly sequence: Sequence,
    private readonly row: U32,
    private readonly shrink: Float,
  ) {
    const { p, spec } = sequence;
    const { before, after } = splitScale<Float>(p.scale);
    this.real = elementType(spec.precision);
    this.query = new WarpRows(this.real, spec.q, p.q)
      .load({ pointer: elementAt(p.q, sequence.locate(row)) })
      .mul(shrink)
      .mul(before)
      .mul(shrink);
    this.scale = after;
  }

  load(name: "k" | "v", key: I32): Vec<Float> {
    const { sequence } = this;
    return new WarpRows(this.real, sequence.spec[name], sequence.p[name]).load(sequence.keyRow(name, key));
  }

  /** Calls `body` with the score of a key, and that without the mask, unless the key is hidden. */
  whenSeen(key: I32, body: (score: Float, product: Float) => void): void {
    const { isSeen, bias } = this.sequence.visibility(this.row, key, 0, true);
    const addend = bias?.mul(this.shrink).mul(this.shrink) ?? 0;
    when(isSeen, () => {
      const product = warp.sum(this.query.dot(this.load("k", key)));
      body(product.fma(this.scale, addend), product.mul(this.scale));
    });
  }

  /** It stops at a NaN, which nothing later could change. */
  statistics(keys: Span<I32>): Statistics<Float> & { readonly seesKeys: Pred } {
    const peak = variable(this.real.of(LOWEST[this.sequence.spec.precision]));
    const total = variable(this.real.of(0));
    const seesKeys = variable(pred.of(0));
    const key = variable(keys.from);
    loopWhile(
      () => key.get().lt(keys.to).and(total.get().ge(0)),
      () => {
        this.whenSeen(key.get(), (score) => {
          const next = addScore<Float>({ peak: peak.get(), total: total.get() }, score);
          peak.set(next.peak);
          total.set(next.total);
          seesKeys.set(pred.of(1));
        });
        key.update((at) => at.add(1));
      },
    );
    return { peak: peak.get(), total: total.get(), seesKeys: seesKeys.get() };
  }
}

/** The statistics of a row over some keys, or over all its keys if the scores have to be shrunk. */
export function findShrunk(
  sequence: Sequence,
  row: U32,
  keys: Span<I32>,
): ShrunkStatistics<Float> & { readonly keys: Span<I32>; readonly firstTotal: Float; readonly seesKeys: Pred } {
  const { precision } = sequence.spec;
  const all = sequence.keysOf(row, 1);
  const keysFor = (shrink: Float): Span<I32> => ({
    from: shrink.eq(1).select(keys.from, all.from),
    to: shrink.eq(1).select(keys.to, all.to),
  });
  const [peak, total, firstTotal] = range(3).map(() => variable(elementType(precision).of(0)));
  const shrink = variable(elementType(precision).of(1 / SHRINK_STEP[precision]));
  const seesKeys = variable(pred.of(1));
  loopWhile(
    () =>
      seesKeys
        .get()
        .and(total.get().gt(0).not())
        .and(shrink.get().gt(leastShrink(precision))),
    () => {
      shrink.update((old) => old.mul(SHRINK_STEP[precision]));
      const found = new SlowRow(sequence, row, shrink.get()).statistics(keysFor(shrink.get()));
      peak.set(found.peak);
      total.set(found.total);
      seesKeys.set(found.seesKeys);
      firstTotal.update((old) => shrink.get().eq(1).select(found.total, old));
    },
  );
  return {
    peak: peak.get(),
    total: total.get(),
    shrink: shrink.get(),
    keys: keysFor(shrink.get()),
    firstTotal: firstTotal.get(),
    seesKeys: seesKeys.get(),
  };
}

/** The weighted mean of a row's values over some keys, with its statistics. */
export function attendSlowly(
  sequence: Sequence,
  row: U32,
  keys: Span<I32>,
  isShare?: boolean,
): Statistics<Float> & { readonly mean: Vec<Float> } {
  const { p, spec } = sequence;
  const found = findShrunk(sequence, row, keys);
  const { peak, total, factor } = reportOf<Float>(found, found.firstTotal, isShare);
  const scores = new SlowRow(sequence, row, found.shrink);
  const sum = new WarpSum(elementType(spec.precision), spec.v);
  when(factor.eq(1), () =>
    sum.forEach(found.keys, (key) =>
      scores.whenSeen(key, (score) => sum.add(weightAmong<Float>(found, score), scores.load("v", key))),
    ),
  );
  const mean = sum.get().mul(found.seesKeys.select(factor.mul(p.valueScale), 0));
  return { peak, total: found.seesKeys.select(total, 0), mean };
}
