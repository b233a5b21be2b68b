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
  reduceLanes,
  scratch,
  VectorVariable,
  when,
} from "../../../compiler/host/index.js";
import type { Precision } from "../../../core/dtypes.js";
import { LOWEST } from "../../../core/floats.js";
import { range, roundUp } from "../../../core/integers.js";
import type { ResultSpec, Span } from "../problem.js";
import type { resultParams } from "../results.js";
import {
  addScore,
  leastShrink,
  reportOf,
  SHRINK_STEP,
  type ShrunkStatistics,
  type Statistics,
  splitScale,
  weightAmong,
} from "../slow-path.js";
import { logSumExpOf } from "./math.js";
import { elementAt, forEachPiece, type Row, rowAt, rowOf } from "./rows.js";
import { overlap, type Sequence, spanAt } from "./sequence.js";

type Results = HostParamsOf<ReturnType<typeof resultParams>>;

/** How many keys the masks are read for at a time. */
const RUN = 256;

export const sumLanes = (vector: HostVector): HostVector => reduceLanes(vector, (a, b) => a.add(b));

/** One if a mask is set in its first lane, and otherwise zero. */
export const flagOf = (mask: HostVector): HostInt => mask.select(1, 0).toInt();

/** A mask of the lanes that a partial piece fills. */
export const withinCount = (count: number): HostVector => HostVector.of((lane) => lane).lt(count);

/** Runs `body` if the first lane is NaN. */
export const whenNaN = (value: HostVector, body: () => void): void => rarely(flagOf(value.eq(value)).eq(0), body);

/** NaN unless a row's total is positive. It is zero if the row sees no key, but also if every score overflowed to −∞. */
export const probeTotal = (total: HostVector): HostVector => HostVector.of(0).lt(total).select(0, Number.NaN);

/** A row in scratch memory. */
export class RowSum {
  private constructor(
    private readonly start: HostPointer,
    private readonly size: number,
    private readonly lanes: number,
  ) {}

  /** The first of `count` rows of zeros. */
  static reserve(precision: Precision, size: number, lanes: number, count = 1): RowSum {
    const elements = count * roundUp(size, lanes);
    const start = scratch(precision, elements);
    loop({ to: elements, step: lanes }, (i) => start.at(i).store(HostVector.of(0)));
    return new RowSum(start, size, lanes);
  }

  at(index: HostInt): RowSum {
    return new RowSum(this.start.at(index.mul(roundUp(this.size, this.lanes))), this.size, this.lanes);
  }

  add(weight: HostVector, row: Pick<Row, "load">): void {
    forEachPiece(this.size, this.lanes, (piece) => {
      const place = this.start.at(piece.at);
      place.store(row.load(piece).fma(weight, place.load()));
    });
  }

  /** In every lane. */
  dot(row: Row): HostVector {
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

/** One row of scores. */
export class SlowRow {
  readonly place: readonly HostInt[];
  private readonly query: RowSum;

  constructor(
    private readonly sequence: Sequence,
    private readonly row: HostInt,
    private readonly lanes: number,
    private readonly shrink: HostVector,
  ) {
    const { p, spec } = sequence;
    this.place = sequence.locate(row);
    this.query = RowSum.reserve(spec.precision, spec.q.size, lanes);
    const { before } = splitScale<HostVector>(p.scale);
    const query = rowOf(p.q, spec.q, this.place);
    this.query.add(shrink, { load: (piece) => query.load(piece).mul(shrink).mul(before) });
  }

  rowOf(name: "k" | "v", key: HostInt): Row {
    const { sequence } = this;
    return rowAt(sequence.startOf(name, key), sequence.p[name], sequence.spec[name]);
  }

  /** Calls `body` for each of some keys that is not hidden. It may end the walk early by lowering `among.to`. */
  forEachSeen(among: Span<HostInt>, body: (key: HostInt, score: () => HostVector) => void): void {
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
        // Rows of padding come here too, to learn that they see nothing, so that is found a vector at a time.
        const seen = new VectorVariable(0);
        loop({ to: count, step: lanes }, (i) => seen.set(biases.at(i).load().eq(-Infinity).select(seen, 1)));
        loop(count.mul(sumLanes(seen).toInt().min(1)), (i) => {
          const key = start.add(i);
          when(flagOf(biases.at(i).splat().eq(-Infinity)).eq(0), () =>
            body(key, () =>
              this.query
                .dot(this.rowOf("k", key))
                .fma(
                  splitScale<HostVector>(sequence.p.scale).after,
                  biases.at(i).splat().mul(this.shrink).mul(this.shrink),
                ),
            ),
          );
        });
      });
    });
  }

  /** It stops soon after a NaN, which nothing later could change. */
  statistics(keys: Span<HostInt>): Statistics<HostVector> & { readonly seesKeys: HostInt } {
    const peak = new VectorVariable(LOWEST[this.sequence.spec.precision]);
    const total = new VectorVariable(0);
    const seesKeys = new IntVariable(0);
    const to = new IntVariable(keys.to);
    this.forEachSeen({ from: keys.from, to }, (key, score) =>
      when(key.lt(to), () => {
        const next = addScore<HostVector>({ peak, total }, score());
        total.set(next.total);
        peak.set(next.peak);
        seesKeys.set(1);
        whenNaN(total, () => to.set(0));
      }),
    );
    return { peak, total, seesKeys };
  }
}

