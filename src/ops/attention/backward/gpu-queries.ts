// dQ. A block keeps a tile of queries, as in the forward pass, and recomputes P from the log-sum-exp. It also stores
// each row's L and D for the dK and dV kernel.

import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { memoize } from "../../../core/collections.js";
import { LOWEST } from "../../../core/floats.js";
import { ceilDiv } from "../../../core/integers.js";
import {
  elementType,
  type Float,
  i64,
  kernel,
  loop,
  type ParamsOf,
  range,
  thread,
  type U32,
  u32,
  Vec,
  variable,
  warp,
  when,
} from "../../../kernel.js";
import { coreOf } from "../gpu/cores.js";
import { QueryTile } from "../gpu/query-tile.js";
import {
  changeWhen,
  mapTile,
  ownRows,
  QUAD,
  quadLane,
  type RegisterTile,
  storeRow,
  TileVariable,
  zeros,
} from "../gpu/register-tile.js";
import { elementAt } from "../gpu/sequence.js";
import { depthOf, TileRing } from "../gpu/shared-tiles.js";
import { forEachFlagged, hasNonFinite, hidesOverflow } from "../gpu/slow-path.js";
import { laneSum, quadMax, Scoring } from "../gpu/softmax.js";
import { heightOf, ringsOf, type Tiling, threadsOf } from "../gpu/tilings.js";
import type { Statistics } from "../slow-path.js";
import { type GpuGradientSpec, gpuGradientParams, redoQuery, SHIFT, storeRecord } from "./gpu-slow-path.js";
import type { gradientParams } from "./problem.js";
import { isCoarse, spansMoreKeys } from "./statistics.js";

/** D = Σ P ∘ dP over a row's keys, which equals dO · O. */
function deltaOf(p: ParamsOf<ReturnType<typeof gradientParams>>, spec: GpuGradientSpec, row: readonly U32[]): Float {
  const real = elementType(spec.precision);
  const width = Math.min(spec.output.width, spec.gradOutput.width);
  const sum = variable(real.of(0));
  loop({ from: quadLane().mul(width), to: spec.output.size, step: QUAD * width }, (column) => {
    const [a, b] = [p.output, p.gradOutput].map((tensor) =>
      elementAt(tensor, row).load(column.to(i64).mul(tensor.strides[3]), { width }).to(real),
    );
    sum.update((before) => before.add(a.dot(b)));
  });
  return warp.sum(sum.get(), QUAD);
}

/** The online softmax of a lane's rows, for m and l alone. Unlike the forward pass, it subtracts m before it scales. */
function recomputeStatistics(
  spec: GpuGradientSpec,
  scoring: Scoring,
  rows: number,
  forEachScoreTile: (body: (scores: RegisterTile) => void) => void,
): Statistics<Float>[] {
  const zero = elementType(spec.precision).of(0);
  const rowMaxes = range(rows).map(() => variable(zero.constant(LOWEST[spec.precision])));
  const rowSums = range(rows).map(() => variable(zero));
  forEachScoreTile((scores) => {
    for (const [r, row] of scores.entries()) {
      const old = rowMaxes[r].get();
      const rowMax = old.max(quadMax(row));
      const [correction, ...weights] = [old, ...row].map((score) => scoring.weight(score.sub(rowMax), zero));
      rowMaxes[r].set(rowMax);
      rowSums[r].update((rowSum) => rowSum.fma(correction, laneSum(weights)));
    }
  });
  return rowMaxes.map((rowMax, r) => ({ rowMax: rowMax.get(), rowSum: warp.sum(rowSums[r].get(), QUAD) }));
}

