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
  DOWNSCALE_STEP,
  type FoundStatistics,
  leastDownscale,
  nanUnlessFinite,
  type Statistics,
  softmaxWeight,
  splitScale,
  statisticsToStore,
} from "../slow-path.js";
import { capSlowly, shrinkOf } from "../softcap.js";
import { QUAD, ROW_STEP } from "./register-tile.js";
import { elementAt, type Sequence } from "./sequence.js";

/** Under so small a scale, a product could overflow to −∞ unnoticed, although its score is near the row max. */
export const hidesOverflow = (scale: Float): Pred =>
  scale
    .abs()
    .lt(2 ** -100)
    .and(scale.ne(0));

/** Whether a row of a register tile holds ∞ or NaN, in any lane of its quad. */
export function hasNonFinite(row: readonly Float[]): Pred {
  return warp.sum(nanUnlessFinite<Float>(row[0].constant(0), row), QUAD).ne(0);
}

/** The whole warp visits each row that some quad has flagged. `flags` has an entry for each of `ownRows`. */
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

type Strided = { readonly strides: readonly I64[] };

/** A row is dealt out to the lanes of a warp one element at a time. These are this lane's elements. */
const placesOf = (spec: RowsSpec, { strides }: Strided) =>
  columnsOf(spec).map((column) => ({ offset: column.to(i64).mul(strides[3]), mask: column.lt(spec.size) }));

export function loadWarpRow(start: Source["pointer"], spec: RowsSpec, tensor: Strided, real: Type<Float>): Vec<Float> {
  return Vec.of(placesOf(spec, tensor).map(({ offset, mask }) => start.load(offset, { mask }).to(real)));
}

export function storeWarpRow(start: Pointer<Value, "global">, spec: RowsSpec, tensor: Strided, row: Vec<Float>): void {
  for (const [i, { offset, mask }] of placesOf(spec, tensor).entries())
    start.store(offset, row.lanes[i].to(start.type), { mask });
}

/** A weighted sum of rows that are spread over a warp in that way. */
export class WarpAccumulator {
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

  /** Loops over `span`, but stops once the whole sum is NaN, so that a model that has diverged is not slow as well. */
  forEach(span: Span<I32>, body: (index: I32) => void): void {
    const index = variable(span.from);
    const hasNumbers = (): Pred => {
      const { lanes } = this.get();
      const isNaNOrUnused = columnsOf(this.spec).map((column, i) =>
        column.ge(this.spec.size).or(lanes[i].ne(lanes[i])),
      );
      return warp.all(allOf(isNaNOrUnused)).not();
    };
    loopWhile(
      () => index.get().lt(span.to).and(hasNumbers()),
      () => {
        body(index.get());
        index.update((at) => at.add(1));
      },
    );
  }
}

/** The scores of one query, computed a key at a time. */
export class SlowRow {
  private readonly real: Type<Float>;
  private readonly query: Vec<Float>;
  private readonly scale: Float;

  constructor(
    private readonly sequence: Sequence,
    private readonly row: U32,
    private readonly downscale: Float,
  ) {
    const { p, spec } = sequence;
    const { before, after } = splitScale<Float>(p.scale);
    this.real = elementType(spec.precision);
    const query = loadWarpRow(elementAt(p.q, sequence.locate(row)), spec.q, p.q, this.real);
    // A cap needs the true score, so there the downscale comes after it.
    this.query = p.softcap ? query.mul(before) : query.mul(downscale).mul(before).mul(downscale);
    this.scale = after;
  }

  load(name: "k" | "v", key: I32): Vec<Float> {
    const { sequence } = this;
    return loadWarpRow(sequence.keyRow(name, key).pointer, sequence.spec[name], sequence.p[name], this.real);
  }

