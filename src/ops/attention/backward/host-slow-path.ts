// The slow path of the gradients. It takes one row at a time, and leaves out whatever is hidden from it.
import {
  type HostInt,
  type HostParamsOf,
  type HostPointer,
  type HostVector,
  loop,
} from "../../../compiler/host/index.js";
import { elementAt, rowOf } from "../host/rows.js";
import { type Sequence, spanAt } from "../host/sequence.js";
import { findStatistics, RowAccumulator, SlowRow } from "../host/slow-path.js";
import { logSumExpOf } from "../host/softmax.js";
import { overlap, type Span } from "../problem.js";
import { type DownscaledStatistics, nanUnlessFinite, softmaxWeight, trueRowMax } from "../slow-path.js";
import type { GradientSpec, gradientParams } from "./problem.js";
import { isCoarse, spansMoreKeys } from "./statistics.js";

/** How many keys have their gradients accumulated together. */
const RUN = 32;

/** Chooses between the statistics that were found and the caller's log-sum-exp, whichever is more exact. */
export function chooseStatistics(
  { spec }: Sequence,
  logSumExp: HostVector,
  found: DownscaledStatistics<HostVector>,
): DownscaledStatistics<HostVector> {
  const trueMax = trueRowMax(found);
  const keepsGiven = spansMoreKeys<HostVector>(logSumExp, logSumExpOf(trueMax, found.rowSum));
  const choose = (own: HostVector, given: HostVector | number): HostVector =>
    isCoarse<HostVector>(spec, logSumExp).select(keepsGiven.select(given, own), given);
  const rowSum = choose(nanUnlessFinite(found.rowSum, [trueMax]), 1);
  return { rowMax: choose(found.rowMax, logSumExp), rowSum, downscale: choose(found.downscale, 1) };
}

/** Computes all the gradients of a head of keys again. `records` has room for three numbers for each row. */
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
  /** Calls `body` with P and dS for each key that a row sees. */
  const forEachWeight = (
    row: HostInt,
    keys: Span<HostInt>,
    body: (scores: SlowRow, key: HostInt, weight: HostVector, gradScore: HostVector) => void,
  ): void => {
    const record = records.at(row.mul(3));
    const scores = new SlowRow(sequence, row, lanes, record.at(2).splat());
    const gradient = RowAccumulator.reserve(precision, spec.gradOutput.size, lanes);
    gradient.add(problem.scale.constant(1), rowOf(p.gradOutput, spec.gradOutput, scores.place));
    const delta = gradient.dot(rowOf(p.output, spec.output, scores.place));
    scores.forEachVisible(keys, (key, scoreOf) => {
      const { score, slope } = scoreOf();
      const weight = softmaxWeight<HostVector>({ rowMax: record.splat(), rowSum: record.at(1).splat() }, score);
      const change = gradient.dot(scores.rowOf("v", key)).fma(problem.valueScale, delta.neg());
      body(scores, key, weight, weight.mul(slope).mul(change));
    });
  };

  loop(problem.rows, (row) => {
    const place = sequence.locate(row);
    const found = findStatistics(sequence, row, lanes, allKeys);
    const { rowMax, rowSum, downscale } = chooseStatistics(sequence, elementAt(p.logSumExp, place).splat(), found);
    for (const [i, value] of [rowMax, rowSum, downscale].entries())
      records.at(row.mul(3).add(i)).store(value, { count: 1 });
    const sum = RowAccumulator.reserve(precision, spec.gradQuery.size, lanes);
    forEachWeight(row, allKeys, (scores, key, _, gradScore) => sum.add(gradScore, scores.rowOf("k", key)));
    sum.store(rowOf(p.gradQuery, spec.gradQuery, place), problem.scale);
  });

  loop({ ...allKeys, step: RUN }, (start) => {
    const keys = overlap(spanAt(start, RUN), allKeys);
    const gradKeys = RowAccumulator.reserve(precision, spec.gradKey.size, lanes, RUN);
    const gradValues = RowAccumulator.reserve(precision, spec.gradValue.size, lanes, RUN);
    loop(problem.rows, (row) => {
      forEachWeight(row, keys, (scores, key, weight, gradScore) => {
        gradKeys.at(key.sub(start)).add(gradScore, rowOf(problem.q, sequence.spec.q, scores.place));
        gradValues.at(key.sub(start)).add(weight, rowOf(p.gradOutput, spec.gradOutput, scores.place));
      });
    });
    loop(keys, (key) => {
      const place = [batch, group, key];
      gradKeys.at(key.sub(start)).store(rowOf(p.gradKey, spec.gradKey, place), p.unstoredScale);
      gradValues.at(key.sub(start)).store(rowOf(p.gradValue, spec.gradValue, place), 1);
    });
  });
}
