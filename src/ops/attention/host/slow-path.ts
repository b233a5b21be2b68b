// The slow path of the forward pass. It takes one row, with vectors along the head.

import {
  type HostInt,
  type HostParamsOf,
  type HostPointer,
  HostVector,
  type IntLike,
  IntVariable,
  loop,
  loopWhile,
  rarely,
  scratch,
  VectorVariable,
  when,
} from "../../../compiler/host/index.js";
import type { Precision } from "../../../core/dtypes.js";
import { LOWEST } from "../../../core/floats.js";
import { range, roundUp } from "../../../core/integers.js";
import { sumLanes } from "../../../engines/host.js";
import { overlap, type Span } from "../problem.js";
import type { ResultSpec, resultParams } from "../results.js";
import {
  addScore,
  DOWNSCALE_STEP,
  type FoundStatistics,
  leastDownscale,
  type Statistics,
  softmaxWeight,
  splitScale,
  statisticsToStore,
} from "../slow-path.js";
import { capSlowly, shrinkOf } from "../softcap.js";
import { elementAt, forEachPiece, type Row, rowAt, rowOf } from "./rows.js";
import { type Sequence, spanAt } from "./sequence.js";
import { logSumExpOf } from "./softmax.js";

type Results = HostParamsOf<ReturnType<typeof resultParams>>;

/** How many keys the masks are read for at a time. */
const RUN = 256;

/** One if a mask is set in its first lane, and otherwise zero. */
const flagOf = (mask: HostVector): HostInt => mask.select(1, 0).toInt();

/** A mask of the lanes that a partial piece fills. */
export const withinCount = (count: number): HostVector => HostVector.of((lane) => lane).lt(count);

/** Runs `body` if the first lane is NaN. */
export const whenNaN = (value: HostVector, body: () => void): void => rarely(flagOf(value.eq(value)).eq(0), body);

/** Zero if a row sum is positive, and otherwise NaN. A sum of zero may mean that every score overflowed to −∞. */
export const nanUnlessPositive = (rowSum: HostVector): HostVector => HostVector.of(0).lt(rowSum).select(0, Number.NaN);

/** A weighted sum of rows, in scratch memory. */
export class RowAccumulator {
  private constructor(
    private readonly start: HostPointer,
    private readonly size: number,
    private readonly lanes: number,
  ) {}

  /** The first of `count` rows of zeros. */
  static reserve(precision: Precision, size: number, lanes: number, count = 1): RowAccumulator {
    const elements = count * roundUp(size, lanes);
    const start = scratch(precision, elements);
    loop({ to: elements, step: lanes }, (i) => start.at(i).store(HostVector.of(0)));
    return new RowAccumulator(start, size, lanes);
  }

  at(index: HostInt): RowAccumulator {
    return new RowAccumulator(this.start.at(index.mul(roundUp(this.size, this.lanes))), this.size, this.lanes);
  }

  add(weight: HostVector, row: Pick<Row, "load">): void {
    forEachPiece(this.size, this.lanes, (piece) => {
      const place = this.start.at(piece.at);
      place.store(row.load(piece).fma(weight, place.load()));
    });
  }

  /** The dot product with another row, in every lane. */
  dot(row: Pick<Row, "load">): HostVector {
    const sum = new VectorVariable(0);
    forEachPiece(this.size, this.lanes, ({ at, count }) => {
      const next = row.load({ at, count }).fma(this.start.at(at).load(), sum);
      sum.set(count ? withinCount(count).select(next, sum) : next);
    });
    return sumLanes(sum);
  }

  store(row: Row, factor: HostVector | 1): void {
    forEachPiece(this.size, this.lanes, (piece) => row.store(piece, this.start.at(piece.at).load().mul(factor)));
  }
}

/** A score, and the slope of its cap. */
type SlowScore = { readonly score: HostVector; readonly slope: HostVector | 1 };

/** The scores of one query, computed a key at a time. */
export class SlowRow {
  readonly place: readonly HostInt[];
  private readonly query: RowAccumulator;
  private readonly shrunkQuery?: RowAccumulator;

  constructor(
    private readonly sequence: Sequence,
    private readonly row: HostInt,
    private readonly lanes: number,
    private readonly downscale: HostVector,
  ) {
    const { p, spec } = sequence;
    this.place = sequence.locate(row);
    this.query = RowAccumulator.reserve(spec.precision, spec.q.size, lanes);
    const { before } = splitScale<HostVector>(p.scale);
    const query = rowOf(p.q, spec.q, this.place);
    if (!p.softcap) {
      this.query.add(downscale, { load: (piece) => query.load(piece).mul(downscale).mul(before) });
      return;
    }
    // A cap needs the true score, so there the downscale comes after it.
    this.query.add(before, query);
    this.shrunkQuery = RowAccumulator.reserve(spec.precision, spec.q.size, lanes);
    this.shrunkQuery.add(before, { load: (piece) => query.load(piece).mul(shrinkOf(before)) });
  }

  rowOf(name: "k" | "v", key: HostInt): Row {
    const { sequence } = this;
    return rowAt(sequence.startOf(name, key), sequence.p[name], sequence.spec[name]);
  }

  private scoreOf(key: HostInt, bias: () => HostVector): SlowScore {
    const { downscale, shrunkQuery } = this;
    const { scale, softcap } = this.sequence.p;
    const row = this.rowOf("k", key);
    const product = this.query.dot(row);
    const { after } = splitScale<HostVector>(scale);
    if (!softcap || !shrunkQuery) return { score: product.fma(after, bias().mul(downscale).mul(downscale)), slope: 1 };
    const shrunk = shrunkQuery.dot({ load: (piece) => row.load(piece).mul(shrinkOf(product)) });
    const { score, slope } = capSlowly<HostVector>(softcap, after, product, shrunk);
    return { score: score.mul(downscale).fma(downscale, bias().mul(downscale).mul(downscale)), slope };
  }