export const queryGradientKernel = memoize((spec: GpuGradientSpec, tiling: Tiling) => {
  const options = { name: "attention_backward_queries", threads: threadsOf(tiling), minBlocks: 1 };
  return kernel({ ...options, params: gpuGradientParams(spec) }, (p, target) => {
    const tile = new QueryTile(p, spec, [heightOf(tiling), tiling.streamed]);
    const { sequence } = tile;
    const core = coreOf(tiling.dtype, tiling.rows);
    const rings = ringsOf(tiling, target);
    const resident = (["q", "gradOutput"] as const).map((of) => {
      const ring = new TileRing(rings.resident, spec[of], p[of].strides[3]);
      ring.fill(u32.of(0), (row) => ({ pointer: elementAt(p[of], sequence.locate(tile.first.add(row))) }));
      return { ring, depth: depthOf(spec[of]) };
    });
    const { keys, values, start: startTiles } = tile.keyStream(rings.streamed);
    const forEachTile = startTiles();
    tile.checkRanges();

    const real = elementType(spec.precision);
    const rows = ownRows(tiling.rows);
    const scoring = new Scoring(spec, p);
    const [multiplyQueries, multiplyGradients] = resident.map(({ ring, depth }) =>
      core.timesTransposed(ring.at(), depth, tiling.holds),
    );
    const rowAt = (row: U32): U32[] => sequence.locate(tile.first.add(row));
    const logSumExpOf = (row: U32): Float => elementAt(p.logSumExp, rowAt(row)).load().to(real);
    /** Rows past the last have places of their own in the scratch memory. */
    const placeOf = (row: U32): U32[] => [sequence.batch, sequence.group, tile.first.add(row)];
    const isWriter = quadLane().eq(0);

    // P = e^(S − shift − logSum). Usually the shift is zero and logSum is L. Where L is coarse, they are m and log l.
    const statistics = rows.map((row) => {
      const logSumExp = logSumExpOf(row);
      when(isWriter, () =>
        storeRecord(p, placeOf(row), { rowMax: logSumExp, rowSum: real.of(1), downscale: real.of(1) }),
      );
      return {
        shift: variable(real.of(0)),
        logSum: variable(logSumExp.eq(-Infinity).select(real.of(0), logSumExp.mul(scoring.unit))),
        delta: deltaOf(p, spec, rowAt(row)),
      };
    });
    // Finding m and l takes the whole block through the keys, so every warp looks at all the block's rows.
    const isShifted = warp.any(
      range(ceilDiv(heightOf(tiling), WARP_SIZE))
        .map((i) => isCoarse<Float>(spec, logSumExpOf(thread.lane.add(i * WARP_SIZE))))
        .reduce((a, b) => a.or(b)),
    );
    when(isShifted, () => {
      const found = recomputeStatistics(spec, scoring, tiling.rows, (body) =>
        forEachTile((stage, start) => body(tile.scores(scoring, multiplyQueries(keys.at(stage)), rows, start))),
      );
      for (const [r, { rowMax, rowSum }] of found.entries()) {
        const given = logSumExpOf(rows[r]);
        const natural = scoring.naturalScoreOf(rowMax);
        const keepsGiven = spansMoreKeys<Float>(given, natural.add(rowSum.log()));
        // A row sum of zero may come from overflow. Its logarithm is then −∞, which leads to the slow path.
        when(isCoarse<Float>(spec, given).and(keepsGiven.not().or(rowSum.eq(0))), () => {
          statistics[r].shift.set(rowMax);
          statistics[r].logSum.set(rowSum.log().mul(scoring.unit));
          when(isWriter, () => storeRecord(p, placeOf(rows[r]), { rowMax: natural, rowSum, downscale: real.of(1) }));
        });
      }
      startTiles();
    });
    for (const [r, { shift, logSum, delta }] of statistics.entries()) {
      elementAt(p.statistics, placeOf(rows[r])).store(0, Vec.of([logSum.get(), delta]), { mask: isWriter });
      elementAt(p.records, placeOf(rows[r])).store(SHIFT, shift.get(), { mask: isWriter });
    }
    elementAt(p.shifted, [sequence.batch, sequence.group, tile.index]).store(0, isShifted.to(u32), {
      mask: thread.x.eq(0),
    });

    const accumulator = new TileVariable(zeros(real, tiling.rows, depthOf(spec.q)));
    forEachTile((stage, start) => {
      const products = multiplyQueries(keys.at(stage));
      const scores = changeWhen(isShifted, tile.scores(scoring, products, rows, start), (unshifted) =>
        mapTile(unshifted, (score, r) => score.sub(statistics[r].shift.get())),
      );
      // dQ += dS K, where dS = P ∘ (dO Vᵀ − D)
      const gradWeights = multiplyGradients(values.at(stage));
      const gradScores = mapTile(scores, (score, r, n) => {
        const { logSum, delta } = statistics[r];
        return scoring.weight(score, logSum.get()).mul(gradWeights[r][n].fma(p.valueScale, delta.neg()));
      });
      core.accumulate(accumulator, scoring.throughCap(gradScores, products), keys.at(stage));
    });

    const epilogue = tile.recomputed();
    const flags = mapTile(accumulator.get(), (sum) => sum.mul(p.scale)).map((gradient, r) => {
      const row = epilogue.first.add(rows[r]);
      const isSlow = hasNonFinite(gradient).or(hidesOverflow(p.scale));
      const start = elementAt(p.gradQuery, epilogue.sequence.locate(row));
      const mask = row.lt(p.rows).and(isSlow.not());
      storeRow(gradient, core.run, spec.gradQuery, { start, stride: p.gradQuery.strides[3], mask });
      return row.lt(p.rows).and(isSlow);
    });
    // The slow path writes over statistics that other lanes stored.
    warp.sync();
    forEachFlagged(flags, (row) => redoQuery(epilogue.sequence, epilogue.first.add(row)));
  });
});