/** The statistics of a row over some keys, or over all its keys if the scores have to be shrunk. */
export function findShrunk(
  sequence: Sequence,
  row: HostInt,
  lanes: number,
  keys: Span<HostInt>,
): ShrunkStatistics<HostVector> & {
  readonly keys: Span<HostInt>;
  readonly firstTotal: HostVector;
  readonly seesKeys: HostInt;
} {
  const { precision } = sequence.spec;
  const [peak, total, firstTotal] = range(3).map(() => new VectorVariable(0));
  const shrink = new VectorVariable(1);
  const span = { from: new IntVariable(keys.from), to: new IntVariable(keys.to) };
  const seesKeys = new IntVariable(0);
  const goesOn = new IntVariable(1);
  loopWhile(
    () => goesOn.ne(0),
    () => {
      const found = new SlowRow(sequence, row, lanes, shrink).statistics(span);
      peak.set(found.peak);
      total.set(found.total);
      seesKeys.set(found.seesKeys);
      firstTotal.set(shrink.eq(1).select(total, firstTotal));
      const canShrink = flagOf(HostVector.of(leastShrink(precision)).lt(shrink));
      goesOn.set(
        seesKeys
          .mul(canShrink)
          .sub(flagOf(HostVector.of(0).lt(total)))
          .max(0),
      );
      when(goesOn.ne(0), () => {
        shrink.set(shrink.mul(SHRINK_STEP[precision]));
        span.from.set(0);
        span.to.set(sequence.length);
      });
    },
  );
  return { peak, total, shrink, keys: span, firstTotal, seesKeys };
}

/** Stores a row's results over some keys again. One that sees none gets zeros, and keeps its statistics. */
export function attendSlowly(
  results: Results,
  shape: ResultSpec,
  sequence: Sequence,
  { row, lanes, keys, split = 0 }: { row: HostInt; lanes: number; keys: Span<HostInt>; split?: IntLike },
): void {
  const { p, spec } = sequence;
  const found = findShrunk(sequence, row, lanes, keys);
  const output = rowOf(results.output, shape.output, sequence.locate(row), results.output.step.mul(split));
  const mean = RowSum.reserve(spec.precision, spec.v.size, lanes);
  const attend = (): void => {
    const { factor, ...statistics } = reportOf<HostVector>(found, found.firstTotal, shape.isPaired);
    const scores = new SlowRow(sequence, row, lanes, found.shrink);
    when(flagOf(factor.eq(1)).ne(0), () =>
      scores.forEachSeen(found.keys, (key, score) =>
        mean.add(weightAmong<HostVector>(found, score()), scores.rowOf("v", key)),
      ),
    );
    mean.store(output, factor.mul(p.valueScale));
    storeStatistics(results, shape, scores.place, split, statistics);
  };
  when(found.seesKeys.ne(0), attend, () => mean.store(output, 1));
}

export function storeStatistics(
  { logSumExp }: Results,
  { isPaired }: ResultSpec,
  place: readonly HostInt[],
  split: IntLike,
  { peak, total }: Statistics<HostVector>,
): void {
  if (!logSumExp) return;
  const start = elementAt(logSumExp, place, logSumExp.step.mul(split));
  for (const [i, value] of (isPaired ? [peak, total] : [logSumExpOf(peak, total)]).entries())
    start.at(i).store(value, { count: 1 });
}
