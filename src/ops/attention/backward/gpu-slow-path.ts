// The slow path of the gradients. A whole warp takes one query or one key, and leaves out whatever is hidden from it.

import { stridedOutput } from "../../../engines/axes.js";
import {
  elementType,
  type Float,
  type I32,
  loop,
  type ParamsOf,
  type Pred,
  range,
  thread,
  type U32,
  u32,
  type Vec,
  variable,
  warp,
  when,
} from "../../../kernel.js";
import { GRID_PARAMS } from "../gpu/query-tile.js";
import { elementAt, type GpuSpec, Sequence } from "../gpu/sequence.js";
import { findStatistics, loadWarpRow, SlowRow, storeWarpRow, WarpAccumulator } from "../gpu/slow-path.js";
import { attentionParams, type Span } from "../problem.js";
import { type DownscaledStatistics, nanUnlessFinite, softmaxWeight, trueRowMax } from "../slow-path.js";
import { type GradientSpec, gradientParams } from "./problem.js";
import { isCoarse, spansMoreKeys } from "./statistics.js";

export type GpuGradientSpec = GpuSpec & GradientSpec;

/** A row's record holds the slow path's max, sum and downscale, and then the shift of the tiled kernels. */
export const RECORD_SIZE = 4;
export const SHIFT = 3;

/** The dQ kernel fills the scratch tensors, which are `[batch, heads, ...]`, and the dK and dV kernel reads them. */
export const gpuGradientParams = (spec: GpuGradientSpec) => ({
  ...attentionParams(spec),
  ...gradientParams(spec),
  ...GRID_PARAMS,
  /** For each row, its log-sum-exp less the shift, and its delta D. */
  statistics: stridedOutput(spec.precision, 4),
  records: stridedOutput(spec.precision, 4),
  /** For each tile of queries, whether a shift in it may be other than zero. */
  shifted: stridedOutput("u32", 3),
  queryTiles: u32,
});

export type GpuGradientParams = ParamsOf<ReturnType<typeof gpuGradientParams>>;

/** A sequence, with the parameters of the gradients too. */
type Gradients = Sequence<GpuGradientParams, GpuGradientSpec>;

function loadRow({ p, spec }: Gradients, of: "q" | "output" | "gradOutput", place: readonly U32[]): Vec<Float> {
  return loadWarpRow(elementAt(p[of], place), spec[of], p[of], elementType(spec.precision));
}

/** dS = P (dO · v − D), for one query and one key. */
function gradScoreOf({ p }: Gradients, weight: Float, value: Vec<Float>, gradient: Vec<Float>, delta: Float): Float {
  return weight.mul(warp.sum(value.dot(gradient)).fma(p.valueScale, delta.neg()));
}

/** Statistics that agree with the slow path's own scores. */
function statisticsOf(sequence: Gradients, row: U32): DownscaledStatistics<Float> {
  const { p, spec } = sequence;
  const real = elementType(spec.precision);
  const logSumExp = elementAt(p.logSumExp, sequence.locate(row)).load().to(real);
  const rowMax = variable(logSumExp);
  const rowSum = variable(real.of(1));
  const downscale = variable(real.of(1));
  when(isCoarse<Float>(spec, logSumExp), () => {
    const found = findStatistics(sequence, row, sequence.keysOf(row, 1));
    const trueMax = trueRowMax<Float>(found);
    when(spansMoreKeys<Float>(logSumExp, trueMax.add(found.rowSum.log())).not(), () => {
      rowMax.set(found.rowMax);
      rowSum.set(nanUnlessFinite<Float>(found.rowSum, [trueMax]));
      downscale.set(found.downscale);
    });
  });
  return { rowMax: rowMax.get(), rowSum: rowSum.get(), downscale: downscale.get() };
}

export function redoQuery(sequence: Gradients, row: U32): void {
  const { p, spec } = sequence;
  const real = elementType(spec.precision);
  const place = sequence.locate(row);
  const statistics = statisticsOf(sequence, row);
  const scores = new SlowRow(sequence, row, statistics.downscale);
  when(thread.lane.eq(0), () => {
    storeRecord(p, place, statistics);
    // The tiles round their scores differently, so the keys that meet this row are sent down the slow path too.
    elementAt(p.statistics, place).store(0, real.of(Number.NaN));
  });

  const gradient = loadRow(sequence, "gradOutput", place);
  const delta = warp.sum(gradient.dot(loadRow(sequence, "output", place)));
  const sum = new WarpAccumulator(real, spec.gradQuery);
  sum.forEach(sequence.keysOf(row, 1), (key) =>
    scores.whenVisible(key, (score, _, slope) => {
      const weight = softmaxWeight<Float>(statistics, score).mul(slope);
      sum.add(gradScoreOf(sequence, weight, scores.load("v", key), gradient, delta), scores.load("k", key));
    }),
  );
  storeWarpRow(elementAt(p.gradQuery, place), spec.gradQuery, p.gradQuery, sum.get().mul(p.scale));
}

export function storeRecord(p: GpuGradientParams, place: U32[], statistics: DownscaledStatistics<Float>): void {
  const { rowMax, rowSum, downscale } = statistics;
  for (const [i, value] of [rowMax, rowSum, downscale].entries()) elementAt(p.records, place).store(i, value);
}

/** Whether a weight could change because the tiled kernel, which found the row max, rounds products differently. */
function isTooCloseToCall(score: Float, product: Float, rowMax: Float): Pred {
  const doubt = product.abs().mul(product.precision === "f32" ? 2 ** -16 : 2 ** -45);
  return doubt
    .gt(1)
    .and(score.ne(rowMax))
    .and(score.sub(rowMax).abs().lt(doubt.mul(16)));
}

/** `keySequence` is the sequence as the first of the heads that share the key sees it. */
export function redoKey(keySequence: Gradients, of: "gradKey" | "gradValue", key: I32, queries: Span<I32>): void {
  const { p, spec } = keySequence;
  const real = elementType(spec.precision);
  const sum = new WarpAccumulator(real, spec[of]);
  loop({ from: keySequence.group, to: keySequence.group.add(p.groupsPerKeyHead.value) }, (head) => {
    const sequence = new Sequence(p, spec, keySequence.batch, head);
    sum.forEach(queries, (query) => {
      const place = [keySequence.batch, head, query.to(u32)];
      const [rowMax, rowSum, downscale] = range(3).map((i) => elementAt(p.records, place).load(i).to(real));
      const scores = new SlowRow(sequence, query.to(u32), downscale);
      scores.whenVisible(key, (score, product, slope) => {
        const cell = variable(softmaxWeight<Float>({ rowMax, rowSum }, score.atMost(rowMax)));
        when(isTooCloseToCall(score, product, rowMax), () =>
          cell.set(softmaxWeight<Float>(statisticsOf(sequence, query.to(u32)), score)),
        );
        const weight = cell.get();
        const gradient = loadRow(sequence, "gradOutput", place);
        if (of === "gradValue") return sum.add(weight, gradient);
        const delta = elementAt(p.statistics, place).load(1).to(real);
        const gradScore = gradScoreOf(sequence, weight.mul(slope), scores.load("v", key), gradient, delta);
        sum.add(gradScore, loadRow(sequence, "q", place));
      });
    });
  });
  const start = elementAt(p[of], [keySequence.batch, keySequence.keyHead, key.to(u32)]);
  storeWarpRow(start, spec[of], p[of], sum.get().mul(of === "gradKey" ? p.unstoredScale : 1));
}
