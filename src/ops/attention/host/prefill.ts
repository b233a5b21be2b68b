// Flash attention for many queries. An item is a tile of rows, which meets the keys one block at a time.

import {
  type HostInt,
  type HostPointer,
  type HostTarget,
  HostVector,
  hostKernel,
  loop,
  unravel,
  VectorVariable,
} from "../../../compiler/host/index.js";
import { memoize } from "../../../core/collections.js";
import { sizeOf } from "../../../core/dtypes.js";
import { LOWEST } from "../../../core/floats.js";
import { clamp } from "../../../core/integers.js";
import { forEachItem } from "../../../engines/host.js";
import { u32 } from "../../../kernel.js";
import { reciprocalOrZero } from "../merge/problem.js";
import { type AttentionSpec, attentionParams, type ResultSpec, type Span } from "../problem.js";
import { resultParams } from "../results.js";
import { probe } from "../slow-path.js";
import { BLOCK_KEYS, KeyBlock } from "./key-block.js";
import { logSumExpOf, scoreUnit, weightOf, weightsOf } from "./math.js";
import { Panels, panelWidth } from "./panels.js";
import { elementAt, rowOf } from "./rows.js";
import { overlap, Sequence, spanAt } from "./sequence.js";
import { attendSlowly, probeTotal, sumLanes, whenNaN } from "./slow-path.js";

const MAX_TILE_PANELS = 32;
/** The lines of a panel's statistics. */
export const PEAK = 0;
export const TOTAL = 1;
export const FACTOR = 2;

/** The most panels in a tile. Their queries and sums stay in the second-level cache, beside a block of keys. */
export function tilePanelsOf({ precision, k, v }: AttentionSpec, target: HostTarget): number {
  const bytes = panelWidth(target, precision) * (k.size + v.size) * sizeOf(precision);
  return clamp(Math.floor(target.cacheBytes / 2 / bytes), 1, MAX_TILE_PANELS);
}

/** Turns scores into weights, updates the statistics, and leaves the factor that earlier sums must shrink by. */
export function softmaxStep(
  unit: number,
  panels: Panels,
  scores: HostPointer,
  count: HostInt,
  statistics: HostPointer,
): void {
  const [oldPeaks, oldTotals, factors] = [PEAK, TOTAL, FACTOR].map((line) => panels.vectorsAt(statistics, line));
  // Two lines at a time keep the processor busy. After an odd number, one more is hidden.
  panels.fill(scores.at(count.mul(panels.width)), 1, -Infinity);
  const forEachPair = (body: (places: HostPointer[]) => void): void =>
    void loop({ to: count.mul(panels.width), step: 2 * panels.width }, (offset) => {
      const start = scores.at(offset);
      body([0, 1].flatMap((line) => panels.vectorsAt(start, line)));
    });
  const { length } = oldPeaks;

  const peaks = oldPeaks.map((place) => new VectorVariable(place.load()));
  forEachPair((places) => {
    for (const [i, peak] of peaks.entries())
      peak.set(
        places[i]
          .load()
          .atLeast(places[i + length].load())
          .atLeast(peak),
      );
  });
  const totals = peaks.map((peak, i) => {
    const factor = weightOf(unit, oldPeaks[i].load().sub(peak));
    factors[i].store(factor);
    oldPeaks[i].store(peak);
    return new VectorVariable(oldTotals[i].load().mul(factor));
  });
  forEachPair((places) => {
    const weights = weightsOf(
      unit,
      places.map((place, i) => place.load().sub(oldPeaks[i % length].load())),
    );
    for (const [i, weight] of weights.entries()) places[i].store(weight);
    for (const [i, total] of totals.entries()) total.set(total.add(weights[i].add(weights[i + length])));
  });
  for (const [i, total] of totals.entries()) oldTotals[i].store(total);
}

