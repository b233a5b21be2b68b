// The gradient of the queries. A block keeps a tile of them, as in the forward pass, and makes the weights anew from
// the log-sum-exp. It also leaves each row's statistics for the kernel that sums over queries.

import { WARP_SIZE } from "../../../compiler/ptx/targets.js";
import { memoize } from "../../../core/collections.js";
import { LOWEST } from "../../../core/floats.js";
import { ceilDiv } from "../../../core/integers.js";
import {
  elementType,
  type Float,
  type I32,
  i32,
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
import { RowTile } from "../gpu/row-tile.js";
import { elementAt } from "../gpu/sequence.js";
import {
  changeWhen,
  mapSheet,
  ownRows,
  QUAD,
  quadLane,
  type Sheet,
  SheetVariable,
  storeRow,
  zeros,
} from "../gpu/sheet.js";
import { forEachFlagged, hidesOverflow, isSpoilt } from "../gpu/slow-path.js";
import { fold, Scoring } from "../gpu/softmax.js";
import { depthOf, streamTiles, TileRing } from "../gpu/tiles.js";
import { heightOf, ringsOf, type Tiling, threadsOf } from "../gpu/tilings.js";
import type { Statistics } from "../slow-path.js";
import { type GpuGradientSpec, gpuGradientParams, redoQuery, SHIFT, storeRecord } from "./gpu-slow-path.js";
import type { gradientParams } from "./problem.js";
import { isCoarse, spansMoreKeys } from "./statistics.js";

/** Σ weight × slope over a row's keys, which is output · gradOutput. */
function meanSlope(p: ParamsOf<ReturnType<typeof gradientParams>>, spec: GpuGradientSpec, row: readonly U32[]): Float {
  const real = elementType(spec.precision);
  const width = Math.min(spec.output.width, spec.gradOutput.width);
  const sum = variable(real.of(0));
  loop({ from: quadLane().mul(width), to: spec.output.size, step: QUAD * width }, (column) => {
    const [a, b] = [p.output, p.gradOutput].map((tensor) =>
      elementAt(tensor, row).load(column.to(i64).mul(tensor.strides[3]), { width }).to(real),
    );
    sum.update((total) => total.add(a.dot(b)));
  });
  return warp.sum(sum.get(), QUAD);
}

/** Gives the peak and the total of each of a lane's rows. Unlike the forward pass, it subtracts before it scales. */
function findStatistics(
  spec: GpuGradientSpec,
  scoring: Scoring,
  rows: number,
  forEachSheet: (body: (scores: Sheet) => void) => void,
): Statistics<Float>[] {
  const zero = elementType(spec.precision).of(0);
  const peaks = range(rows).map(() => variable(zero.constant(LOWEST[spec.precision])));
  const totals = range(rows).map(() => variable(zero));
  forEachSheet((scores) => {
    for (const [r, row] of scores.entries()) {
      const old = peaks[r].get();
      const peak = old.max(
        warp.max(
          fold(row, (a, b) => a.max(b)),
          QUAD,
        ),
      );
      const [factor, ...weights] = [old, ...row].map((score) => scoring.weight(score.sub(peak), zero));
      peaks[r].set(peak);
      totals[r].update((total) =>
        total.fma(
          factor,
          fold(weights, (a, b) => a.add(b)),
        ),
      );
    }
  });
  return peaks.map((peak, r) => ({ peak: peak.get(), total: warp.sum(totals[r].get(), QUAD) }));
}

export const queryGradientKernel = memoize((spec: GpuGradientSpec, tiling: Tiling) =>
  kernel(
    { name: "attention_backward_queries", threads: threadsOf(tiling), params: gpuGradientParams(spec), minBlocks: 1 },
    (p, target) => {
      const tile = new RowTile(p, spec, [heightOf(tiling), tiling.streamed]);
      const { sequence } = tile;
      const core = coreOf(tiling.dtype, tiling.rows);
      const rings = ringsOf(tiling, target);
      const own = (["q", "gradOutput"] as const).map((of) => {
        const ring = new TileRing(rings.own, spec[of], p[of].strides[3]);
        ring.fill(u32.of(0), (row) => ({ pointer: elementAt(p[of], sequence.locate(tile.first.add(row))) }));
        return { ring, depth: depthOf(spec[of]) };
      });
      const [keys, values] = (["k", "v"] as const).map(
        (of) => new TileRing(rings.streamed, spec[of], p[of].strides[3]),
      );
      const startTiles = () =>
        streamTiles(rings.streamed, tile.walk, (stage, start) => {
          keys.fill(stage, (row) => sequence.keyRow("k", start.add(row.to(i32)), tile.keys));
          values.fill(stage, (row) => sequence.keyRow("v", start.add(row.to(i32)), tile.keys));
        });
      const forEachTile = startTiles();
      tile.checkRanges();

      const real = elementType(spec.precision);
      const rows = ownRows(tiling.rows);
      const scoring = new Scoring(spec, p.scale);
      const [multiplyQueries, multiplyGradients] = own.map(({ ring, depth }) =>
        core.scorer(ring.at(), depth, tiling.holds),
      );
      const scoresOf = (stage: U32, start: I32): Sheet =>
        tile.scores(scoring, multiplyQueries(keys.at(stage)), rows, start);
      const logSumExpOf = (row: U32): Float =>
        elementAt(p.logSumExp, sequence.locate(tile.first.add(row)))
          .load()
          .to(real);
      /** Rows past the last have places of their own in the scratch memory. */
      const placeOf = (row: U32): U32[] => [sequence.batch, sequence.group, tile.first.add(row)];
      const isWriter = quadLane().eq(0);

      const statistics = rows.map((row) => {
        const logSumExp = logSumExpOf(row);
        when(isWriter, () => storeRecord(p, placeOf(row), { peak: logSumExp, total: real.of(1), shrink: real.of(1) }));
        return {
          shift: variable(real.of(0)),
          level: variable(logSumExp.eq(-Infinity).select(real.of(0), logSumExp.mul(scoring.unit))),
          mean: meanSlope(p, spec, sequence.locate(tile.first.add(row))),
        };
      });
      // The whole block streams the keys, so every warp looks at all its rows.
      const isShifted = warp.any(
        range(ceilDiv(heightOf(tiling), WARP_SIZE))
          .map((i) => isCoarse<Float>(spec, logSumExpOf(thread.lane.add(i * WARP_SIZE))))
          .reduce((a, b) => a.or(b)),
      );
      when(isShifted, () => {
        const found = findStatistics(spec, scoring, tiling.rows, (body) =>
          forEachTile((stage, start) => body(scoresOf(stage, start))),
        );
        for (const [r, { peak, total }] of found.entries()) {
          const given = logSumExpOf(rows[r]);
          const natural = scoring.naturalOf(peak);
          const keeps = spansMoreKeys<Float>(given, natural.add(total.log()));
          // A total of zero may come of overflow. Its level is then −∞, which leads to the slow path.
          when(isCoarse<Float>(spec, given).and(keeps.not().or(total.eq(0))), () => {
            statistics[r].shift.set(peak);
            statistics[r].level.set(total.log().mul(scoring.unit));
            when(isWriter, () => storeRecord(p, placeOf(rows[r]), { peak: natural, total, shrink: real.of(1) }));
          });
        }
        startTiles();
      });
      for (const [r, { shift, level, mean }] of statistics.entries()) {
        elementAt(p.statistics, placeOf(rows[r])).store(0, Vec.of([level.get(), mean]), { mask: isWriter });
        elementAt(p.records, placeOf(rows[r])).store(SHIFT, shift.get(), { mask: isWriter });
      }
      elementAt(p.shifted, [sequence.batch, sequence.group, tile.index]).store(0, isShifted.to(u32), {
        mask: thread.x.eq(0),
      });

      const sums = new SheetVariable(zeros(real, tiling.rows, depthOf(spec.q)));
      forEachTile((stage, start) => {
        const scores = changeWhen(isShifted, scoresOf(stage, start), (sheet) =>
          mapSheet(sheet, (score, r) => score.sub(statistics[r].shift.get())),
        );
        const slopes = multiplyGradients(values.at(stage));
        const gradients = mapSheet(scores, (score, r, n) => {
          const { level, mean } = statistics[r];
          return scoring.weight(score, level.get()).mul(slopes[r][n].fma(p.valueScale, mean.neg()));
        });
        core.accumulate(sums, gradients, keys.at(stage));
      });

      const ending = tile.afresh();
      const flags = mapSheet(sums.get(), (sum) => sum.mul(p.scale)).map((gradient, r) => {
        const row = ending.first.add(rows[r]);
        const isSlow = isSpoilt(gradient).or(hidesOverflow(p.scale));
        const start = elementAt(p.gradQuery, ending.sequence.locate(row));
        const mask = row.lt(p.rows).and(isSlow.not());
        storeRow(gradient, core.run, spec.gradQuery, { start, stride: p.gradQuery.strides[3], mask });
        return row.lt(p.rows).and(isSlow);
      });
      // The slow path writes over statistics that other lanes stored.
      warp.sync();
      forEachFlagged(flags, (row) => redoQuery(p, spec, ending.sequence, ending.first.add(row)));
    },
  ),
);