  /** Unless the key is hidden, calls `body` with its score, the score before the mask's bias, and the cap's slope. */
  whenVisible(key: I32, body: (score: Float, product: Float, slope: Float | 1) => void): void {
    const { isVisible, bias } = this.sequence.visibility(this.row, key, 0, true);
    const addend = bias?.mul(this.downscale).mul(this.downscale) ?? 0;
    when(isVisible, () => {
      const { softcap } = this.sequence.p;
      const row = this.load("k", key);
      const product = warp.sum(this.query.dot(row));
      if (!softcap) return body(product.fma(this.scale, addend), product.mul(this.scale), 1);
      const shrunk = warp.sum(this.query.mul(shrinkOf(product)).dot(row.mul(shrinkOf(product))));
      const { score, slope } = capSlowly<Float>(softcap, this.scale, product, shrunk);
      const downscaled = score.mul(this.downscale).mul(this.downscale);
      body(downscaled.add(addend), downscaled, slope);
    });
  }

  /** The online softmax over `keys`. It stops at a NaN, which nothing later could change. */
  statistics(keys: Span<I32>): Statistics<Float> & { readonly seesKeys: Pred } {
    const rowMax = variable(this.real.of(LOWEST[this.sequence.spec.precision]));
    const rowSum = variable(this.real.of(0));
    const seesKeys = variable(pred.of(0));
    const key = variable(keys.from);
    loopWhile(
      () => key.get().lt(keys.to).and(rowSum.get().ge(0)),
      () => {
        this.whenVisible(key.get(), (score) => {
          const next = addScore<Float>({ rowMax: rowMax.get(), rowSum: rowSum.get() }, score);
          rowMax.set(next.rowMax);
          rowSum.set(next.rowSum);
          seesKeys.set(pred.of(1));
        });
        key.update((at) => at.add(1));
      },
    );
    return { rowMax: rowMax.get(), rowSum: rowSum.get(), seesKeys: seesKeys.get() };
  }
}

/** The statistics of a row over `keys`, or over all its keys if the scores have to be downscaled. */
export function findStatistics(sequence: Sequence, row: U32, keys: Span<I32>): FoundStatistics<Float, I32, Pred> {
  const { precision } = sequence.spec;
  const all = sequence.keysOf(row, 1);
  const keysFor = (downscale: Float): Span<I32> => ({
    from: downscale.eq(1).select(keys.from, all.from),
    to: downscale.eq(1).select(keys.to, all.to),
  });
  const [rowMax, rowSum, firstSum] = range(3).map(() => variable(elementType(precision).of(0)));
  const downscale = variable(elementType(precision).of(1 / DOWNSCALE_STEP[precision]));
  const seesKeys = variable(pred.of(1));
  const needsAttempt = (): Pred => seesKeys.get().and(rowSum.get().gt(0).not());
  loopWhile(
    () => needsAttempt().and(downscale.get().gt(leastDownscale(precision))),
    () => {
      downscale.update((old) => old.mul(DOWNSCALE_STEP[precision]));
      const found = new SlowRow(sequence, row, downscale.get()).statistics(keysFor(downscale.get()));
      rowMax.set(found.rowMax);
      rowSum.set(found.rowSum);
      seesKeys.set(found.seesKeys);
      firstSum.update((old) => downscale.get().eq(1).select(found.rowSum, old));
    },
  );
  return {
    rowMax: rowMax.get(),
    rowSum: rowSum.get(),
    downscale: downscale.get(),
    keys: keysFor(downscale.get()),
    firstSum: firstSum.get(),
    seesKeys: seesKeys.get(),
  };
}

/** A row's output over `keys`, with its statistics. */
export function attendSlowly(sequence: Sequence, row: U32, keys: Span<I32>, isSplit?: boolean) {
  const { p, spec } = sequence;
  const found = findStatistics(sequence, row, keys);
  const { rowMax, rowSum, factor } = statisticsToStore<Float>(found, isSplit);
  const scores = new SlowRow(sequence, row, found.downscale);
  const sum = new WarpAccumulator(elementType(spec.precision), spec.v);
  when(factor.eq(1), () =>
    sum.forEach(found.keys, (key) =>
      scores.whenVisible(key, (score) => sum.add(softmaxWeight<Float>(found, score), scores.load("v", key))),
    ),
  );
  const output = sum.get().mul(found.seesKeys.select(factor.mul(p.valueScale), 0));
  return { rowMax, rowSum: found.seesKeys.select(rowSum, 0), output };
}
