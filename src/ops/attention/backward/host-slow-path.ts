// The slow path of the gradients. It takes one row at a time, and leaves out whatever is hidden from it.
import {
  type HostInt,
  type HostParamsOf,
  type HostPointer,
  type HostVector,
  loop,
} from "../../../compiler/host/index.js";
import { logSumExpOf } from "../host/math.js";
import { elementAt, rowOf } from "../host/rows.js";
import { overlap, type Sequence, spanAt } from "../host/sequence.js";
import { findShrunk, RowSum, SlowRow } from "../host/slow-path.js";
import type { Span } from "../problem.js";
import { probe, type ShrunkStatistics, truePeak, weightAmong } from "../slow-path.js";
import type { GradientSpec, gradientParams } from "./problem.js";
import { isCoarse, spansMoreKeys } from "./statistics.js";

/** How many keys have their sums made together. */
const RUN = 32;

/** The statistics that were found, where they are better than the given log-sum-exp. */
export function chooseStatistics(
  { spec }: Sequence,
  logSumExp: HostVector,
  found: ShrunkStatistics<HostVector>,
): ShrunkStatistics<HostVector> {
  const truth = truePeak(found);
  const keeps = spansMoreKeys<HostVector>(logSumExp, logSumExpOf(truth, found.total));
  const choose = (own: HostVector, given: HostVector | number): HostVector =>
    isCoarse<HostVector>(spec, logSumExp).select(keeps.select(given, own), given);
  const total = choose(probe(found.total, [truth]), 1);
  return { peak: choose(found.peak, logSumExp), total, shrink: choose(found.shrink, 1) };
}

/** Makes all the gradients of a head of keys again. `records` has room for three numbers for each row. */
export function redoGradients(
  p: HostParamsOf<ReturnType<typeof gradientParams>>,
  spec: GradientSpec,
  sequence: Sequence,
  lanes: number,
  records: HostPointer,
): void {
  const { p: problem, batch, group } = sequence;
  const { precision } = sequence.spec;
  const allKeys = spanAt(0, problem.capacity);
  /** Calls `body` with the weight of each key that a row sees, and the gradient of its score. */
  const forEachWeight = (
    row: HostInt,
    keys: Span<HostInt>,
    body: (scores: SlowRow, key: HostInt, weight: HostVector, change: HostVector) => void,
  ): void => {
    const record = records.at(row.mul(3));
    const scores = new SlowRow(sequence, row, lanes, record.at(2).splat());
    const gradient = RowSum.reserve(precision, spec.gradOutput.size, lanes);
    gradient.add(problem.scale.constant(1), rowOf(p.gradOutput, spec.gradOutput, scores.place));
    const mean = gradient.dot(rowOf(p.output, spec.output, scores.place));
    scores.forEachSeen(keys, (key, score) => {
      const weight = weightAmong<HostVector>({ peak: record.splat(), total: record.at(1).splat() }, score());
      body(scores, key, weight, weight.mul(gradient.dot(scores.rowOf("v", key)).fma(problem.valueScale, mean.neg())));
    });
  };

  loop(problem.rows, (row) => {
    const place = sequence.locate(row);
    const found = findShrunk(sequence, row, lanes, allKeys);
    const { peak, total, shrink } = chooseStatistics(sequence, elementAt(p.logSumExp, place).splat(), found);
    for (const [i, value] of [peak, total, shrink].entries()) records.at(row.mul(3).add(i)).store(value, { count: 1 });
    const sum = RowSum.reserve(precision, spec.gradQuery.size, lanes);
    forEachWeight(row, allKeys, (scores, key, _, change) => sum.add(change, scores.rowOf("k", key)));
    sum.store(rowOf(p.gradQuery, spec.gradQuery, place), problem.scale);
  });

  loop({ ...allKeys, step: RUN }, (start) => {
    const keys = overlap(spanAt(start, RUN), allKeys);
    const keySums = RowSum.reserve(precision, spec.gradKey.size, lanes, RUN);
    const valueSums = RowSum.reserve(precision, spec.gradValue.size, lanes, RUN);
    loop(problem.rows, (row) => {
      forEachWeight(row, keys, (scores, key, weight, change) => {
        keySums.at(key.sub(start)).add(change, rowOf(problem.q, sequence.spec.q, scores.place));
        valueSums.at(key.sub(start)).add(weight, rowOf(p.gradOutput, spec.gradOutput, scores.place));
      });
    });
    loop(keys, (key) => {
      const place = [batch, group, key];
      keySums.at(key.sub(start)).store(rowOf(p.gradKey, spec.gradKey, place), p.unstoredScale);
      valueSums.at(key.sub(start)).store(rowOf(p.gradValue, spec.gradValue, place), 1);
    });
  });
}