  /** Calls `body` for each visible key of `among`. `body` may end the loop early by lowering `among.to`. */
  forEachVisible(among: Span<HostInt>, body: (key: HostInt, score: () => SlowScore) => void): void {
    const { sequence, lanes } = this;
    const rows = spanAt(this.row, 1);
    const reach = overlap(among, sequence.keysOf(rows));
    const biases = scratch(sequence.spec.precision, RUN + lanes);
    loop({ ...reach, step: RUN }, (start) => {
      const keys = overlap(spanAt(start, RUN), overlap(reach, among));
      const count = keys.to.sub(start);
      sequence.unlessEmpty(rows, keys, () => {
        sequence.writeBias(biases, this.place, keys, lanes);
        biases.at(count).store(HostVector.of(-Infinity));
        // Rows of padding also take the slow path, so whether a row sees any key is checked a vector at a time.
        const visible = new VectorVariable(0);
        loop({ to: count, step: lanes }, (i) => visible.set(biases.at(i).load().eq(-Infinity).select(visible, 1)));
        loop(count.mul(sumLanes(visible).toInt().min(1)), (i) => {
          const key = start.add(i);
          const bias = (): HostVector => biases.at(i).splat();
          when(flagOf(bias().eq(-Infinity)).eq(0), () => body(key, () => this.scoreOf(key, bias)));
        });
      });
    });
  }

  /** The online softmax over `keys`. It stops soon after a NaN, which nothing later could change. */
  statistics(keys: Span<HostInt>): Statistics<HostVector> & { readonly seesKeys: HostInt } {
    const rowMax = new VectorVariable(LOWEST[this.sequence.spec.precision]);
    const rowSum = new VectorVariable(0);
    const seesKeys = new IntVariable(0);
    const to = new IntVariable(keys.to);
    this.forEachVisible({ from: keys.from, to }, (key, score) =>
      when(key.lt(to), () => {
        const next = addScore<HostVector>({ rowMax, rowSum }, score().score);
        rowSum.set(next.rowSum);
        rowMax.set(next.rowMax);
        seesKeys.set(1);
        whenNaN(rowSum, () => to.set(0));
      }),
    );
    return { rowMax, rowSum, seesKeys };
  }
}

/** The statistics of a row over `keys`, or over all its keys if the scores have to be downscaled. */
export function findStatistics(
  sequence: Sequence,
  row: HostInt,
  lanes: number,
  keys: Span<HostInt>,
): FoundStatistics<HostVector, HostInt, HostInt> {
  const { precision } = sequence.spec;
  const [rowMax, rowSum, firstSum] = range(3).map(() => new VectorVariable(0));
  const downscale = new VectorVariable(1);
  const span = { from: new IntVariable(keys.from), to: new IntVariable(keys.to) };
  const seesKeys = new IntVariable(0);
  const goesOn = new IntVariable(1);
  loopWhile(
    () => goesOn.ne(0),
    () => {
      const found = new SlowRow(sequence, row, lanes, downscale).statistics(span);
      rowMax.set(found.rowMax);
      rowSum.set(found.rowSum);
      seesKeys.set(found.seesKeys);
      firstSum.set(downscale.eq(1).select(rowSum, firstSum));
      const canDownscale = flagOf(HostVector.of(leastDownscale(precision)).lt(downscale));
      const mayRetry = seesKeys.mul(canDownscale);
      goesOn.set(mayRetry.sub(flagOf(HostVector.of(0).lt(rowSum))).max(0));
      when(goesOn.ne(0), () => {
        downscale.set(downscale.mul(DOWNSCALE_STEP[precision]));
        span.from.set(0);
        span.to.set(sequence.length);
      });
    },
  );
  return { rowMax, rowSum, downscale, keys: span, firstSum, seesKeys };
}

/** Computes a row's results over `keys` again. A row that sees no key gets zeros, and keeps its statistics. */
export function attendSlowly(
  results: Results,
  shape: ResultSpec,
  sequence: Sequence,
  { row, lanes, keys, split = 0 }: { row: HostInt; lanes: number; keys: Span<HostInt>; split?: IntLike },
): void {
  const { p, spec } = sequence;
  const found = findStatistics(sequence, row, lanes, keys);
  const output = rowOf(results.output, shape.output, sequence.locate(row), results.output.step.mul(split));
  const accumulator = RowAccumulator.reserve(spec.precision, spec.v.size, lanes);
  const attend = (): void => {
    const { factor, ...statistics } = statisticsToStore<HostVector>(found, shape.hasMaxAndSum);
    const scores = new SlowRow(sequence, row, lanes, found.downscale);
    when(flagOf(factor.eq(1)).ne(0), () =>
      scores.forEachVisible(found.keys, (key, score) =>
        accumulator.add(softmaxWeight<HostVector>(found, score().score), scores.rowOf("v", key)),
      ),
    );
    accumulator.store(output, factor.mul(p.valueScale));
    storeStatistics(results, shape, scores.place, split, statistics);
  };
  when(found.seesKeys.ne(0), attend, () => accumulator.store(output, 1));
}

export function storeStatistics(
  { logSumExp }: Results,
  { hasMaxAndSum }: ResultSpec,
  place: readonly HostInt[],
  split: IntLike,
  { rowMax, rowSum }: Statistics<HostVector>,
): void {
  if (!logSumExp) return;
  const start = elementAt(logSumExp, place, logSumExp.step.mul(split));
  for (const [i, value] of (hasMaxAndSum ? [rowMax, rowSum] : [logSumExpOf(rowMax, rowSum)]).entries())
    start.at(i).store(value, { count: 1 });
}