export const prefillKernel = memoize((spec: AttentionSpec & ResultSpec, target: HostTarget) => {
  const { precision } = spec;
  const dim = spec.k.size;
  const valueDim = spec.v.size;
  const params = {
    ...attentionParams(spec),
    ...resultParams(spec),
    tileRows: u32,
    tiles: u32,
    items: u32,
    perChunk: u32,
  };
  return hostKernel({ name: "attention_prefill", target, precision, params }, (p, chunk) => {
    const panels = new Panels(target, precision);
    const kept = [dim, valueDim, FACTOR + 1].map((lines) => ({
      lines,
      start: panels.reserve(lines, tilePanelsOf(spec, target)),
    }));
    const scores = panels.reserve(BLOCK_KEYS);

    forEachItem(chunk, p, (item) => {
      const [batch, group, index] = unravel(item, [p.groups, p.tiles]);
      const sequence = new Sequence(p, spec, batch, group);
      const tile = overlap(spanAt(index.mul(p.tileRows), p.tileRows), spanAt(0, p.rows));
      const forEachPanel = (body: (rows: Span<HostInt>, ...kept: HostPointer[]) => void): void =>
        void loop(tile.to.sub(tile.from).ceilDiv(panels.width), (panel) =>
          body(
            overlap(spanAt(tile.from.add(panel.mul(panels.width)), panels.width), tile),
            ...kept.map(({ lines, start }) => start.at(panel.mul(panels.sizeOf(lines)))),
          ),
        );

      forEachPanel((rows, queries, sums, statistics) => {
        panels.load(
          queries,
          rows,
          dim,
          (row) => rowOf(p.q, spec.q, sequence.locate(row)),
          p.scale.mul(scoreUnit(spec)),
        );
        panels.fill(sums, valueDim, 0);
        panels.fill(statistics, TOTAL + 1, 0);
        panels.fill(statistics, PEAK + 1, LOWEST[precision]);
      });

      const reach = sequence.keysOf(tile);
      loop({ from: reach.from.sub(reach.from.rem(BLOCK_KEYS)), to: reach.to, step: BLOCK_KEYS }, (start) => {
        const block = new KeyBlock(panels, sequence, start, reach);
        forEachPanel((rows, queries, sums, statistics) =>
          block.meet(rows, (keys) => {
            block.score(scores, queries, [rows, keys]);
            softmaxStep(scoreUnit(spec), panels, scores, keys.to.sub(keys.from), statistics);
            const factors = panels.vectorsAt(statistics, FACTOR);
            block.accumulate("v", keys, scores, sums, (old, i) => old.mul(factors[i].load()));
          }),
        );
      });

      forEachPanel((rows, _queries, sums, statistics) => {
        const [peaks, totals, factors] = [PEAK, TOTAL, FACTOR].map((line) => panels.vectorsAt(statistics, line));
        for (const [i, total] of totals.entries())
          factors[i].store(reciprocalOrZero<HostVector>(total.load()).mul(p.valueScale));
        panels.store(sums, rows, valueDim, (row) => rowOf(p.output, spec.output, sequence.locate(row)), factors[0]);
        const { logSumExp } = p;
        if (logSumExp) {
          for (const [i, peak] of peaks.entries())
            peak.store(logSumExpOf(peak.load().div(scoreUnit(spec)), totals[i].load()));
          loop(rows, (row) =>
            elementAt(logSumExp, sequence.locate(row)).store(peaks[0].at(row.sub(rows.from)).splat(), { count: 1 }),
          );
        }

        const probes = totals.map((total) => new VectorVariable(probeTotal(total.load())));
        loop(valueDim, (line) => {
          for (const [i, sum] of panels.vectorsAt(sums, line).entries())
            probes[i].set(probe<HostVector>(probes[i], [sum.load()]));
        });
        whenNaN(sumLanes(probes.reduce<HostVector>((a, b) => a.add(b), HostVector.of(0))), () => {
          for (const [i, total] of totals.entries()) total.store(probes[i]);
          loop(rows, (row) =>
            whenNaN(totals[0].at(row.sub(rows.from)).splat(), () =>
              attendSlowly(p, spec, sequence, { row, lanes: panels.lanes, keys: reach }),
            ),
          );
        });
      });
    });
  });
});
